// SPDX-License-Identifier: MIT
// A set of mappings of registered memory and of peers' rings, which all lanes of a context share.
#pragma once

#include <softhca/detail/allowance.hpp>
#include <softhca/detail/candidates.hpp>
#include <softhca/detail/context.hpp>
#include <softhca/detail/mapping_budget.hpp>

#include <bit>
#include <new>

namespace softhca::detail {

/// What a request wants a mapping for.
enum class Use : std::uint8_t { source, sink, write, read, atomic, receive, peer_rq, peer_cq };

struct UseTerms {
    softhca_window_kind kind;
    Access access;
    /// What the lane must allow, if anything.
    std::uint32_t lane_flag = 0;
};

inline constexpr std::array<UseTerms, 8> use_terms{{
    {SOFTHCA_WINDOW_LOCAL_KEY, Access::none},
    {SOFTHCA_WINDOW_LOCAL_KEY, Access::local_write},
    {SOFTHCA_WINDOW_REMOTE_KEY, Access::remote_write, SOFTHCA_LANE_WRITE},
    {SOFTHCA_WINDOW_REMOTE_KEY, Access::remote_read, SOFTHCA_LANE_READ},
    {SOFTHCA_WINDOW_REMOTE_KEY, Access::remote_atomic, SOFTHCA_LANE_ATOMIC},
    {SOFTHCA_WINDOW_RECV_KEY, Access::local_write},
    {SOFTHCA_WINDOW_PEER_RQ, Access::none},
    {SOFTHCA_WINDOW_PEER_CQ, Access::none},
}};

/// One request's search for its mappings.
struct Demand {
    std::uint32_t qp_number;
    std::uint32_t lane;
    /// How many uses of each key the request stands for.
    std::uint32_t uses;
    /// Why it cannot run. From then on its keys are counted, but to map them would be in vain.
    softhca_refusal refusal = SOFTHCA_REFUSAL_NONE;
    /// One of its keys has just earned a mapping, which is of no use without the others.
    bool has_mapped = false;

    /// Keeps the first reason. Always false.
    bool refuse(softhca_refusal reason) noexcept {
        if (refusal == SOFTHCA_REFUSAL_NONE)
            refusal = reason;
        return false;
    }
};

/// Whether an access of the holder's has met a revocation. The fault handler sets the flag on this
/// very thread, so only the compiler could misorder it.
[[gnu::always_inline]] inline bool has_faulted(const softhca_set_header& set) noexcept {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const bool faulted = has_bits(set.alarm, SOFTHCA_ALARM_FAULTED);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return faulted;
}

/// A full fence, for [HOLD].
[[gnu::always_inline]] inline bool try_hold(softhca_set_header& set, __u32 holder) noexcept {
    __u32 nobody = 0;
    return SOFTHCA_TRY_CMPXCHG(set.holder, &nobody, holder);
}

[[gnu::always_inline]] inline void let_go(softhca_set_header& set) noexcept {
    store_release(set.holder, 0);
}

/// Only its holder may use it. It allocates nothing: it lives at the start of an anonymous mapping,
/// and the pages of its tables are touched as they fill.
class alignas(cache_line) MappingSet {
public:
    /// Null if there is no room for one.
    static MappingSet* create(const Context& context) noexcept {
        if (!MappingBudget::instance().take(size_with_tables()))
            return nullptr;
        Mapping memory;
        Mapping header;
        softhca_new_set made{};
        if (memory.map(-1, 0, size_with_tables(), true) != 0 ||
            context.driver->new_set(made, header) != 0) {
            MappingBudget::instance().give(size_with_tables());
            return nullptr;
        }
        void* place = memory.get();
        return new (place) MappingSet(context, made.number, std::move(memory), std::move(header));
    }

    static void destroy(MappingSet* set) noexcept {
        const Mapping memory = std::move(set->memory_);
        for (std::uint32_t index = first_index; index < set->used_; ++index)
            set->remove(index);
        set->~MappingSet();
        MappingBudget::instance().give(size_with_tables());
    }

    softhca_set_header& header() const noexcept {
        return *reinterpret_cast<softhca_set_header*>(header_.get());
    }

    /// Where the range is mapped, if the name is the one that was found last for that use.
    /// Otherwise null. `length` is not 0.
    [[gnu::always_inline]] std::byte* find_recent(Use use, MappingName name, std::uint64_t address,
                                                  std::uint32_t length) const noexcept {
        const View& view = recent_[raw(use)];
        const std::uint64_t left = view.end - address;
        if (view.name != name || left > view.length || left < length) [[unlikely]]
            return nullptr;
        return never_null(address + view.shift);
    }

    /// The same for the start of a ring.
    [[gnu::always_inline]] std::byte* find_recent(Use use, MappingName name) const noexcept {
        const View& view = recent_[raw(use)];
        if (view.name != name) [[unlikely]]
            return nullptr;
        return never_null(view.shift);
    }

