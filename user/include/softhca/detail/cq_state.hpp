// SPDX-License-Identifier: MIT
// A completion queue: polling, purging and resizing.
//
// The user may take a CQ's lock and a send queue's in either order, so nothing here waits for a
// send queue's. A thread may also hold the CQ's for long, from ibv_start_poll() to ibv_end_poll().
// As with other providers, that keeps no thread from arming the CQ or creating a QP on it.
#pragma once

#include <softhca/detail/queue_table.hpp>
#include <softhca/detail/receive_queue.hpp>
#include <softhca/detail/send_queue.hpp>

namespace softhca::detail {

/// The destroy() of the owners that have a state.
template <class Pointer>
std::error_code destroy_state(Pointer& state, EventCounts* counts) noexcept {
    const int error = state ? state->object.destroy(counts) : 0;
    if (error == 0)
        state.reset();
    return to_code(error);
}

/// Shared with its QPs, so that it outlives them even if its owner does not.
class CqState {
public:
    CqState(std::shared_ptr<Context> owner, bool timestamps, bool locking)
        : lock(locking && owner->locking, owner->maps_rings()), context(std::move(owner)),
          mapped_in_(context->maps_rings() ? Birthplace() : Birthplace::nowhere()) {
        target.timestamps = timestamps;
    }

    /// Guards the poller's side of the ring.
    Lock lock;
    CompletionTarget target;
    std::shared_ptr<Context> context;
    Object object;
    Shortcut shortcut;
    std::uint64_t cookie = 0;
    std::atomic<std::uint32_t> capacity{0};
    /// A loop over Completions has passed over an error.
    std::atomic<bool> has_unread_error{false};

    [[noreturn]] void refuse_poll(std::errc error) const {
        context->refuse(static_cast<int>(error), "poll a CQ",
                        error == std::errc::value_too_large ? "it has overrun"
                        : error == inherited_queue.error    ? inherited_queue.cause
                                                            : "");
    }

    bool is_inherited() const noexcept { return context->maps_rings() && !mapped_in_.is_here(); }

    /// With the lock held, after an error completion: whether its HCA had checks on.
    bool is_checking() const noexcept { return mapped_in_.is_here() && target.ring.is_checking(); }

    /// Takes the lock for a series of polls, between which the thread may call other verbs.
    void start_batch() noexcept {
        lock.lock();
        batch_thread_.store(::pthread_self(), std::memory_order_relaxed);
    }

    void end_batch() noexcept {
        batch_thread_.store({}, std::memory_order_relaxed);
        lock.unlock();
    }

    /// What keeps pollers out while this thread changes the ring. It does nothing in the thread
    /// that has started a batch.
    Lock& pollers() noexcept {
        const pthread_t holder = batch_thread_.load(std::memory_order_relaxed);
        return ::pthread_equal(holder, ::pthread_self()) != 0 ? no_lock_ : lock;
    }

    /// Takes on the ring that creation or a resize gave. Returns an errno.
    int adopt(const softhca_ring_info& info, std::uint32_t entries) noexcept {
        if (mapped_in_.is_here()) {
            TokenRing::Memory memory;
            if (const int error = memory.map(*context->driver, info))
                return error;
            TokenRing old = std::exchange(target.ring, TokenRing(std::move(memory)));
            empty_check_.follow(target.ring.view(), std::move(old));
        }
        capacity = entries;
        return 0;
    }

    /// It needs no lock, and may fail to tell.
    [[gnu::always_inline]] bool is_surely_empty() const noexcept {
        return mapped_in_.is_here() && empty_check_.is_empty();
    }

    /// With the lock held.
    template <class Sink>
    [[gnu::always_inline]] PollResult poll(std::uint32_t limit, Sink&& sink) noexcept {
#ifdef SOFTHCA_LIBIBVERBS
        if (shortcut.object)
            return ibv::poll(shortcut, limit, sink);
#endif
        if (!mapped_in_.is_here()) [[unlikely]]
            return poll_through_kernel(limit, sink);

        std::uint32_t count = 0;
        // A peer can write tokens for ever.
        for (std::uint32_t stale = 0; count < limit;) {
            const TokenRing::Head head = target.ring.head();
            const __u64 token = TokenRing::peek(head);
            if (!SOFTHCA_IS_TOKEN(token))
                return {count, static_cast<std::errc>(count == 0 ? target.ring.error() : 0)};
            if (take(head, token, sink)) [[likely]]
                ++count;
            else if (++stale > target.ring.size())
                break;
        }
        return {count};
    }

