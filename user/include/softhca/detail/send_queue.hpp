// SPDX-License-Identifier: MIT
// A QP's send queue: it checks each request, then runs it on the lane or hands it to the engine.
//
// Every request takes a sequence number, and holds a place in the queue until its own or a later
// completion is polled. Only those for the engine also take a position in the ring. They are first
// staged beyond the ring's tail, where the engine does not look.
#pragma once

#include <softhca/address_handle.hpp>
#include <softhca/detail/catch_up.hpp>
#include <softhca/detail/direct_sender.hpp>
#include <softhca/detail/kernel_mode.hpp>
#include <softhca/detail/send_entry.hpp>
#include <softhca/detail/simple_request.hpp>

#ifdef SOFTHCA_LIBIBVERBS
#include <softhca/detail/libibverbs/data_path.hpp>
#endif

#include <mutex>

namespace softhca::detail {

inline constexpr PostResult no_destination = invalid("a UD request needs an address handle");

class SendQueue {
public:
    SendQueue(const Context& context, bool locking) noexcept
        : lock(locking && context.locking, context.maps_rings()), direct_(context) {}

    /// Guards all but the poller's functions.
    mutable Lock lock;

    /// `cq` is null for a QP that cannot send. Returns an errno.
    int open(const softhca_ring_info& info, const QpIdentity& qp, const QpCapacity& capacity,
             bool signal_all, CompletionTarget* cq) {
        const Context& context = direct_.lanes.context();
        qp_ = qp;
        cq_ = cq;
        max_sge_ = capacity.max_send_sge;
        max_inline_ = capacity.max_inline_data;
        always_ = signal_all ? SendFlags::signaled : SendFlags::none;
        opcodes_ = context.opcodes(qp.type);
        mapped_ = cq && context.maps_rings();
        if (!mapped_)
            make_private_ring(capacity.max_send_wr);
        else if (const int error = ring_.map(*context.driver, info))
            return error;
        direct_.open(ring_, qp, cq, max_sge_ != 0);
        restart();
        if (context.adapter) {
            shortcut_.bind(*context.adapter, qp.handle);
            note_state(QpState::reset);
        }
        return 0;
    }

    /// For a QP of libibverbs. Its provider may not check the state, so that is done here.
    void note_state(QpState state) noexcept {
        store_relaxed(ring_.header().state, raw(state));
        const std::uint32_t allowed =
            state >= QpState::rts ? opcodes_ & ~opcode_set(Opcode::bind_window) : 0;
        const bool datagrams = qp_.type == QpType::ud;
        shortcut_.allow(datagrams ? 0 : allowed, datagrams ? allowed : 0);
    }

    /// After the kernel has reset the QP. The poller must be locked out too.
    void restart() noexcept {
        direct_.lanes.restart();
        note_detour(SOFTHCA_REFUSAL_NONE);
        unstored_.reset();
        direct_.forget_results();
        tail_ = load_relaxed(ring_.header().tail);
        store_relaxed(retired_, sequence_);
    }

    /// For a resize of the send CQ. It needs no lock.
    void interrupt_lane() const noexcept { direct_.lanes.interrupt(); }

    const __u32& qp_state() const noexcept { return ring_.header().state; }
    bool is_inherited() const noexcept { return mapped_ && ring_.is_inherited(); }

    const char* lane_refusal() noexcept {
        if (direct_.lanes.context().adapter)
            return "libibverbs drives the device";
        if (is_inherited())
            return refusal_text(SOFTHCA_REFUSAL_FOREIGN);
        const std::lock_guard guard(lock);
        direct_.lanes.answer_alarm();
        return direct_.lanes.refusal();
    }

    std::uint64_t direct_requests() const noexcept {
        if (is_inherited())
            return 0;
        const std::lock_guard guard(lock);
        return ring_.header().counters.requests;
    }