    /// Lets find_recent() find the name, if it is mapped or has now earned that. What was found
    /// before stays mapped, unless this is false.
    [[gnu::always_inline]] bool select(Use use, MappingName name, Demand& demand) noexcept {
        return recent_[raw(use)].name == name || make_recent(use, name, demand);
    }

    Allowance& allowance() noexcept { return allowance_; }

    /// Unmaps whatever has been revoked, and brings the rest back after a fault.
    [[gnu::cold]] void answer_alarm() noexcept {
        softhca_set_header& shared_part = header();
        const __u32 alarm = shared(shared_part.alarm).fetch_and(~__u32{SOFTHCA_ALARM_WINDOW});
        take_bits(std::span(shared_part.revoked).first((used_ + 31U) / 32),
                  [&](std::uint32_t index) { remove(index, "revoked"); });
        if ((alarm & ~__u32{SOFTHCA_ALARM_WINDOW}) != 0)
            context_.driver->control(SOFTHCA_IOCTL_RESUME_SET, number_);
    }

private:
    /// 0 ends a chain.
    static constexpr std::uint16_t first_index = 1;
    static constexpr int bucket_bits = std::countr_zero(unsigned{SOFTHCA_SET_MAPPINGS});
    /// Uses of a key that go to the engine before it is tried again.
    static constexpr std::uint8_t uses_after_refusal = 64;
    /// A replacement costs a few requests' time, so this keeps thrashing to a few per cent.
    static constexpr std::uint32_t misses_per_eviction = 128;
    static constexpr std::uint32_t longest_sweep = 64;

    struct View {
        /// No scope has the number that it starts with.
        MappingName name = ~MappingName{0};
        std::uint64_t end = 0; ///< The iova after its last byte.
        std::uint64_t length = 0;
        std::uint64_t shift = 0; ///< From an iova to its address here. A ring starts at 0.
    };

    struct Entry {
        View view;
        Mapping mapping;
        std::uint64_t size = 0; ///< As charged to the budget.
        Access access = Access::none;
        std::uint16_t next = 0;  ///< In its bucket, or in the free list.
        bool referenced = false; ///< Since the hand last passed.
    };

    struct Tables {
        Candidates candidates;
        std::array<std::uint16_t, 1 << bucket_bits> buckets;
        std::array<Entry, SOFTHCA_SET_MAPPINGS> entries;
    };

    /// Spares the caller a test.
    [[gnu::always_inline]] static std::byte* never_null(std::uint64_t address) noexcept {
        std::byte* pointer = to_pointer(address);
        if (!pointer)
            __builtin_unreachable();
        return pointer;
    }

    static constexpr std::size_t size_with_tables() noexcept {
        return sizeof(MappingSet) + sizeof(Tables);
    }

    MappingSet(const Context& context, std::uint32_t number, Mapping memory,
               Mapping header) noexcept
        : context_(context), allowance_(context.map_after), number_(number),
          memory_(std::move(memory)), header_(std::move(header)),
          tables_(*reinterpret_cast<Tables*>(memory_.get() + sizeof(MappingSet))) {}

    Entry& at(std::uint32_t index) const noexcept { return tables_.entries[index]; }

    std::uint16_t& bucket(MappingName name) const noexcept {
        return tables_.buckets[static_cast<std::uint32_t>(hash_of(name) >> (64 - bucket_bits))];
    }

    [[gnu::noinline]] bool make_recent(Use use, MappingName name, Demand& demand) noexcept {
        std::uint16_t index = bucket(name);
        while (index != 0 && at(index).view.name != name)
            index = at(index).next;
        if (index == 0 && (index = consider(use, name, demand)) == 0)
            return false;
        Entry& entry = at(index);
        if (!has(entry.access, use_terms[raw(use)].access))
            return demand.refuse(SOFTHCA_REFUSAL_ENGINE_ONLY);
        entry.referenced = true;
        recent_[raw(use)] = entry.view;
        return true;
    }

    /// Counts the use of a name that is not mapped, and maps it if its time has come. Gives its
    /// index, or 0.
    std::uint16_t consider(Use use, MappingName name, Demand& demand) noexcept {
        ++misses_;
        Candidates::Entry& candidate = tables_.candidates.find(name, context_.map_after);
        const bool ripe = demand.uses > candidate.wait ||
                          (demand.has_mapped && candidate.refusal == SOFTHCA_REFUSAL_COLD);
        candidate.wait = ripe ? 0 : static_cast<std::uint8_t>(candidate.wait - demand.uses);
        // A ring lasts as long as its connections, and so is worth the risk.
        const bool is_ring = use == Use::peer_rq || use == Use::peer_cq;
        if (ripe && demand.refusal == SOFTHCA_REFUSAL_NONE &&
            (is_ring || demand.has_mapped || allowance_.spend())) {
            if (const std::uint16_t index = attach(use, name, demand, candidate)) {
                demand.has_mapped = true;
                candidate = {};
                return index;
            }
        }
        demand.refuse(static_cast<softhca_refusal>(candidate.refusal));
        return 0;
    }