    int arm(bool solicited_only) noexcept {
        if (is_inherited())
            return EPERM;
        if (!context->maps_rings()) {
            ib_uverbs_req_notify_cq request{object.handle(), solicited_only};
            return context->driver->execute({IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, request});
        }
        const std::lock_guard guard(changes_);
        target.ring.arm(solicited_only);
        return 0;
    }

    int resize(std::uint32_t entries) noexcept {
        if (is_inherited())
            return EPERM;
        const std::lock_guard no_polls(pollers());
        const std::lock_guard guard(changes_);
        target.resizing = true;
        for (const SendQueue* sender : senders_)
            sender->interrupt_lane();

        ib_uverbs_resize_cq request{};
        request.cq_handle = object.handle();
        request.cqe = entries;
        ib_uverbs_resize_cq_resp response{};
        softhca_cq_resp rings{};
        int error =
            context->driver->execute({IB_USER_VERBS_CMD_RESIZE_CQ, request, response, {}, rings});
        if (error == 0 && (error = adopt(rings.ring, response.cqe)) != 0)
            target.ring.set_error(error);
        target.resizing = false;
        return error;
    }

    void add(softhca_token_kind kind, std::uint32_t number, void* queue) {
        const std::lock_guard guard(changes_);
        queues_.add(key(kind, number), queue);
    }

    void add_sender(std::uint32_t number, SendQueue& queue) {
        add(SOFTHCA_TOKEN_SEND, number, &queue);
        if (queue.has_direct_results()) {
            add(SOFTHCA_TOKEN_DIRECT, number, &queue);
            const std::lock_guard guard(changes_);
            senders_.push_back(&queue);
        }
    }

    /// Undoes as much of add_sender() and add() as was done for a QP, and drops its completions.
    void forget_qp(std::uint32_t number, SendQueue& queue) noexcept {
        const std::lock_guard no_polls(pollers());
        const std::lock_guard guard(changes_);
        std::erase(senders_, &queue);
        purge_qp(number);
        forget_recent();
        for (const auto kind : {SOFTHCA_TOKEN_SEND, SOFTHCA_TOKEN_DIRECT, SOFTHCA_TOKEN_RECV})
            queues_.remove(key(kind, number));
    }

    /// For each QP that was added with an SRQ.
    void forget_srq(std::uint32_t number) noexcept {
        const std::lock_guard no_polls(pollers());
        const std::lock_guard guard(changes_);
        forget_recent();
        queues_.remove(key(SOFTHCA_TOKEN_SRQ, number));
    }

    void forget_xrc_srq(std::uint32_t number) noexcept {
        const std::lock_guard no_polls(pollers());
        const std::lock_guard guard(changes_);
        const std::uint32_t srq = key(SOFTHCA_TOKEN_SRQ, number);
        if (mapped_in_.is_here())
            target.ring.purge([&](__u64 token) { return key(token) == srq; });
        forget_recent();
        queues_.remove(srq);
    }

    /// With the lock held. Without mapped rings, the kernel has done it.
    void purge_qp(std::uint32_t number) noexcept {
        if (!mapped_in_.is_here())
            return;
        target.ring.purge([&](__u64 token) {
            if (SOFTHCA_TOKEN_KIND(token) != SOFTHCA_TOKEN_SRQ)
                return SOFTHCA_TOKEN_NUMBER(token) == number;
            auto* srq = static_cast<ReceiveQueue*>(queues_.find(key(token)));
            return srq && srq->discard(SOFTHCA_TOKEN_POSITION(token), number);
        });
    }

private:
    static constexpr std::uint32_t kernel_batch = 16;

    static constexpr std::uint32_t key(__u64 token) noexcept {
        return static_cast<std::uint32_t>(token);
    }

    static constexpr std::uint32_t key(softhca_token_kind kind, std::uint32_t number) noexcept {
        return key(SOFTHCA_TOKEN(kind, number, 0));
    }

    void forget_recent() noexcept {
        recent_sender_key_ = recent_receiver_key_ = 0;
    }

