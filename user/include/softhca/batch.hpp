// SPDX-License-Identifier: MIT
// Several requests that take effect together, with at most one doorbell.
#pragma once

#include <softhca/detail/send_queue.hpp>
#include <softhca/operations.hpp>

namespace softhca {

/// Made by QueuePair::batch(). Requests are built in the send queue, and nothing takes effect until
/// submit(). If one is refused, none does.
///
/// Threads: it belongs to one thread, and keeps others from posting sends to the QP until it ends.
/// Its thread may poll meanwhile, but must not use that QP except to post receives.
class [[nodiscard]] Batch : public SendOperations<Batch> {
public:
    explicit Batch(detail::SendQueue& queue) noexcept : queue_(&queue) { queue.lock.lock(); }
    Batch(Batch&& other) noexcept
        : queue_(std::exchange(other.queue_, nullptr)), refusal_(other.refusal_),
          unaddressed_(other.unaddressed_) {}
    Batch& operator=(Batch&&) = delete;
    ~Batch() { abort(); }

    /// Adds a request. Its SGE list, and inline bytes, are copied at once.
    Batch& post(const SendRequest& request) noexcept {
        if (is_addressed() && accept(queue_->check(request))) {
            queue_->stage(request);
            unaddressed_ = queue_->lacks_destination(request);
        }
        return *this;
    }

    /// Replaces the data of the latest request.
    Batch& set_data(const Buffers& data) noexcept {
        return set_data(data.sges(), has(data.flags(), SendFlags::inline_data));
    }

    Batch& set_data(std::span<const Sge> sges, bool is_inline) noexcept {
        if (has_request())
            accept(queue_->restage_data(sges, is_inline));
        return *this;
    }

    /// Adds bytes to the latest request's inline data, which replaces any SGEs that it has.
    Batch& append_inline(const void* data, std::size_t size) noexcept {
        if (has_request())
            accept(queue_->append_inline(data, size));
        return *this;
    }

    /// UD: sets where the latest request goes. The handle must live until submit().
    Batch& set_destination(const Destination& destination) noexcept {
        if (has_request() && destination.handle) {
            queue_->restage_destination(destination);
            unaddressed_ = false;
        }
        return *this;
    }

    /// XRC: sets the SRQ that the latest request goes to.
    Batch& set_srq_number(std::uint32_t number) noexcept {
        if (has_request())
            queue_->restage_srq_number(number);
        return *this;
    }

    /// Ends the batch, and runs its requests unless one was refused.
    PostResult submit() noexcept {
        if (!is_addressed()) {
            abort();
            return refusal_;
        }
        return std::exchange(queue_, nullptr)->submit_and_unlock();
    }

    /// Ends the batch, and forgets its requests.
    void abort() noexcept {
        if (queue_)
            std::exchange(queue_, nullptr)->discard_and_unlock();
    }

private:
    bool accept(PostResult result) noexcept {
        if (!result)
            refusal_ = result;
        return static_cast<bool>(result);
    }

    bool is_open() noexcept {
        return refusal_ && (queue_ || accept(detail::invalid("the batch has ended")));
    }

    bool is_addressed() noexcept {
        return is_open() && (!unaddressed_ || accept(detail::no_destination));
    }

    bool has_request() noexcept {
        return is_open() &&
               (queue_->has_staged() || accept(detail::invalid("the batch has no request yet")));
    }

    detail::SendQueue* queue_;
    PostResult refusal_{};
    bool unaddressed_ = false;
};

} // namespace softhca