    [[gnu::always_inline]] PostResult post(const SendRequest& request) noexcept {
#ifdef SOFTHCA_LIBIBVERBS
        if (takes_shortcut(request))
            return post_by_shortcut(request);
#endif
        // Read before the lock, across which the compiler would forget a constant length.
        const Sge sge = only_sge(request);
        lock.lock();
        if (!direct_.lanes.are_many() && try_simple(request, sge)) [[likely]] {
            lock.unlock();
            return {{}, 1};
        }
        // With a copy, the caller need not lay the request out in memory for the case above.
        SendRequest copy = request;
        const Sge sge_copy{sge.address, sge.length,
                           sge.lkey}; // Field by field, for the same reason.
        if (request.sges.size() == 1)
            copy.sges = {&sge_copy, 1};
        return post_and_unlock(copy);
    }

    template <class Next>
    [[gnu::always_inline]] PostResult post_each(Next& next) noexcept {
        PostResult result;
        std::uint32_t accepted = 0;
        lock.lock();
        for (SendRequest request; next(request); ++accepted) {
            if (!direct_.lanes.are_many() && try_simple(request, only_sge(request)))
                continue;
            if (!(result = post_in_general(request))) [[unlikely]]
                break;
        }
        result.posted = accepted;
        return finish_and_unlock(result);
    }

    // These build a batch, with the lock held.

    [[gnu::always_inline]] PostResult check(const SendRequest& request) const noexcept {
        if (is_inherited()) [[unlikely]]
            return inherited_queue;
        if (load_relaxed(qp_state()) < raw(QpState::rts)) [[unlikely]]
            return invalid("the QP is not ready to send");
        if (!is_in(opcodes_, request.opcode)) [[unlikely]]
            return refuse_opcode(request.opcode);
        if ((request.flags & ~known_send_flags) != SendFlags::none) [[unlikely]]
            return invalid("the request has an unknown flag");
        if (!has_room(sequence_ + staged_)) [[unlikely]]
            return {std::errc::not_enough_memory, 0, "the send queue is full"};
        return check_data(request.opcode, request.sges, has(request.flags, SendFlags::inline_data));
    }

    bool lacks_destination(const SendRequest& request) const noexcept {
        return qp_.type == QpType::ud && !request.destination.handle;
    }

    void stage(const SendRequest& request) noexcept {
        softhca_send_entry& entry = ring_[tail_ + staged_];
        entry.sequence = sequence_ + staged_++;
        encode(entry, request, qp_.type);
        entry.flags |= static_cast<__u8>(always_);
        if (request.destination.handle)
            restage_destination(request.destination);
    }

    bool has_staged() const noexcept {
        return staged_ != 0;
    }

    PostResult restage_data(std::span<const Sge> sges, bool is_inline) noexcept {
        const PostResult result = check_data(static_cast<Opcode>(latest().opcode), sges, is_inline);
        if (result)
            encode_data(latest(), sges, is_inline);
        return result;
    }

    PostResult append_inline(const void* data, std::size_t size) noexcept {
        const PostResult result =
            check_inline(static_cast<Opcode>(latest().opcode),
                         std::min<std::uint64_t>(size, UINT32_MAX) + latest().inline_length);
        if (result)
            detail::append_inline(latest(), data, size);
        return result;
    }

    void restage_destination(const Destination& to) noexcept {
        if (qp_.type != QpType::ud)
            return;
        latest().ud = {to.handle->vector_, to.qp_number, to.qkey, 0, {}};
        if (!mapped_)
            address_handle_of(latest()) = to.handle->handle();
    }

    void restage_srq_number(std::uint32_t number) noexcept {
        if (qp_.type == QpType::xrc_send)
            latest().rc.srq_num = number;
    }

    PostResult submit_and_unlock() noexcept {
        const std::uint32_t count = std::exchange(staged_, 0);
        const std::uint32_t direct = direct_.lanes.are_possible() ? run_staged(count) : 0;
        staged_ = count - direct;
        for (std::uint32_t i = 0; direct != 0 && i < staged_; ++i)
            std::memcpy(&ring_[tail_ + i], &ring_[tail_ + direct + i], ring_.stride());
        return finish_and_unlock({{}, count});
    }

    void discard_and_unlock() noexcept {
        staged_ = 0;
        lock.unlock();
    }

    // These are the poller's. Each is false if its token is stale.

