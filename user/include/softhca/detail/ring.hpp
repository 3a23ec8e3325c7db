// SPDX-License-Identifier: MIT
// The memory of a ring. The protocols are in the uapi's rings.h.
#pragma once

#include <softhca/access.h>
#include <softhca/detail/driver.hpp>
#include <softhca/work.hpp>

namespace softhca::detail {

constexpr PostResult invalid(const char* cause) noexcept {
    return {std::errc::invalid_argument, 0, cause};
}

constexpr PostResult refused_by_module(int error, std::uint32_t posted) noexcept {
    const char* cause = "the module refused the request";
    if (error == EIO || error == ENODEV || error == EBADF)
        cause = "the HCA has been removed, or the device closed";
    else if (error == ENOMEM)
        cause = "the queue is full";
    else if (error == EINVAL)
        cause = "the request is invalid, or the QP's state does not allow it";
    return {static_cast<std::errc>(error), posted, cause};
}

inline constexpr PostResult inherited_queue{std::errc::operation_not_permitted, 0,
                                            "a child of fork() cannot use its parent's queue"};

[[gnu::always_inline]] inline softhca_ring_view view_of(std::byte* start,
                                                        const softhca_ring_info& info) noexcept {
    return {start, start + info.first_entry, info.entries - 1, info.stride};
}

template <class Header, class Entry>
class Ring {
public:
    Ring() = default;
    Ring(Mapping mapping, const softhca_ring_info& info) noexcept
        : view_(view_of(mapping.get(), info)), mapping_(std::move(mapping)) {}

    /// Returns an errno.
    int map(Driver& driver, const softhca_ring_info& info) noexcept {
        Mapping mapping;
        const int error = driver.map(info.mmap_offset, info.mmap_size, true, mapping);
        if (error == 0)
            *this = Ring(std::move(mapping), info);
        return error;
    }

    /// Field by field, or GCC would copy it through the stack.
    [[gnu::always_inline]] softhca_ring_view view() const noexcept {
        return {view_.header, view_.entries, view_.mask, view_.stride};
    }

    Header& header() const noexcept { return *static_cast<Header*>(view_.header); }
    std::uint32_t mask() const noexcept { return view_.mask; }
    std::uint32_t size() const noexcept { return view_.mask + 1; }
    std::uint32_t stride() const noexcept { return view_.stride; }
    void blank() const noexcept { mapping_.blank(); }
    bool is_inherited() const noexcept { return mapping_.is_inherited(); }

    [[gnu::always_inline]] Entry& operator[](std::uint32_t position) const noexcept {
        return *reinterpret_cast<Entry*>(static_cast<std::byte*>(view_.entries) +
                                         (position & view_.mask) * view_.stride);
    }

private:
    softhca_ring_view view_{};
    Mapping mapping_;
};

using SendRing = Ring<softhca_sq_header, softhca_send_entry>;
using ReceiveRing = Ring<softhca_rq_header, softhca_recv_entry>;

/// The SGEs that follow a send or receive entry.
template <class Entry>
Sge* sges_of(Entry& entry) noexcept {
    static_assert(sizeof(Sge) == sizeof(softhca_sge));
    return reinterpret_cast<Sge*>(&entry + 1);
}

inline std::byte* inline_bytes_of(softhca_send_entry& entry) noexcept {
    return reinterpret_cast<std::byte*>(&entry + 1);
}

inline std::uint64_t total_length(std::span<const Sge> sges) noexcept {
    std::uint64_t length = 0;
    for (const Sge& sge : sges)
        length += sge.length;
    return length;
}

constexpr bool is_done_at(__u64 slot, std::uint32_t position) noexcept {
    return SOFTHCA_SLOT_POSITION(slot) == position &&
           SOFTHCA_SLOT_PHASE(slot) == SOFTHCA_PHASE_DONE;
}

} // namespace softhca::detail
