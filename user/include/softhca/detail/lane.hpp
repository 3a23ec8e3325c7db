// SPDX-License-Identifier: MIT
// Getting a lane, entering it for one request, and giving it up. What runs on it is in
// direct_path.hpp.
#pragma once

#include <softhca/detail/set_pool.hpp>
#include <softhca/detail/token_ring.hpp>

namespace softhca::detail {

constexpr const char* refusal_text(std::uint32_t refusal) noexcept {
    switch (refusal) {
#define SOFTHCA_REFUSAL_CASE(id, value, text)                                                      \
    case value:                                                                                    \
        return text;
        SOFTHCA_REFUSAL_LIST(SOFTHCA_REFUSAL_CASE)
#undef SOFTHCA_REFUSAL_CASE
    default:
        return "the module gave a reason that this version of softhca does not know";
    }
}

/// All of it is guarded by the send queue's lock, but for interrupt().
class Lane {
public:
    explicit Lane(const Context& context) noexcept : context_(context) {}
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;

    /// The kernel has destroyed the QP, and may have revoked mappings with it.
    ~Lane() {
        if (pool_)
            pool_->tidy();
    }

    /// These are valid while the lane is open.
    softhca_grant grant{};
    /// Where the tail of the peer's CQ is expected.
    alignas(8) __u64 peer_cq_cursor = 0;
    int mtu_shift = 0;
    bool has_lkeys = true;

    void bind(softhca_sq_header& header, std::uint32_t qp_number, QpType type) {
        header_ = &header;
        qp_number_ = qp_number;
        if (type != QpType::rc)
            refuse(SOFTHCA_REFUSAL_NOT_RC);
        else if (!has(context_.features, Features::direct))
            refuse(SOFTHCA_REFUSAL_OPTED_OUT);
        else if (context_.abi_minor < SOFTHCA_LANE_MINOR)
            refuse(SOFTHCA_REFUSAL_OLD_ABI);
        else
            pool_ = SetPool::of(context_);
    }

    const Context& context() const noexcept { return context_; }
    softhca_sq_header& header() const noexcept { return *header_; }
    std::uint32_t qp_number() const noexcept { return qp_number_; }
    bool is_possible() const noexcept { return pool_ != nullptr; }
    /// Null while it is open.
    const char* refusal() const noexcept { return refusal_; }

    /// These three are for a request that has entered.
    MappingSet& set() const noexcept { return *set_; }
    softhca_set_header& set_header() const noexcept { return *set_header_; }
    [[gnu::always_inline]] MappingName name(Use use, std::uint32_t key = 0) const noexcept {
        return scopes_[raw(use)] | key;
    }

    /// Says whether the engine is known to have nothing outstanding.
    void set_clear(bool clear) noexcept {
        clear_in_ = clear && open_ ? process_generation.load(std::memory_order_relaxed) : 0;
    }

    /// Takes the set that the request before used, if that one ran here and nothing has happened
    /// since. Any change to the QP's state raises the alarm first.
    [[gnu::always_inline]] bool try_enter() noexcept {
        if (clear_in_ != process_generation.load(std::memory_order_relaxed) ||
            !try_hold(*set_header_, qp_number_)) [[unlikely]]
            return false;
        if ((load_ordered(header_->alarm) | load_relaxed(set_header_->alarm)) == 0) [[likely]]
            return true;
        let_go(*set_header_);
        return false;
    }

    /// Takes any set, for an idle QP that is ready to send. Otherwise it says why not.
    [[gnu::noinline]] softhca_refusal enter(const CompletionTarget& cq) noexcept {
        answer_alarm();
        if (wait_ != 0) {
            --wait_;
            return waiting_for_;
        }
        if (!open_ && !ask(cq))
            return waiting_for_;

        if (!set_ || !try_hold(*set_header_, qp_number_)) {
            MappingSet* other = pool_->hold(qp_number_);
            if (!other)
                return wait(longest_wait, SOFTHCA_REFUSAL_BUDGET);
            set_ = other;
            set_header_ = &other->header();
        }
        if (load_relaxed(set_header_->alarm) != 0)
            set_->answer_alarm();
        if (load_ordered(header_->alarm) == 0)
            return SOFTHCA_REFUSAL_NONE;
        let_go(*set_header_);
        return SOFTHCA_REFUSAL_INTERRUPTED;
    }

    /// Ends a request that entered, whatever became of it.
    [[gnu::always_inline]] void leave() noexcept {
        let_go(*set_header_);
        if (load_relaxed(header_->claim) != 0) [[unlikely]]
            abandon();
    }

    /// The same after a failure. Inlined, it is merged with the common case, which GCC then takes
    /// for cold code.
    [[gnu::noinline]] void leave_undone() noexcept { leave(); }

    /// An ioctl whose argument is this QP.
    [[gnu::noinline]] int call(unsigned long request) const noexcept {
        return context_.driver->control(request, qp_number_);
    }

