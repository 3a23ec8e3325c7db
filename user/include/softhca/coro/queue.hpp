// SPDX-License-Identifier: MIT
// A QP's operations, as things to co_await.
#pragma once

#include <softhca/coro/loop.hpp>
#include <softhca/detail/timed_look.hpp>
#include <softhca/format.hpp>

namespace softhca::coro {

/// What awaiting an Operation yields. True if it succeeded.
struct [[nodiscard]] Result {
    /// timed_out or operation_canceled, as asked for; not_connected if it was flushed for another
    /// reason; io_error for any other status; no_such_device; or why it could not be posted.
    std::errc error{};
    /// All zero if there was none.
    Completion completion{};

    /// Whether it succeeded.
    explicit operator bool() const noexcept { return error == std::errc{}; }

    /// Throws std::system_error unless it succeeded.
    Completion check() const {
        if (error == std::errc::io_error)
            detail::fail(EIO, "an operation failed with {}: {}", completion.status,
                         detail::describe_cause(completion));
        if (!*this)
            detail::fail(static_cast<int>(error), "an operation failed");
        return completion;
    }
};

/// The completion if there was one, and otherwise the error.
inline std::string to_string(const Result& result) {
    if (result || result.error == std::errc::io_error)
        return softhca::to_string(result.completion);
    return std::make_error_code(result.error).message();
}

} // namespace softhca::coro

/// @cond
template <>
struct fmt::formatter<softhca::coro::Result> : fmt::formatter<fmt::string_view> {
    auto format(const softhca::coro::Result& result, fmt::format_context& context) const {
        return fmt::formatter<fmt::string_view>::format(to_string(result), context);
    }
};
/// @endcond

namespace softhca::coro {

/// A request, posted already, that may be awaited now or later. Verbs cannot withdraw a request: if
/// it times out, is cancelled or is dropped unfinished, its QP goes to the error state. Once it has
/// been awaited, its memory is the caller's again, whatever the result.
///
/// It can be moved, except while a coroutine waits for it, so a container can hold a window of
/// them.
class [[nodiscard]] Operation : public detail::Limited<Operation> {
public:
    /// An empty one, as is one that has been moved from. It has ended, with invalid_argument.
    Operation() = default;
    /// The request stays posted, with its limits.
    Operation(Operation&& other) noexcept { take(other); }
    /// Drops the request that this held.
    Operation& operator=(Operation&& other) noexcept {
        if (this != &other)
            take(other);
        return *this;
    }

    /// Whether awaiting it would not wait, as of the loop's latest poll.
    bool has_ended() const noexcept { return !request_ || request_->is_finished(); }

    /// Awaiting this waits up to `timeout`, and yields has_ended(). Unlike within(), it leaves the
    /// request posted and the QP as it is. Throws EINVAL for an empty operation.
    detail::TimedLook wait_for(std::chrono::milliseconds timeout) & {
        if (!request_)
            detail::fail(EINVAL, "an operation that is empty or moved from was used");
        return {*request_, timeout};
    }

private:
    template <class Post>
    Operation(detail::CompletionRouter& router, QueuePair& qp, const Post& post) noexcept
        : request_(std::in_place, router, qp, post) {}

    void take(Operation& other) noexcept {
        if (other.request_)
            request_.emplace(std::move(*other.request_));
        else
            request_.reset();
        other.request_.reset();
    }

    detail::Waiter* waiter() noexcept { return request_ ? &*request_ : nullptr; }
    Result result() const noexcept {
        return request_ ? Result{request_->error(), request_->completion}
                        : Result{std::errc::invalid_argument};
    }

    std::optional<detail::PostedRequest> request_;

    friend class Queue;
    friend class detail::Limited<Operation>;
    friend struct detail::InPlaceAwaiter<Operation>;
};

/// A view of a QP that completes on its loop's CQ. It has send(), write(), read(), fetch_add() and
/// the rest as a QueuePair does, but each returns an Operation, and the id is the loop's. The QP
/// must stay where it is while it has operations.
///
/// Threads: that of its loop.
class Queue : public SendOperations<Queue> {
public:
    /// The QP must have been made with the loop's cq().
    Queue(Loop& loop, QueuePair& qp) : router_(&loop.router_), qp_(&qp) {
        const auto& state = *detail::Internals::state(qp);
        const auto& cq = detail::Internals::state(loop.cq());
        if (state.send_cq != cq || (state.receive_cq && state.receive_cq != cq))
            state.context->refuse(EINVAL, "await a QP's operations",
                                  "it must be made with the loop's cq()");
    }

    /// The one that it was made with.
    QueuePair& qp() const noexcept { return *qp_; }

    /// Posts any one request, signalled.
    Operation post(SendRequest request) noexcept {
        return {*router_, *qp_, [&](std::uint64_t id) {
                    request.id = id;
                    request.flags |= SendFlags::signaled;
                    return qp_->post(request);
                }};
    }

    /// Offers memory for one message.
    Operation receive(const Buffers& into) noexcept {
        return {*router_, *qp_, [&](std::uint64_t id) { return qp_->receive(into, id); }};
    }

private:
    detail::CompletionRouter* router_;
    QueuePair* qp_;
};

} // namespace softhca::coro