    [[gnu::always_inline]] bool take_direct(__u64 token, Completion& completion) noexcept {
        if (!direct_.take(token, completion)) [[unlikely]]
            return false;
        retire(SOFTHCA_TOKEN_POSITION(token));
        return true;
    }

    bool take(std::uint32_t position, Completion& completion) noexcept {
        softhca_send_entry& entry = ring_[position];
        if (!is_done_at(load_acquire(entry.slot), position))
            return false;
        completion = send_completion(entry.wr_id, completion_opcode(Opcode{entry.opcode}),
                                     entry.byte_len, qp_.number);
        completion.status = static_cast<Status>(entry.status);
        completion.vendor_error = entry.vendor_err;
        completion.timestamp = cq_->timestamps ? entry.timestamp : 0;
        store_relaxed(entry.slot, SOFTHCA_SLOT(position, 0, SOFTHCA_PHASE_FREE));
        retire(entry.sequence);
        return true;
    }

    /// For a completion that the kernel polled, whose id is a position in the private ring.
    void take_from_kernel(Completion& completion) noexcept {
        const softhca_send_entry& entry = ring_[static_cast<std::uint32_t>(completion.id)];
        completion.id = entry.wr_id;
        retire(entry.sequence);
    }

    bool has_direct_results() const noexcept {
        return direct_.lanes.are_possible();
    }

private:
#ifdef SOFTHCA_LIBIBVERBS
    /// One test chooses the back end, and checks the state and the opcode.
    [[gnu::always_inline]] bool takes_shortcut(const SendRequest& request) const noexcept {
        const bool is_inline = has(request.flags, SendFlags::inline_data);
        return is_in(request.destination.handle ? shortcut_.datagram_opcodes : shortcut_.opcodes,
                     request.opcode) &&
               (request.flags & ~known_send_flags) == SendFlags::none &&
               (is_inline
                    ? check_inline(request.opcode, total_length(request.sges)).cause == nullptr
                    : request.sges.size() <= 1 || request.sges.size() <= max_sge_);
    }

    [[gnu::always_inline]] PostResult post_by_shortcut(const SendRequest& request) noexcept {
        const AddressHandle* const handle = request.destination.handle;
        if (handle && !*handle) [[unlikely]]
            return no_destination;
        if (const int result = ibv::post(shortcut_, request, only_sge(request),
                                         handle ? handle->foreign_ : nullptr)) [[unlikely]]
            return refused_by_adapter(ibv::errno_of(result), 0);
        return {{}, 1};
    }
#endif

    /// Without mapped rings, requests are still staged in one.
    void make_private_ring(std::uint32_t depth) {
        const std::size_t payload = std::max<std::size_t>(max_sge_ * sizeof(Sge), max_inline_);
        softhca_ring_info info{};
        info.entries = std::bit_ceil(depth);
        info.stride = static_cast<__u32>(sizeof(softhca_send_entry) + (payload + 7) / 8 * 8);
        info.first_entry = sizeof(softhca_sq_header);
        private_ring_.reset(new std::byte[info.first_entry + info.entries * info.stride]());
        ring_ = {Mapping(private_ring_.get(), 0), info};
        // The kernel checks the real state.
        ring_.header().state = raw(QpState::rts);
    }

    softhca_send_entry& latest() const noexcept {
        return ring_[tail_ + staged_ - 1];
    }

    [[gnu::always_inline]] bool has_room(std::uint32_t sequence) const noexcept {
        return sequence - load_acquire(retired_) <= ring_.mask();
    }

    [[gnu::always_inline]] void retire(std::uint32_t sequence) noexcept {
        // Pairs with has_room(): the entry or the result has been read.
        store_release(retired_, sequence + 1);
    }

    [[gnu::cold]] PostResult refuse_opcode(Opcode opcode) const noexcept {
        if (!is_in(opcodes_of(qp_.type), opcode))
            return invalid("this type of QP cannot run the opcode");
        return {std::errc::operation_not_supported, 0, what_is_lacking(opcode)};
    }

