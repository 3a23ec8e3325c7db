// SPDX-License-Identifier: MIT
// Getting a QP's lanes, entering one for a request, and giving them up. What runs on a lane is in
// direct_path.hpp and simple_request.hpp.
#pragma once

#include <softhca/detail/kernel_mode.hpp>
#include <softhca/detail/lane_table.hpp>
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
class Lanes {
public:
    explicit Lanes(const Context& context) noexcept : context_(context) {}
    Lanes(const Lanes&) = delete;
    Lanes& operator=(const Lanes&) = delete;

    /// The kernel has destroyed the QP, and may have revoked mappings with it.
    ~Lanes() {
        if (pool_)
            pool_->tidy();
    }

    /// `cq` is null for a QP that cannot send.
    void bind(softhca_sq_header& header, const QpIdentity& qp, const CompletionTarget* cq,
              bool has_lkeys) {
        header_ = &header;
        qp_number_ = qp.number;
        cq_ = cq;
        has_lkeys_ = has_lkeys;
        if (!cq)
            refuse(SOFTHCA_REFUSAL_NOT_RC);
        else if (!has(context_.features, Features::direct))
            refuse(SOFTHCA_REFUSAL_OPTED_OUT);
        else if (context_.abi_minor < SOFTHCA_LANE_MINOR)
            refuse(SOFTHCA_REFUSAL_OLD_ABI);
        else
            pool_ = SetPool::of(context_);
        if (pool_ && (qp.type == QpType::ud || qp.type == QpType::xrc_send))
            table_ = std::make_unique<LaneTable>();
    }

    const Context& context() const noexcept { return context_; }
    softhca_sq_header& header() const noexcept { return *header_; }
    std::uint32_t qp_number() const noexcept { return qp_number_; }
    bool are_possible() const noexcept { return pool_ != nullptr; }
    /// Whether each request must be aimed.
    bool are_many() const noexcept { return table_ != nullptr; }
    /// Null while one is open.
    const char* refusal() const noexcept { return open_ != 0 ? nullptr : refusal_; }

    /// That of the next request. It need not be open.
    Lane& current() const noexcept { return *current_; }
    /// These two are for a request that has entered.
    MappingSet& set() const noexcept { return *set_; }
    softhca_set_header& set_header() const noexcept { return *set_header_; }

    /// Makes the lane of that destination the current one.
    [[gnu::always_inline]] void aim(const softhca_av& av, std::uint32_t number,
                                    std::uint32_t qkey) noexcept {
        if (current_ == &only_ || !current_->address.is(av, number, qkey))
            turn_to({av, number, qkey});
    }

    /// Says whether a request has just run on a lane, so that the engine has nothing outstanding.
    void set_clear(bool clear) noexcept {
        clear_in_ = clear && open_ != 0 ? process_generation.load(std::memory_order_relaxed) : 0;
    }

    /// Takes the set that the request before used, if that one ran on a lane and nothing has
    /// happened since. Any change to the QP's state raises the alarm first.
    [[gnu::always_inline]] bool try_enter() noexcept {
        if (clear_in_ != process_generation.load(std::memory_order_relaxed)) [[unlikely]]
            return false;
        softhca_set_header& set = *set_header_;
        if (!try_hold(set, qp_number_)) [[unlikely]]
            return false;
        if ((load_ordered(header_->alarm) | load_relaxed(set.alarm)) == 0) [[likely]]
            return true;
        let_go(set);
        return false;
    }