    void answer_alarm() noexcept {
        if (open_ && load_relaxed(header_->alarm) != 0)
            release("the lane was revoked");
    }

    /// Lets the next request ask for a lane.
    void end_wait() noexcept { wait_ = 0; }

    /// For a new connection, which must be used a few times before a lane could pay.
    void restart() noexcept {
        release("the QP was reset");
        backoff_ = 0;
        wait(std::min<std::uint32_t>(first_wait, context_.map_after), SOFTHCA_REFUSAL_COLD);
    }

    /// For any thread that has set the send CQ's `resizing`. When this returns, no request of this
    /// QP touches that CQ's ring until the flag is cleared.
    void interrupt() const noexcept {
        shared(header_->alarm).fetch_or(SOFTHCA_ALARM_LANE);
        pool_->await_request(qp_number_);
    }

private:
    static constexpr std::uint32_t first_wait = 8;
    static constexpr std::uint32_t longest_wait = 64;

    softhca_refusal wait(std::uint32_t requests, softhca_refusal reason) noexcept {
        wait_ = requests;
        return waiting_for_ = reason;
    }

    void refuse(const char* reason) noexcept {
        if (std::exchange(refusal_, reason) != reason)
            debug(Log::lane, "{}: QP {} has no lane: {}", context_.name, qp_number_, reason);
    }

    void refuse(softhca_refusal reason) noexcept { refuse(refusal_text(reason)); }

    [[gnu::cold]] bool ask(const CompletionTarget& cq) noexcept {
        grant = {};
        grant.qp_num = qp_number_;
        const bool answered =
            context_.driver->control(SOFTHCA_IOCTL_GRANT, address_of(&grant)) == 0;
        if (!answered || grant.refusal != SOFTHCA_REFUSAL_NONE) {
            refuse(answered ? refusal_text(grant.refusal)
                            : "the module did not answer the request for a lane");
            backoff_ = std::min(backoff_, grant.refusal == SOFTHCA_REFUSAL_BUSY ? 4 : longest_wait);
            // The kernel knows the reason.
            wait(std::exchange(backoff_, 2 * backoff_ + 1), SOFTHCA_REFUSAL_NOT_ASKED);
            return false;
        }

        open_ = true;
        // The grant has cleared the alarm, perhaps the one that interrupt() raised.
        full_fence();
        if (cq.resizing) {
            release("the send CQ is being resized");
            wait(first_wait, SOFTHCA_REFUSAL_INTERRUPTED);
            return false;
        }
        adopt_grant();
        return true;
    }

    void adopt_grant() noexcept {
        for (std::size_t use = 0; use < use_terms.size(); ++use) {
            const UseTerms& terms = use_terms[use];
            const bool allowed = (grant.flags & terms.lane_flag) == terms.lane_flag;
            scopes_[use] = allowed ? MappingName{grant.scopes[terms.kind]} << 32 : 0;
        }
        if (!has_lkeys)
            scopes_[raw(Use::source)] = 0;
        peer_cq_cursor = 0;
        mtu_shift = std::countr_zero(grant.mtu);
        grant.peer_max_sge = std::min<__u32>(grant.peer_max_sge, SOFTHCA_MAX_SGE);
        backoff_ = 0;
        refusal_ = nullptr;
        debug(Log::lane, "{}: QP {} has a lane to QP {}", context_.name, qp_number_,
              grant.peer_qp_num);
    }

    /// When this returns the kernel has settled the claim word, so the engine may take over.
    [[gnu::cold]] void release(const char* reason) noexcept {
        if (!std::exchange(open_, false))
            return;
        set_clear(false);
        call(SOFTHCA_IOCTL_RELEASE);
        pool_->tidy();
        refuse(reason);
    }

    /// The request must not try again on a new lane: the receive that it claimed is the engine's.
    [[gnu::cold]] void abandon() noexcept {
        release("a request was interrupted");
        wait(1, SOFTHCA_REFUSAL_INTERRUPTED);
    }

    /// The process in which try_enter() may succeed, or 0.
    unsigned clear_in_ = 0;
    std::uint32_t qp_number_ = 0;
    MappingSet* set_ = nullptr;
    softhca_set_header* set_header_ = nullptr;
    /// The upper half of each use's names. It is 0, which names nothing, for what is not allowed.
    std::array<MappingName, use_terms.size()> scopes_{};
    softhca_sq_header* header_ = nullptr;
    const Context& context_;
    std::shared_ptr<SetPool> pool_;
    const char* refusal_ = refusal_text(SOFTHCA_REFUSAL_NOT_ASKED);
    std::uint32_t wait_ = 0; ///< Requests that go to the engine before the next attempt.
    softhca_refusal waiting_for_ = SOFTHCA_REFUSAL_COLD;
    std::uint32_t backoff_ = 0; ///< The wait after the next refusal.
    bool open_ = false;
};

} // namespace softhca::detail
