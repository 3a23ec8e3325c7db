// SPDX-License-Identifier: MIT
// The owner's side of a receive queue, plain or shared.
#pragma once

#include <softhca/detail/context.hpp>
#include <softhca/detail/kernel_mode.hpp>
#include <softhca/rq_ring.h>

#ifdef SOFTHCA_LIBIBVERBS
#include <softhca/detail/libibverbs/data_path.hpp>
#endif

#include <mutex>

namespace softhca::detail {

/// One that a shared queue has gained by growing.
struct LaterRing {
    ReceiveRing ring;
    std::unique_ptr<LaterRing> older;
};

/// Until it is opened, it refuses every post.
class ReceiveQueue {
public:
    ReceiveQueue(const Context& context, bool locking) noexcept
        : lock(locking && context.locking), context_(context) {}

    /// Guards posting.
    Lock lock;

    /// `qp_state` is in the send queue's header. Returns an errno.
    int open(const softhca_ring_info& info, const QpIdentity& qp, std::uint32_t max_sge,
             const __u32& qp_state) {
        qp_number_ = qp.number;
        qp_state_ = &qp_state;
        return open_ring(info, qp.handle, max_sge);
    }

    int open_shared(const softhca_ring_info& info, std::uint32_t handle, std::uint32_t max_sge) {
        shared_ = true;
        return open_ring(info, handle, max_sge);
    }

    softhca_rq_header& header() const noexcept { return newest_->header(); }

    bool is_inherited() const noexcept {
        return opened_ && context_.maps_rings() && !mapped_in_.is_here();
    }

    /// After the kernel has reset the ring.
    void restart() noexcept {
        if (mapped_in_.is_here()) {
            tail_ = load_relaxed(header().tail);
            posted_ = load_relaxed(header().posted);
        }
    }

    /// With the lock held: takes on the newest ring of a shared queue, unless it has. Pollers need
    /// not stop, since the older rings stay. `room` is where to keep it. Returns an errno.
    int grow(const softhca_ring_info& info, std::unique_ptr<LaterRing>& room) noexcept {
        if (!mapped_in_.is_here() || info.entries <= newest_->size())
            return 0;
        if (const int error = room->ring.map(*context_.driver, info))
            return error;
        // The kernel's own start is out of date if an earlier attempt got only that far.
        softhca_rq_ring_go_on(room->ring.view(), tail_, posted_);
        room->older = std::move(later_rings_);
        later_rings_ = std::move(room);
        newest_ = &later_rings_->ring;
        later_.store(later_rings_.get(), std::memory_order_release);
        return 0;
    }

    /// For a QP of libibverbs.
    void note_state(QpState state) noexcept { shortcut_.allow(state != QpState::reset); }

    template <bool Shared>
    [[gnu::always_inline]] PostResult post(std::uint64_t id, std::span<const Sge> sges) noexcept {
#ifdef SOFTHCA_LIBIBVERBS
        if (shortcut_.opcodes != 0 && (sges.size() <= 1 || sges.size() <= max_sge_)) {
            if (const int result = ibv::receive(shortcut_, Shared, {id, sges})) [[unlikely]]
                return refused_by_adapter(ibv::errno_of(result), 0);
            return {{}, 1};
        }
#endif
        // Read before the lock, so that the caller's list need not be in memory.
        const Sge only = sges.size() == 1 ? sges[0] : Sge{};
        if (!mapped_in_.is_here()) [[unlikely]]
            return sges.size() == 1 ? post_alone(id, only) : post_alone(id, sges);

        lock.lock();
        const PostResult result =
            sges.size() == 1 ? post_one<Shared>({id, {&only, 1}}) : post_one<Shared>({id, sges});
        lock.unlock();
        if (!result) [[unlikely]]
            return result;
        if (!Shared)
            flush_if_failed();
        return {{}, 1};
    }

    template <bool Shared, class Next>
    [[gnu::always_inline]] PostResult post_each(Next& next) noexcept {
        if (!mapped_in_.is_here()) [[unlikely]]
            return post_through_kernel(std::move(next));

        PostResult result;
        std::uint32_t posted = 0;
        lock.lock();
        for (ReceiveRequest request; next(request); ++posted) {
            result = post_one<Shared>(request);
            if (!result) [[unlikely]]
                break;
        }
        lock.unlock();
        if (!Shared && posted != 0)
            flush_if_failed();
        result.posted = posted;
        return result;
    }

