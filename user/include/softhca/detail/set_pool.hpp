// SPDX-License-Identifier: MIT
// The sets of mappings that a context has in one process.
#pragma once

#include <softhca/detail/mapping_set.hpp>

#include <thread>

namespace softhca::detail {

/// It gains a set only when a thread finds all the others held, so there are never more sets than
/// threads that post at once. Nobody waits for a set. The QPs of the context keep the pool alive.
class SetPool {
public:
    explicit SetPool(const Context& context) noexcept : context_(context) {}
    SetPool(const SetPool&) = delete;
    SetPool& operator=(const SetPool&) = delete;

    ~SetPool() {
        for_each([](MappingSet& set) { MappingSet::destroy(&set); });
    }

    static std::shared_ptr<SetPool> of(const Context& context) {
        const std::lock_guard guard(context.sets_lock);
        std::shared_ptr<SetPool> pool = context.sets.lock();
        if (!pool || !pool->birthplace_.is_here())
            context.sets = pool = std::make_shared<SetPool>(context);
        return pool;
    }

    /// Takes a set for a request of that QP; or null.
    MappingSet* hold(std::uint32_t qp_number) noexcept {
        // Each thread comes back to the set that it found free, so threads stop colliding.
        static thread_local std::size_t favourite = 0;
        MappingSet* set = sets_[favourite].load(std::memory_order_acquire);
        if (set && try_hold(set->header(), qp_number))
            return set;

        MappingSet* fresh = nullptr;
        for (std::size_t index = 0; index < sets_.size(); ++index) {
            set = sets_[index].load(std::memory_order_acquire);
            if (!set && !fresh) {
                fresh = MappingSet::create(context_);
                if (!fresh)
                    return nullptr;
                try_hold(fresh->header(), qp_number);
            }
            if (fresh ? !set && sets_[index].compare_exchange_strong(set, fresh)
                      : try_hold(set->header(), qp_number)) {
                favourite = index;
                return fresh ? fresh : set;
            }
        }
        if (fresh)
            MappingSet::destroy(fresh);
        return nullptr;
    }

    /// Unmaps what has been revoked in the sets that nobody is using.
    void tidy() noexcept {
        for_each([](MappingSet& set) {
            if (load_relaxed(set.header().alarm) == 0 || !try_hold(set.header(), no_qp))
                return;
            set.answer_alarm();
            let_go(set.header());
        });
    }

    /// Returns once the request that the QP may be running on a set has ended.
    void await_request(std::uint32_t qp_number) const noexcept {
        const NoCancellation guard;
        for_each([&](const MappingSet& set) {
            while (load_ordered(set.header().holder) == qp_number)
                std::this_thread::sleep_for(std::chrono::microseconds(20));
        });
    }

private:
    /// As a holder: no QP has this number.
    static constexpr __u32 no_qp = UINT32_MAX;

    /// A child of fork() has none of the sets' headers.
    template <class Action>
    void for_each(Action action) const noexcept {
        for (const auto& slot : sets_) {
            MappingSet* set = slot.load();
            if (!set || !birthplace_.is_here())
                break;
            action(*set);
        }
    }

    const Context& context_;
    Birthplace birthplace_;
    /// Filled from the start, and never emptied.
    std::array<std::atomic<MappingSet*>, 64> sets_{};
};

} // namespace softhca::detail