    PostResult check_inline(Opcode opcode, std::uint64_t length) const noexcept {
        if (is_in(fetching_opcodes, opcode)) [[unlikely]]
            return invalid("a read or an atomic cannot be inline");
        if (length > max_inline_) [[unlikely]]
            return invalid("the inline data is longer than the QP's max_inline_data");
        return {};
    }

    [[gnu::always_inline]] PostResult check_data(Opcode opcode, std::span<const Sge> sges,
                                                 bool is_inline) const noexcept {
        if (is_inline)
            return check_inline(opcode, total_length(sges));
        if (sges.size() > max_sge_) [[unlikely]]
            return invalid("the request has more SGEs than the QP's max_send_sge");
        return {};
    }

    [[gnu::noinline]] PostResult post_and_unlock(const SendRequest& request) noexcept {
        PostResult result = post_in_general(request);
        result.posted = result ? 1 : 0;
        return finish_and_unlock(result);
    }

    [[gnu::noinline]] PostResult post_in_general(const SendRequest& request) noexcept {
        const Destination& to = request.destination;
        const bool unaddressed = lacks_destination(request);
        if (direct_.lanes.are_many() && !unaddressed && !is_inherited() &&
            (qp_.type == QpType::ud
                 ? try_datagram(request, to.handle->vector_, to.qp_number, to.qkey)
                 : try_xrc(request, request.srq_number)))
            return {};
        if (const PostResult refusal = check(request); !refusal) [[unlikely]]
            return refusal;
        if (unaddressed) [[unlikely]]
            return no_destination;
        if (!direct_.lanes.are_possible() || !run_on_lane(request)) {
            stage(request);
            pass_on_result(latest());
        }
        return {};
    }

    void pass_on_result(softhca_send_entry& entry) noexcept {
        if (unstored_) [[unlikely]] {
            entry.flags |= SOFTHCA_SEND_EXECUTED;
            entry.rc.remote.swap = *unstored_;
            unstored_.reset();
        }
    }

    /// Runs entries from the tail on lanes, and returns how many.
    std::uint32_t run_staged(std::uint32_t count) noexcept {
        SendRequest request;
        Sge bytes;
        for (std::uint32_t i = 0; i < count; ++i) {
            softhca_send_entry& entry = ring_[tail_ + i];
            decode(entry, request, bytes);
            if (!direct_.lanes.are_many() ? try_simple(request, only_sge(request))
                : qp_.type == QpType::ud
                    ? try_datagram(request, entry.ud.av, entry.ud.qp_num, entry.ud.qkey)
                    : try_xrc(request, entry.rc.srq_num))
                continue;
            if (!run_on_lane(request)) {
                pass_on_result(entry);
                return i;
            }
        }
        return count;
    }

    [[gnu::always_inline]] PostResult finish_and_unlock(PostResult result) noexcept {
        if (staged_ != 0)
            return hand_over_and_unlock(result);
        lock.unlock();
        return result;
    }

    /// Gives the staged entries, which `result` counts, to the engine.
    [[gnu::noinline]] PostResult hand_over_and_unlock(PostResult result) noexcept {
        const std::uint32_t count = std::exchange(staged_, 0);
        const std::uint32_t before = result.posted - count;
        Driver& driver = *direct_.lanes.context().driver;
        if (Adapter* const adapter = direct_.lanes.context().adapter) {
            // The provider has copied the entries, and it alone knows how full the queue is.
            const PostResult sent = adapter->post(shortcut_, qp_.type, ring_, tail_, count);
            lock.unlock();
            return sent ? result : sent;
        }
        if (!mapped_) {
            const PostResult sent = post_through_kernel(driver, qp_, ring_, tail_, count);
            advance(sent.posted);
            lock.unlock();
            return sent ? result : sent;
        }

        advance(count);
        lock.unlock();
        full_fence(); // [RUN]
        const softhca_sq_header& header = ring_.header();
        if (load_relaxed(header.running) != 0 && load_relaxed(header.state) != raw(QpState::error))
            return result;
        const int error = driver.control(SOFTHCA_IOCTL_DOORBELL, qp_.number);
        return error == 0 ? result : refused_by_module(error, before);
    }

    void advance(std::uint32_t count) noexcept {
        sequence_ += count;
        tail_ += count;
        store_release(ring_.header().tail, tail_);
    }

