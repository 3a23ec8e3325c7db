// SPDX-License-Identifier: MIT
// The lanes of a QP that has many destinations.
#pragma once

#include <softhca/detail/lane.hpp>

#include <memory>

namespace softhca::detail {

/// A hash table with chains. A post may not allocate, so it grows into anonymous mappings.
///
/// When it is full, each new destination looks at one old one, and takes its place if that has not
/// been used since the look before. So a QP that cycles through too many keeps those that it has.
class LaneTable {
public:
    LaneTable() = default;
    LaneTable(const LaneTable&) = delete;
    LaneTable& operator=(const LaneTable&) = delete;

    /// Null if there is none.
    Lane* find(const LaneAddress& address) noexcept {
        for (Link link = bucket(address); link != 0; link = slots_[link - 1].next) {
            if (Lane& lane = slots_[link - 1].lane; lane.address == address)
                return &lane;
        }
        return nullptr;
    }

    /// Likewise.
    Lane* at(std::uint32_t index) const noexcept {
        return index < used_ ? &slots_[index].lane : nullptr;
    }

    /// For an address that has none. Null if there is no room. A lane that must go is first given
    /// to `close`, and the others may move.
    template <class Close>
    Lane* add(const LaneAddress& address, Close close) noexcept {
        const bool has_room = used_ < slots_.size() || grow();
        const std::uint32_t index = has_room ? used_++ : hand_++ % used_;
        Lane& lane = slots_[index].lane;
        if (!has_room) {
            if (std::exchange(lane.referenced, false))
                return nullptr;
            close(lane);
            unlink(index);
        }
        lane = {};
        lane.address = address;
        lane.index = index;
        link(index);
        return &lane;
    }

    /// For lanes that are all closed.
    void clear() noexcept {
        first_ = {};
        slots_ = first_;
        memory_ = {};
        used_ = 0;
    }

private:
    /// An index plus one. 0 ends a chain.
    using Link = std::uint16_t;

    struct Slot {
        Lane lane;
        Link next = 0;
        Link bucket = 0; ///< The first of the lanes whose hash is this slot's index.
    };

    Link& bucket(const LaneAddress& address) const noexcept {
        const softhca_av& av = address.av;
        const auto hash = hash_of(MappingName{av.flow_label} << 40 ^ MappingName{av.dlid} << 24 ^
                                  address.qp_number) >>
                          48;
        return slots_[static_cast<std::size_t>(hash) & (slots_.size() - 1)].bucket;
    }

    void link(std::uint32_t index) noexcept {
        Slot& slot = slots_[index];
        slot.next = std::exchange(bucket(slot.lane.address), static_cast<Link>(index + 1));
    }

    void unlink(std::uint32_t index) noexcept {
        Link* link = &bucket(slots_[index].lane.address);
        while (*link != index + 1)
            link = &slots_[*link - 1].next;
        *link = slots_[index].next;
    }

    bool grow() noexcept {
        const std::size_t size = 4 * slots_.size();
        Mapping memory;
        if (size > SOFTHCA_QP_LANES || memory.map(-1, 0, size * sizeof(Slot), true) != 0)
            return false;
        const std::span<const Slot> old =
            std::exchange(slots_, {reinterpret_cast<Slot*>(memory.get()), size});
        std::uninitialized_value_construct(slots_.begin(), slots_.end());
        for (std::uint32_t index = 0; index < used_; ++index) {
            slots_[index].lane = old[index].lane;
            link(index);
        }
        memory_ = std::move(memory);
        return true;
    }

    std::array<Slot, 2> first_{};
    std::span<Slot> slots_{first_};
    Mapping memory_;
    std::uint32_t used_ = 0;
    std::uint32_t hand_ = 0;
};

} // namespace softhca::detail
