// SPDX-License-Identifier: MIT
// A CQ whose completions finish the operations that wait for them.
#pragma once

#include <softhca/detail/reactor.hpp>
#include <softhca/queue_pair.hpp>

namespace softhca::detail {

class CompletionRouter;

/// A request in a QP, until its completion.
class PostedRequest final : public Waiter {
public:
    /// `post(id)` posts it.
    template <class Post>
    PostedRequest(CompletionRouter& router, QueuePair& qp, const Post& post) noexcept;
    PostedRequest(PostedRequest&& other) noexcept;
    ~PostedRequest();

    using Waiter::reactor;

    Completion completion{};

private:
    /// A posted request cannot be withdrawn, and its memory is in use until it completes. Only
    /// failing the QP hastens that.
    bool flush() noexcept;

    void interrupt(std::errc reason) noexcept override;

    CompletionRouter& router_;
    QueuePair& qp_;
    std::uint32_t slot_ = 0;
    std::errc interruption_{};

    friend class CompletionRouter;
};

class CompletionRouter final : public Watcher {
public:
    /// The CQ has room to spare for the completions of operations that were dropped.
    CompletionRouter(const Device& device, Reactor& reactor, std::uint32_t max_operations)
        : reactor_(reactor), channel_(device),
          cq_(device, {.entries = 2 * std::min<std::uint32_t>(max_operations, SOFTHCA_MAX_CQE),
                       .channel = channel_.fd()}),
          slots_(max_operations) {
        for (std::uint32_t index = 0; index < max_operations; ++index)
            slots_[index].next_free = index + 1;
        reactor.watch(channel_.fd(), *this);
    }

    CompletionQueue& cq() noexcept { return cq_; }

    /// Returns whether the CQ held anything.
    bool poll() noexcept {
        if (failure_ != std::errc{})
            return false;
        const PollResult result = cq_.poll(64, [this](const Completion& found) { route(found); });
        if (result.error != std::errc{})
            fail_all(result.error);
        else if (result.count == 0 && std::exchange(must_sweep_, false))
            sweep();
        return result.count != 0;
    }

    /// Poll afterwards: what is in the CQ already raises no event.
    void arm() noexcept {
        if (failure_ != std::errc{})
            return;
        if (const std::errc error = cq_.arm(); error != std::errc{})
            fail_all(error);
    }

    /// Finishes the operations of a QP whose completions will never come.
    void forget(const QueuePair& qp) noexcept {
        for (std::size_t index = 0; index < slots_used_; ++index)
            if (PostedRequest* request = slots_[index].request; request && &request->qp_ == &qp)
                finish(*request, std::errc::not_connected);
    }

    /// For a QP that has just been moved to the error state.
    void note_failure(const QueuePair& qp) noexcept {
        if (qp && Internals::state(qp)->context->loses_late_requests) {
            must_sweep_ = true;
            reactor_.ring();
        }
    }

    void on_readable() noexcept override {
        if (attempt([&] { channel_.next_event({}); }))
            fail_all(std::errc::no_such_device);
    }

private:
    /// A request's id is its slot's index and generation, so a late completion finds no one.
    struct Slot {
        PostedRequest* request = nullptr;
        std::uint32_t generation = 1;
        std::uint32_t next_free = 0;
    };

    template <class Post>
    void start(PostedRequest& request, const Post& post) noexcept {
        if (failure_ != std::errc{} || first_free_ == slots_.size()) {
            request.finish(failure_ != std::errc{} ? failure_ : std::errc::no_buffer_space);
            return;
        }
        // Not every provider flushes what is posted in the error state.
        if (Internals::state(request.qp_)->is_known_to_have_failed()) {
            request.finish(std::errc::not_connected);
            return;
        }
        request.slot_ = first_free_;
        Slot& slot = slots_[first_free_];
        slots_used_ = std::max(slots_used_, first_free_ + 1);
        first_free_ = slot.next_free;
        slot.request = &request;
        if (const PostResult result = post(std::uint64_t{slot.generation} << 32 | request.slot_);
            !result)
            finish(request, result.error);
    }

    void release(const PostedRequest& request) noexcept {
        Slot& slot = slots_[request.slot_];
        slot.request = nullptr;
        slot.generation = std::max(slot.generation + 1, 1U);
        slot.next_free = std::exchange(first_free_, request.slot_);
    }

    void finish(PostedRequest& request, std::errc error) noexcept {
        release(request);
        request.finish(error);
    }

    void route(const Completion& completion) noexcept {
        const auto index = static_cast<std::uint32_t>(completion.id);
        if (index >= slots_.size() || slots_[index].generation != completion.id >> 32 ||
            !slots_[index].request)
            return;
        PostedRequest& request = *slots_[index].request;
        request.completion = completion;
        if (completion.ok())
            finish(request, {});
        else if (completion.status != Status::flushed)
            finish(request, std::errc::io_error);
        else
            finish_flushed(request);
    }

    void finish_flushed(PostedRequest& request) noexcept {
        finish(request, request.interruption_ != std::errc{} ? request.interruption_
                                                             : std::errc::not_connected);
    }

    /// With the CQ empty, what is left in a failed QP was posted after its only flush.
    void sweep() noexcept {
        for (std::size_t index = 0; index < slots_used_; ++index) {
            PostedRequest* const request = slots_[index].request;
            if (request && Internals::state(request->qp_)->is_known_to_have_failed())
                finish_flushed(*request);
        }
    }

    void fail_all(std::errc error) noexcept {
        failure_ = error == std::errc::io_error ? std::errc::no_such_device : error;
        reactor_.unwatch(channel_.fd());
        for (const Slot& slot : slots_)
            if (slot.request)
                finish(*slot.request, failure_);
    }

    Reactor& reactor_;
    CompletionChannel channel_;
    CompletionQueue cq_;
    std::vector<Slot> slots_;
    std::uint32_t first_free_ = 0;
    std::uint32_t slots_used_ = 0; ///< None from here on has ever held a request.
    std::errc failure_{};
    bool must_sweep_ = false;

    friend class PostedRequest;
};

template <class Post>
PostedRequest::PostedRequest(CompletionRouter& router, QueuePair& qp, const Post& post) noexcept
    : Waiter(router.reactor_), router_(router), qp_(qp) {
    router.start(*this, post);
}

inline PostedRequest::PostedRequest(PostedRequest&& other) noexcept
    : Waiter(std::move(static_cast<Waiter&>(other))), completion(other.completion),
      router_(other.router_), qp_(other.qp_), slot_(other.slot_),
      interruption_(other.interruption_) {
    if (!is_finished())
        router_.slots_[slot_].request = this;
}

inline bool PostedRequest::flush() noexcept {
    router_.note_failure(qp_);
    return !attempt([&] { qp_.modify({.state = QpState::error}); });
}

inline PostedRequest::~PostedRequest() {
    if (is_finished())
        return;
    flush();
    router_.release(*this);
}

inline void PostedRequest::interrupt(std::errc reason) noexcept {
    interruption_ = reason;
    if (!flush())
        router_.finish(*this, std::errc::no_such_device);
}

} // namespace softhca::detail