    /// For the poller, which passes a function that removes the token from its CQ. False if the
    /// entry holds no result at that position.
    template <class DropToken>
    [[gnu::always_inline]] bool take(std::uint32_t position, bool timestamps,
                                     Completion& completion, DropToken drop_token) noexcept {
        const softhca_ring_view ring = ring_of(position).view();
        softhca_recv_entry& entry = *softhca_rq_ring_entry(ring, position);
        const __u64 slot = load_acquire(entry.slot);
        if (!is_done_at(slot, position)) [[unlikely]] {
            drop_token();
            return false;
        }
        // So that a revocation that misses the token does not publish it again.
        store_relaxed(entry.slot, slot + (SOFTHCA_PHASE_POLLED - SOFTHCA_PHASE_DONE));
        drop_token();
        const bool ok = entry.status == 0;
        completion = {.id = entry.wr_id,
                      .timestamp = timestamps ? entry.timestamp : 0,
                      .length = entry.byte_len,
                      .immediate = ok ? entry.imm : 0,
                      .vendor_error = ok ? 0 : entry.imm,
                      .qp_number = SOFTHCA_SLOT_QP_NUM(slot),
                      .source_qp = entry.src_qp,
                      .slid = entry.slid,
                      .pkey_index = entry.pkey_index,
                      .status = static_cast<Status>(entry.status),
                      .opcode = entry.opcode == SOFTHCA_RECV_WRITE_IMM
                                    ? CompletionOpcode::receive_write_with_immediate
                                    : CompletionOpcode::receive,
                      .flags = static_cast<CompletionFlags>(entry.flags),
                      .sl = entry.sl,
                      .dlid_path_bits = entry.dlid_path_bits};
        softhca_rq_ring_free(ring, shared_, position);
        return true;
    }

    /// For a purge: frees the entry if it holds a result of that QP.
    bool discard(std::uint32_t position, std::uint32_t qp_number) noexcept {
        const softhca_ring_view ring = ring_of(position).view();
        if (!softhca_rq_ring_is(ring, position, qp_number, SOFTHCA_PHASE_DONE))
            return false;
        softhca_rq_ring_free(ring, shared_, position);
        return true;
    }

private:
    static constexpr PostResult too_many_sges = invalid("the receive has more SGEs than its queue "
                                                        "was created for");
    static constexpr PostResult full{std::errc::not_enough_memory, 0, "the receive queue is full"};

    static constexpr PostResult in_reset = invalid("the QP is in the reset state");
    static constexpr PostResult no_queue = invalid("the QP has no receive queue of its own");

    [[gnu::noinline]] PostResult post_alone(std::uint64_t id, Sge sge) noexcept {
        return post_alone(id, {&sge, 1});
    }

    PostResult post_alone(std::uint64_t id, std::span<const Sge> sges) noexcept {
        return post_through_kernel(
            [given = ReceiveRequest{id, sges}, left = true](ReceiveRequest& request) mutable {
                request = given;
                return std::exchange(left, false);
            });
    }

    [[gnu::always_inline]] const ReceiveRing& ring_of(std::uint32_t position) const noexcept {
        const LaterRing* later = later_.load(std::memory_order_acquire);
        for (; later; later = later->older.get())
            [[unlikely]] {
                if (softhca_rq_ring_holds(later->ring.view(), position))
                    return later->ring;
            }
        return ring_;
    }

    /// Of a queue that has grown. The receives in its older rings count too.
    [[gnu::noinline]] bool is_full_in_all() const noexcept {
        std::uint32_t in_use = softhca_rq_ring_in_use(ring_.view());
        for (const LaterRing* later = later_rings_.get(); later; later = later->older.get())
            in_use += softhca_rq_ring_in_use(later->ring.view());
        return in_use >= newest_->size() / 2;
    }

    int open_ring(const softhca_ring_info& info, std::uint32_t handle, std::uint32_t max_sge) {
        if (context_.maps_rings()) {
            if (const int error = ring_.map(*context_.driver, info))
                return error;
            mapped_in_ = {};
        }
        if (context_.adapter) {
            shortcut_.bind(*context_.adapter, handle);
            shortcut_.allow(shared_);
        }
        opened_ = true;
        handle_ = handle;
        max_sge_ = context_.adapter ? max_sge : std::min<std::uint32_t>(max_sge, SOFTHCA_MAX_SGE);
        restart();
        return 0;
    }