    /// For `softhca top`.
    void note_detour(softhca_refusal refusal) const noexcept {
        store_relaxed(ring_.header().detour, refusal);
    }

    [[gnu::noinline]] softhca_refusal enter_lane() noexcept {
        if (staged_ != 0)
            return SOFTHCA_REFUSAL_BUSY;
        if (load_relaxed(qp_state()) != raw(QpState::rts))
            return SOFTHCA_REFUSAL_NOT_READY;
        if (load_acquire(ring_.header().done) == tail_)
            catch_up_.engine_is_idle();
        else if (catch_up_.try_wait(ring_, tail_, ring_.header().counters.requests))
            direct_.lanes.current().wait = 0;
        else
            return SOFTHCA_REFUSAL_BUSY;
        return direct_.lanes.enter();
    }

    /// How many uses of its keys a request stands for. Those that could not enter the lane most
    /// likely had the same keys, and a long one gains more from a mapping.
    static std::uint32_t uses_of(Lane& lane, std::uint32_t length) noexcept {
        constexpr std::uint32_t long_message = 64 << 10;
        return (std::exchange(lane.uncounted, 0U) + 1) * std::min(1 + length / long_message, 4U);
    }

    /// For a request that was declined, and for those that ran since the last such.
    void pay_in(Allowance& allowance, std::uint32_t uses) noexcept {
        const std::uint64_t direct = ring_.header().counters.requests;
        allowance.count_hits(direct - std::exchange(paid_in_, direct));
        allowance.count_misses(uses);
    }

    /// For a request that has been checked and aimed. False if it is for the engine.
    [[gnu::noinline]] bool run_on_lane(const SendRequest& request) noexcept {
        Lanes& lanes = direct_.lanes;
        Lane& lane = lanes.current();
        const std::uint64_t total = total_length(request.sges);
        const auto length = static_cast<std::uint32_t>(total);
        softhca_refusal refusal = SOFTHCA_REFUSAL_ENGINE_ONLY;
        if (unstored_) {
            refusal = SOFTHCA_REFUSAL_INTERRUPTED;
        } else if (DirectRequest::can_run(request.opcode) && total <= SOFTHCA_MAX_MESSAGE) {
            refusal = lane.open && lanes.try_enter() ? SOFTHCA_REFUSAL_NONE : enter_lane();
            lane.uncounted += refusal != SOFTHCA_REFUSAL_NONE && lane.uncounted < UINT8_MAX;
        }

        Verdict verdict = Verdict::declined;
        if (refusal == SOFTHCA_REFUSAL_NONE) {
            const std::uint32_t uses = uses_of(lane, length);
            DirectRequest direct(lanes, request, length, uses);
            verdict = direct.run();
            if (verdict == Verdict::executed)
                unstored_ = direct.atomic_result();
            if (verdict == Verdict::done) {
                if (lane.tally)
                    DirectSender::tally(lane, length);
                complete_direct(request, length);
            } else {
                refusal = direct.refusal();
                pay_in(lanes.set().allowance(), uses);
            }
            lanes.leave();
        }
        lanes.set_clear(verdict == Verdict::done);
        note_detour(refusal);
        return verdict == Verdict::done;
    }

    /// An empty one unless the request has exactly one.
    [[gnu::always_inline]] static Sge only_sge(const SendRequest& request) noexcept {
        return request.sges.size() == 1 ? request.sges[0] : Sge{};
    }

    /// Whether check() would accept a request of that one piece, which may be inline if `longest`
    /// is max_inline_. The lane knows which opcodes and keys the QP may use.
    [[gnu::always_inline]] bool is_simple(SendFlags flags, std::uint64_t length,
                                          std::uint32_t longest) const noexcept {
        return (flags & ~known_send_flags) == SendFlags::none && length - 1 < SOFTHCA_MAX_MESSAGE &&
               has_room(sequence_) && (!has(flags, SendFlags::inline_data) || length <= longest);
    }

    static constexpr bool is_send(Opcode opcode) noexcept {
        return opcode == Opcode::send || opcode == Opcode::send_with_immediate;
    }