    /// After a failure, `candidate` says why and when to try again.
    [[gnu::cold]] std::uint16_t attach(Use use, MappingName name, const Demand& demand,
                                       Candidates::Entry& candidate) noexcept {
        softhca_attach granted{};
        granted.qp_num = demand.qp_number;
        granted.lane = demand.lane;
        granted.kind = use_terms[raw(use)].kind;
        granted.key = static_cast<std::uint32_t>(name);
        granted.index = free_ != 0 ? free_ : used_;
        granted.set = number_;

        MappingBudget& budget = MappingBudget::instance();
        const std::uint64_t room = granted.index < SOFTHCA_SET_MAPPINGS ? budget.room() : 0;
        Mapping mapping;
        int error = room != 0 ? context_.driver->attach(granted, room, mapping) : ENOSPC;
        if (error == 0 && !budget.take(granted.mmap_size))
            error = ENOSPC;
        if (error == 0)
            return insert(name, granted, std::move(mapping));

        debug(Log::window, "QP {}: no mapping for key {:#x} (errno {})", demand.qp_number,
              granted.key, error);
        // A child of fork() has inherited the descriptor of that index's last mapping.
        if (error == EBUSY)
            take_index();
        const bool made_room =
            error == ENOSPC && granted.mmap_size < MappingBudget::most_bytes() && evict();
        candidate.wait = made_room || error == ENOLINK ? 0 : uses_after_refusal;
        candidate.refusal = error == ENOKEY    ? SOFTHCA_REFUSAL_ENGINE_ONLY
                            : error == ENOLINK ? SOFTHCA_REFUSAL_INTERRUPTED
                                               : SOFTHCA_REFUSAL_BUDGET;
        return 0;
    }

    std::uint16_t take_index() noexcept {
        const std::uint16_t index = free_ != 0 ? std::exchange(free_, at(free_).next) : used_++;
        new (&at(index)) Entry;
        return index;
    }

    std::uint16_t insert(MappingName name, const softhca_attach& granted,
                         Mapping mapping) noexcept {
        const std::uint16_t index = take_index();
        Entry& entry = at(index);
        entry.view = {name, granted.iova + granted.length, granted.length,
                      address_of(mapping.get()) + granted.offset - granted.iova};
        entry.mapping = std::move(mapping);
        entry.size = granted.mmap_size;
        entry.access = static_cast<Access>(granted.access) &
                       (granted.writable ? Access::all : Access::remote_read);
        entry.next = std::exchange(bucket(name), index);
        debug(Log::window, "QP {}: key {:#x} is mapped, {} bytes", granted.qp_num, granted.key,
              granted.mmap_size);
        return index;
    }

    /// Does nothing unless the index has a mapping.
    void remove(std::uint32_t index, const char* why = "unmapped") noexcept {
        if (index < first_index || index >= used_ || !at(index).mapping)
            return;
        Entry& entry = at(index);
        debug(Log::window, "key {:#x} is {}", static_cast<std::uint32_t>(entry.view.name), why);
        std::uint16_t* link = &bucket(entry.view.name);
        while (*link != index)
            link = &at(*link).next;
        *link = entry.next;
        for (View& view : recent_) {
            if (view.name == entry.view.name)
                view = {};
        }
        entry.mapping = {};
        MappingBudget::instance().give(entry.size);
        entry.next = std::exchange(free_, static_cast<std::uint16_t>(index));
    }

    /// Removes a mapping that has not been used since the hand last passed it, if one comes soon.
    bool evict() noexcept {
        if (misses_ < misses_per_eviction)
            return false;
        misses_ = 0;
        // The running request may be using these. Forgotten, they are marked at their next use.
        const auto in_use = std::exchange(recent_, {});
        for (std::uint32_t steps = std::min<std::uint32_t>(used_ - first_index, longest_sweep);
             steps != 0; --steps) {
            hand_ = hand_ + 1 < used_ ? static_cast<std::uint16_t>(hand_ + 1) : first_index;
            Entry& entry = at(hand_);
            if (!entry.mapping || std::exchange(entry.referenced, false) ||
                std::ranges::count(in_use, entry.view.name, &View::name) != 0)
                continue;
            remove(hand_, "evicted");
            return true;
        }
        return false;
    }

    std::array<View, use_terms.size()> recent_{};
    const Context& context_;
    Allowance allowance_;
    std::uint32_t number_;
    std::uint32_t misses_ = 0;         ///< Since the last attempt to evict.
    std::uint16_t used_ = first_index; ///< Entries from here on have never been used.
    std::uint16_t free_ = 0;
    std::uint16_t hand_ = first_index;
    Mapping memory_;
    Mapping header_;
    Tables& tables_;
};

} // namespace softhca::detail