    template <bool Shared>
    [[gnu::always_inline]] PostResult post_one(const ReceiveRequest& request) noexcept {
        const softhca_ring_view ring = Shared ? newest_->view() : ring_.view();
        std::uint32_t position = tail_;
        if (request.sges.size() > max_sge_) [[unlikely]]
            return too_many_sges;
        if (!Shared && load_relaxed(*qp_state_) == raw(QpState::reset)) [[unlikely]]
            return in_reset;
        if ((Shared && later_rings_ && is_full_in_all()) ||
            !softhca_rq_ring_reserve(ring, Shared, posted_, &position)) [[unlikely]]
            return full;

        // A consumer that is a lap behind may be reading these, and will lose its claim.
        softhca_recv_entry& entry = *softhca_rq_ring_entry(ring, position);
        auto* sge = reinterpret_cast<softhca_sge*>(&entry + 1);
        for (const Sge& source : request.sges) {
            store_relaxed(sge->addr, source.address);
            store_relaxed(sge->length, source.length);
            store_relaxed(sge++->lkey, source.lkey);
        }
        entry.wr_id = request.id;
        store_relaxed(entry.num_sge, static_cast<__u16>(request.sges.size()));
        softhca_rq_ring_post(ring, Shared, &posted_, position);
        tail_ = position + 1;
        return {};
    }

    [[gnu::always_inline]] void flush_if_failed() const noexcept {
        full_fence(); // [FLUSH]
        // If the doorbell fails the HCA is gone, which the CQ reports.
        if (load_relaxed(*qp_state_) == raw(QpState::error)) [[unlikely]]
            context_.driver->control(SOFTHCA_IOCTL_DOORBELL, qp_number_);
    }

    template <class Next>
    [[gnu::noinline]] PostResult post_through_kernel(Next next) noexcept {
        if (is_inherited())
            return inherited_queue;
        if (context_.adapter)
            return post_through_adapter(next);
        PostCommand<ib_uverbs_recv_wr> command(
            *context_.driver,
            shared_ ? IB_USER_VERBS_CMD_POST_SRQ_RECV : IB_USER_VERBS_CMD_POST_RECV, handle_);
        PostResult refusal;
        for (ReceiveRequest request; refusal && next(request);) {
            if (!opened_)
                refusal = no_queue;
            else if (request.sges.size() > max_sge_)
                refusal = too_many_sges;
            else if (!command.add({request.id, 0, 0}, request.sges))
                break;
        }
        const PostResult result = command.finish();
        refusal.posted = result.posted;
        return result ? refusal : result;
    }

    template <class Next>
    PostResult post_through_adapter(Next& next) noexcept {
        PostResult result;
        std::uint32_t posted = 0;
        for (ReceiveRequest request; result && next(request); posted += result ? 1U : 0U)
            result = post_to_adapter(request);
        result.posted = posted;
        return result;
    }

    PostResult post_to_adapter(const ReceiveRequest& request) noexcept {
        if (!opened_)
            return no_queue;
        if (request.sges.size() > max_sge_)
            return too_many_sges;
        if (shortcut_.opcodes == 0)
            return shortcut_.object ? in_reset : refused_by_adapter(EBADF, 0);
        const int error = context_.adapter->receive(shortcut_, shared_, request);
        return error == 0 ? PostResult{} : refused_by_adapter(error, 0);
    }

    Shortcut shortcut_;
    bool opened_ = false;
    Birthplace mapped_in_ = Birthplace::nowhere();
    bool shared_ = false;
    std::uint32_t max_sge_ = 0;
    std::uint32_t tail_ = 0;
    std::uint32_t posted_ = 0;
    const __u32* qp_state_ = nullptr;
    ReceiveRing ring_;
    const ReceiveRing* newest_ = &ring_;
    /// The newest first. The second is for pollers, who take no lock of ours.
    std::unique_ptr<LaterRing> later_rings_;
    std::atomic<const LaterRing*> later_{nullptr};
    const Context& context_;
    std::uint32_t handle_ = 0;
    std::uint32_t qp_number_ = 0;
};

} // namespace softhca::detail