    /// Each way drops the token before it retires the request: the CQ must have room again before
    /// the queue has. Each has a completion of its own, of which only what `sink` reads is made.
    template <class Sink>
    [[gnu::always_inline]] bool take(const TokenRing::Head& head, __u64 token,
                                     Sink& sink) noexcept {
        const auto pass_on = [&](bool found, const Completion& completion)
            __attribute__((always_inline)) {
            if (found) [[likely]]
                sink(completion);
            return found;
        };
        const std::uint32_t position = SOFTHCA_TOKEN_POSITION(token);
        for (;;) {
            if (key(token) == recent_sender_key_) {
                Completion sent;
                target.ring.drop(head);
                return pass_on(recent_sender_->take_direct(token, sent), sent);
            }
            if (key(token) == recent_receiver_key_) [[likely]] {
                Completion received;
                return pass_on(recent_receiver_->take(position, target.timestamps, received,
                                                      [&] { target.ring.drop(head); }),
                               received);
            }
            void* const queue = queues_.find(key(token));
            if (!queue || SOFTHCA_TOKEN_KIND(token) == SOFTHCA_TOKEN_SEND) {
                Completion sent;
                target.ring.drop(head);
                return pass_on(queue && static_cast<SendQueue*>(queue)->take(position, sent), sent);
            }
            make_recent(token, queue);
        }
    }

    void make_recent(__u64 token, void* queue) noexcept {
        if (SOFTHCA_TOKEN_KIND(token) == SOFTHCA_TOKEN_DIRECT) {
            recent_sender_key_ = key(token);
            recent_sender_ = static_cast<SendQueue*>(queue);
        } else {
            recent_receiver_key_ = key(token);
            recent_receiver_ = static_cast<ReceiveQueue*>(queue);
        }
    }

    template <class Sink>
    [[gnu::always_inline]] PollResult poll_through_kernel(std::uint32_t limit,
                                                          Sink& sink) noexcept {
        std::array<Completion, kernel_batch> found;
        // The kernel remembers the time of only the latest.
        const std::uint32_t most = target.timestamps ? 1 : kernel_batch;
        std::uint32_t count = 0;
        while (count < limit) {
            const std::uint32_t wanted = std::min(limit - count, most);
            const PollResult result = fetch({found.data(), wanted});
            for (std::uint32_t i = 0; i < result.count; ++i)
                sink(std::as_const(found[i]));
            count += result.count;
            if (result.count < wanted)
                return {count, count == 0 ? result.error : std::errc{}};
        }
        return {count};
    }

    [[gnu::noinline]] PollResult fetch(std::span<Completion> completions) noexcept {
        if (is_inherited())
            return {0, inherited_queue.error};
        if (context->adapter)
            return context->adapter->poll(shortcut, completions);
        struct {
            __u32 count = 0;
            __u32 reserved = 0;
            std::array<ib_uverbs_wc, kernel_batch> items;
        } response;
        ib_uverbs_poll_cq request{0, object.handle(), static_cast<__u32>(completions.size())};
        if (const int error =
                context->driver->execute({IB_USER_VERBS_CMD_POLL_CQ, request, response}))
            return {0, static_cast<std::errc>(error == EIO ? ENODEV : error)};

        for (std::uint32_t i = 0; i < response.count; ++i) {
            Completion& completion = completions[i] = to_completion(response.items[i]);
            if (target.timestamps)
                completion.timestamp = latest_timestamp();
            void* sender = queues_.find(key(SOFTHCA_TOKEN_SEND, completion.qp_number));
            if (sender && !completion.is_receive())
                static_cast<SendQueue*>(sender)->take_from_kernel(completion);
        }
        return {response.count};
    }

    std::uint64_t latest_timestamp() const noexcept {
        std::uint64_t time = 0;
        std::array attributes{handle_attribute(SOFTHCA_ATTR_CQ_TIMESTAMP_HANDLE, object.handle()),
                              output_attribute(SOFTHCA_ATTR_CQ_TIMESTAMP_VALUE, time)};
        context->driver->method(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_CQ_TIMESTAMP, attributes);
        return time;
    }

    Birthplace mapped_in_;
    EmptyCheck empty_check_;
    QueueTable queues_;
    /// Of the latest direct completion and the latest receive, which spare the next their lookup.
    std::uint32_t recent_sender_key_ = 0;
    std::uint32_t recent_receiver_key_ = 0;
    SendQueue* recent_sender_ = nullptr;
    ReceiveQueue* recent_receiver_ = nullptr;
    std::atomic<pthread_t> batch_thread_{};
    Lock no_lock_{false};
    /// Guards changes to queues_ and senders_, and keeps the ring mapped for arm(). It is taken
    /// after `lock`, and in a single-threaded CQ too.
    std::mutex changes_;
    /// The queues that may push into the ring.
    std::vector<SendQueue*> senders_;
};

} // namespace softhca::detail
