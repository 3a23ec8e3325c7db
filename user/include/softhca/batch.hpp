// SPDX-License-Identifier: MIT
// Several requests that take effect together, with at most one doorbell.
#pragma once

#include <softhca/detail/send_queue.hpp>
#include <softhca/operations.hpp>

namespace softhca {

class BatchChain;

/// Made by QueuePair::batch(). Requests are built in the send queue, and nothing takes effect until
/// submit(). If one is refused, none does. A chain of calls that starts at batch() and does not end
/// in submit() draws a warning from the compiler.
///
/// Threads: it belongs to one thread, and keeps others from posting sends to the QP until it ends.
/// Its thread may poll meanwhile, but must not use that QP except to post receives.
class [[nodiscard]] Batch : public SendOperations<Batch> {
public:
    /// For QueuePair::batch().
    explicit Batch(detail::SendQueue& queue) noexcept : queue_(&queue) { queue.lock.lock(); }
    Batch(Batch&& other) noexcept
        : queue_(std::exchange(other.queue_, nullptr)), refusal_(other.refusal_),
          unaddressed_(other.unaddressed_) {}
    Batch& operator=(Batch&&) = delete;
    ~Batch() {
        if (queue_ && queue_->has_staged()) [[unlikely]]
            detail::debug(detail::Log::error, "a batch was dropped without submit() or abort()");
        abort();
    }

    /// @cond
    // Each operation of the base class, and the same for a temporary. That one is a template only
    // because BatchChain is not complete yet.
#define SOFTHCA_OPERATION(name, arguments, ...)                                                    \
    [[gnu::always_inline]] Batch& name(__VA_ARGS__, const SendOptions& options = {})& noexcept {   \
        return SendOperations::name arguments;                                                     \
    }                                                                                              \
    template <class Chain = BatchChain>                                                            \
    [[gnu::always_inline]] Chain name(__VA_ARGS__, const SendOptions& options = {})&& noexcept {   \
        return Chain(SendOperations::name arguments);                                              \
    }

    SOFTHCA_OPERATION(send, (data, options), const Buffers& data)
    SOFTHCA_OPERATION(send_to, (data, destination, options), const Buffers& data,
                      const Destination& destination)
    SOFTHCA_OPERATION(send_with_invalidate, (data, rkey, options), const Buffers& data,
                      std::uint32_t rkey)
    SOFTHCA_OPERATION(write, (data, to, options), const Buffers& data, RemoteAddress to)
    SOFTHCA_OPERATION(read, (into, from, options), const Buffers& into, RemoteAddress from)
    SOFTHCA_OPERATION(fetch_add, (result, word, amount, options), const Buffers& result,
                      RemoteAddress word, std::uint64_t amount)
    SOFTHCA_OPERATION(compare_swap, (result, word, expected, desired, options),
                      const Buffers& result, RemoteAddress word, std::uint64_t expected,
                      std::uint64_t desired)
    SOFTHCA_OPERATION(atomic_write, (word, value, options), RemoteAddress word, std::uint64_t value)
    SOFTHCA_OPERATION(flush, (start, length, options), RemoteAddress start,
                      std::optional<std::uint32_t> length = {})
    SOFTHCA_OPERATION(bind, (binding, options), const WindowBinding& binding)
    SOFTHCA_OPERATION(invalidate, (rkey, options), std::uint32_t rkey)
#undef SOFTHCA_OPERATION

    BatchChain post(const SendRequest& request) && noexcept;
    /// @endcond

    /// Adds a request. Its SGE list, and inline bytes, are copied at once.
    Batch& post(const SendRequest& request) & noexcept {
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

    /// The same from a list, whose addresses are pointers if `is_inline`.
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

/// What the operations of a temporary Batch return. It is that batch, but must not be ignored.
class [[nodiscard("a batch posts nothing without submit()")]] BatchChain
    : public SendOperations<BatchChain> {
public:
    /// It refers to `batch`.
    explicit BatchChain(Batch & batch) noexcept : batch_(batch) {}
    /// The batch itself.
    operator Batch&() const noexcept {
        return batch_;
    }

    /// For a Batch to take it over.
    operator Batch&&()&& noexcept {
        return std::move(batch_);
    }

    /// See Batch::post().
    BatchChain post(const SendRequest& request) noexcept {
        return BatchChain(batch_.post(request));
    }
    /// See Batch::set_data().
    BatchChain set_data(const Buffers& data) noexcept {
        return BatchChain(batch_.set_data(data));
    }
    /// See Batch::set_data().
    BatchChain set_data(std::span<const Sge> sges, bool is_inline) noexcept {
        return BatchChain(batch_.set_data(sges, is_inline));
    }
    /// See Batch::append_inline().
    BatchChain append_inline(const void* data, std::size_t size) noexcept {
        return BatchChain(batch_.append_inline(data, size));
    }
    /// See Batch::set_destination().
    BatchChain set_destination(const Destination& destination) noexcept {
        return BatchChain(batch_.set_destination(destination));
    }
    /// See Batch::set_srq_number().
    BatchChain set_srq_number(std::uint32_t number) noexcept {
        return BatchChain(batch_.set_srq_number(number));
    }
    /// See Batch::submit().
    PostResult submit() noexcept {
        return batch_.submit();
    }
    /// See Batch::abort().
    void abort() noexcept {
        batch_.abort();
    }

private:
    Batch& batch_;
};

/// @cond
inline BatchChain Batch::post(const SendRequest& request) && noexcept {
    return BatchChain(post(request));
}
/// @endcond

} // namespace softhca