    /// Takes any set, for an idle QP that is ready to send. Otherwise it says why not.
    [[gnu::noinline]] softhca_refusal enter() noexcept {
        Lane& lane = *current_;
        if (!answer_alarm())
            return SOFTHCA_REFUSAL_INTERRUPTED;
        if (table_ && &lane == &only_)
            return SOFTHCA_REFUSAL_BUDGET;
        if (lane.wait != 0) {
            --lane.wait;
            return lane.waiting_for;
        }
        if (!lane.open && !ask(lane))
            return lane.waiting_for;

        if (!set_ || !try_hold(*set_header_, qp_number_)) {
            MappingSet* other = pool_->hold(qp_number_);
            if (!other)
                return lane.put_off(longest_wait, SOFTHCA_REFUSAL_BUDGET);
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

    /// Closes the lanes that have been revoked. False while the send CQ is being resized.
    bool answer_alarm() noexcept {
        if (!pool_ || load_relaxed(header_->alarm) == 0)
            return true;
        set_clear(false);
        shared(header_->alarm).exchange(0);
        take_bits(std::span(header_->revoked).first(table_ ? std::size(header_->revoked) : 1),
                  [&](std::uint32_t index) {
                      if (Lane* lane = table_ ? table_->at(index) : &only_)
                          close(*lane, "the lane was revoked");
                  });
        // The alarm may have been that of interrupt().
        if (!cq_->resizing)
            return true;
        shared(header_->alarm).fetch_or(SOFTHCA_ALARM_LANE);
        return false;
    }

    /// For a new connection, which must be used a few times before a lane could pay.
    void restart() noexcept {
        answer_alarm();
        make_cold(only_);
        current_ = &only_;
        if (table_)
            table_->clear();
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

    void make_cold(Lane& lane) const noexcept {
        lane.backoff = 0;
        lane.uncounted = 0;
        lane.put_off(std::min<std::uint32_t>(first_wait, context_.map_after), SOFTHCA_REFUSAL_COLD);
    }

    [[gnu::noinline]] void turn_to(const LaneAddress& address) noexcept {
        // It has been in use until now.
        current_->referenced = true;
        current_ = table_->find(address);
        if (current_)
            return;
        current_ = table_->add(address, [&](Lane& old) { close(old, "the lane was not used"); });
        if (current_)
            make_cold(*current_);
        else
            current_ = &only_;
    }

    void refuse(const char* reason) noexcept {
        if (std::exchange(refusal_, reason) != reason)
            debug(Log::lane, "{}: QP {} has no lane: {}", context_.name, qp_number_, reason);
    }

    void refuse(softhca_refusal reason) noexcept { refuse(refusal_text(reason)); }

    [[gnu::cold]] bool ask(Lane& lane) noexcept {
        softhca_grant grant{};
        grant.qp_num = qp_number_;
        grant.lane = lane.index;
        grant.srq_num = lane.address.qp_number;
        grant.ud = {lane.address.av, lane.address.qp_number, lane.address.qkey, 0, {}};
        const bool answered =
            context_.driver->control(SOFTHCA_IOCTL_GRANT, address_of(&grant)) == 0;
        if (!answered || grant.refusal != SOFTHCA_REFUSAL_NONE) {
            refuse(answered ? refusal_text(grant.refusal)
                            : "the module did not answer the request for a lane");
            const std::uint32_t wait =
                std::min(lane.backoff, grant.refusal == SOFTHCA_REFUSAL_BUSY ? 4 : longest_wait);
            lane.backoff = 2 * wait + 1;
            // The kernel knows the reason.
            lane.put_off(wait, SOFTHCA_REFUSAL_NOT_ASKED);
            return false;
        }
        return open(lane, grant);
    }

    bool open(Lane& lane, const softhca_grant& grant) noexcept {
        lane.open = true;
        ++open_;
        if (grant.tallies.entries != 0) {
            if (tallies_.stride() == 0 && tallies_.map(*context_.driver, grant.tallies) != 0) {
                close(lane, refusal_text(SOFTHCA_REFUSAL_BUDGET));
                lane.put_off(longest_wait, SOFTHCA_REFUSAL_BUDGET);
                return false;
            }
            lane.tally = &tallies_[lane.index];
        }
        static_cast<LaneTerms&>(lane) = {grant, has_lkeys_};
        lane.backoff = 0;
        refusal_ = nullptr;
        debug(Log::lane, "{}: QP {} has a lane to QP {}", context_.name, qp_number_,
              grant.peer_qp_num);
        return true;
    }

    /// When this returns the kernel has settled the claim word, so the engine may take over.
    [[gnu::cold]] void close(Lane& lane, const char* reason) noexcept {
        if (!std::exchange(lane.open, false))
            return;
        --open_;
        static_cast<LaneTerms&>(lane) = {};
        set_clear(false);
        softhca_release request{qp_number_, lane.index};
        context_.driver->control(SOFTHCA_IOCTL_RELEASE_LANE, address_of(&request));
        pool_->tidy();
        refuse(reason);
    }

    /// The request must not try again on a new lane: the receive that it claimed is the engine's.
    [[gnu::cold]] void abandon() noexcept {
        close(*current_, "a request was interrupted");
        store_relaxed(header_->claim, 0);
        current_->put_off(1, SOFTHCA_REFUSAL_INTERRUPTED);
    }

    /// The process in which try_enter() may succeed, or 0.
    unsigned clear_in_ = 0;
    std::uint32_t qp_number_ = 0;
    MappingSet* set_ = nullptr;
    softhca_set_header* set_header_ = nullptr;
    softhca_sq_header* header_ = nullptr;
    Lane* current_ = &only_;
    std::unique_ptr<LaneTable> table_;
    /// Beside a table, it stands for the destinations that found no room there.
    Lane only_;
    const Context& context_;
    const CompletionTarget* cq_ = nullptr;
    std::shared_ptr<SetPool> pool_;
    Ring<void*, softhca_lane_tally> tallies_;
    const char* refusal_ = refusal_text(SOFTHCA_REFUSAL_NOT_ASKED);
    std::uint32_t open_ = 0; ///< How many are.
    bool has_lkeys_ = true;
};

} // namespace softhca::detail