    /// Tries the shorter way of simple_request.hpp, on the current lane.
    [[gnu::always_inline]] bool try_simple(const SendRequest& request, Sge sge) noexcept {
        if (is_send(request.opcode))
            return try_simple_send<false>(request, sge);
        if (request.opcode > Opcode::fetch_add || request.opcode == Opcode::write_with_immediate ||
            !is_simple(request.flags, sge.length,
                       request.opcode == Opcode::write ? max_inline_ : 0) ||
            !direct_.lanes.try_enter()) [[unlikely]]
            return false;

        const SimpleRequest simple(direct_.lanes);
        const bool done = request.opcode == Opcode::write  ? simple.write(request, sge)
                          : request.opcode == Opcode::read ? simple.read(request, sge)
                                                           : simple.atomic(request, sge, unstored_);
        if (done) [[likely]]
            complete_direct(request, sge.length);
        let_go(direct_.lanes.set_header());
        return done;
    }

    template <bool Datagram>
    [[gnu::always_inline]] bool try_simple_send(const SendRequest& request, Sge sge) noexcept {
        // A header and a payload, both inline, are how middleware sends a short message.
        if (request.sges.size() > 1)
            return has(request.flags, SendFlags::inline_data) &&
                   send_simply<Datagram>(request, total_length(request.sges), request.sges);
        return send_simply<Datagram>(request, sge.length, sge);
    }

    template <bool Datagram, class Source>
    [[gnu::always_inline]] bool send_simply(const SendRequest& request, std::uint64_t total,
                                            Source source) noexcept {
        Lanes& lanes = direct_.lanes;
        if (!is_simple(request.flags, total, max_inline_) || !lanes.try_enter()) [[unlikely]]
            return false;
        const auto length = static_cast<std::uint32_t>(total);
        if (!SimpleRequest(lanes).send<Datagram>(
                {request.opcode, request.flags, request.immediate, length}, source)) [[unlikely]] {
            lanes.leave_undone();
            return false;
        }
        if constexpr (Datagram)
            DirectSender::tally(lanes.current(), length);
        complete_direct(request, length);
        lanes.leave();
        return true;
    }

    // These two also aim the request, for whatever runs it.

    [[gnu::noinline]] bool try_datagram(const SendRequest& request, const softhca_av& av,
                                        std::uint32_t number, std::uint32_t qkey) noexcept {
        direct_.lanes.aim(av, number, qkey);
        return is_send(request.opcode) && try_simple_send<true>(request, only_sge(request));
    }

    [[gnu::noinline]] bool try_xrc(const SendRequest& request, std::uint32_t srq_number) noexcept {
        direct_.lanes.aim({}, srq_number, 0);
        return try_simple(request, only_sge(request));
    }

    [[gnu::always_inline]] void complete_direct(const SendRequest& request,
                                                std::uint32_t length) noexcept {
        reached(Step::finished);
        direct_.count(ring_.header().counters, request.opcode, length);
        const std::uint32_t sequence = sequence_++;
        if (has(request.flags | always_, SendFlags::signaled))
            direct_.complete(request, length, sequence);
    }

    Shortcut shortcut_;
    bool mapped_ = false;
    SendFlags always_ = SendFlags::none;
    std::uint32_t opcodes_ = 0;
    std::uint32_t max_sge_ = 0;
    std::uint32_t max_inline_ = 0;
    std::uint32_t tail_ = 0;
    std::uint32_t staged_ = 0;
    /// The result of an atomic that has run on a lane, for the engine to store.
    std::optional<std::uint64_t> unstored_;
    /// Direct requests that an allowance has counted.
    std::uint64_t paid_in_ = 0;
    /// Of the next request, those that are staged aside. It starts near the wrap, as positions do.
    std::uint32_t sequence_ = -16U;
    /// Written by the poller: requests below it have left the queue.
    std::uint32_t retired_ = 0;
    QpIdentity qp_;
    CompletionTarget* cq_ = nullptr;
    SendRing ring_;
    DirectSender direct_;
    CatchUp catch_up_;
    std::unique_ptr<std::byte[]> private_ring_;
};

} // namespace softhca::detail
