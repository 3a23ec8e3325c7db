// SPDX-License-Identifier: MIT
// Between requests and the entries of a send ring, and what a QP accepts of them.
#pragma once

#include <softhca/detail/ring.hpp>

namespace softhca::detail {

inline constexpr SendFlags known_send_flags =
    SendFlags::fence | SendFlags::signaled | SendFlags::solicited | SendFlags::inline_data;

template <class... Opcodes>
constexpr std::uint32_t opcode_set(Opcodes... opcodes) noexcept {
    return ((1U << raw(opcodes)) | ...);
}

constexpr bool is_in(std::uint32_t set, Opcode opcode) noexcept {
    return raw(opcode) < 32 && (set >> raw(opcode) & 1) != 0;
}

inline constexpr std::uint32_t atomic_opcodes = opcode_set(Opcode::compare_swap, Opcode::fetch_add);
inline constexpr std::uint32_t immediate_opcodes =
    opcode_set(Opcode::send_with_immediate, Opcode::write_with_immediate);
/// Those whose data flows to the poster.
inline constexpr std::uint32_t fetching_opcodes = atomic_opcodes | opcode_set(Opcode::read);

constexpr std::uint32_t opcodes_of(QpType type) noexcept {
    constexpr std::uint32_t datagram = opcode_set(Opcode::send, Opcode::send_with_immediate);
    constexpr std::uint32_t connected =
        datagram | opcode_set(Opcode::write, Opcode::write_with_immediate, Opcode::local_invalidate,
                              Opcode::bind_window);
    switch (type) {
    case QpType::ud:
        return datagram;
    case QpType::uc:
        return connected;
    case QpType::rc:
    case QpType::xrc_send:
        return connected | fetching_opcodes |
               opcode_set(Opcode::send_with_invalidate, Opcode::flush, Opcode::atomic_write);
    default:
        return 0;
    }
}

constexpr Features features_for(QpType type) noexcept {
    switch (type) {
    case QpType::uc:
        return Features::uc;
    case QpType::ud:
        return Features::ud;
    case QpType::xrc_send:
    case QpType::xrc_receive:
        return Features::xrc;
    default:
        return Features::none;
    }
}

constexpr std::uint32_t opcodes_lacking(Features features) noexcept {
    return (has(features, Features::atomics) ? 0 : atomic_opcodes) |
           (has(features, Features::mw) ? 0 : opcode_set(Opcode::bind_window)) |
           (has(features, Features::flush) ? 0 : opcode_set(Opcode::flush)) |
           (has(features, Features::atomic_write) ? 0 : opcode_set(Opcode::atomic_write));
}

/// For an opcode that the type of QP has, and the context lacks.
constexpr const char* what_is_lacking(Opcode opcode) noexcept {
    if (is_in(immediate_opcodes, opcode))
        return "iWARP has no immediate data";
    if (is_in(atomic_opcodes, opcode))
        return "this context lacks the feature 'atomics'";
    return opcode == Opcode::bind_window ? "this context lacks the feature 'mw'"
           : opcode == Opcode::flush     ? "this context lacks the feature 'flush'"
                                         : "this context lacks the feature 'atomic_write'";
}

constexpr CompletionOpcode completion_opcode(Opcode opcode) noexcept {
    switch (opcode) {
    case Opcode::write:
    case Opcode::write_with_immediate:
        return CompletionOpcode::write;
    case Opcode::read:
        return CompletionOpcode::read;
    case Opcode::compare_swap:
        return CompletionOpcode::compare_swap;
    case Opcode::fetch_add:
        return CompletionOpcode::fetch_add;
    case Opcode::local_invalidate:
        return CompletionOpcode::local_invalidate;
    case Opcode::bind_window:
        return CompletionOpcode::bind_window;
    case Opcode::flush:
        return CompletionOpcode::flush;
    case Opcode::atomic_write:
        return CompletionOpcode::atomic_write;
    default:
        return CompletionOpcode::send;
    }
}

[[gnu::always_inline]] inline Completion send_completion(std::uint64_t id, CompletionOpcode opcode,
                                                         std::uint32_t length,
                                                         std::uint32_t qp_number) noexcept {
    return {id, 0, length, 0, 0, qp_number, 0, 0, 0, Status::success, opcode, CompletionFlags::none,
            0,  0};
}

inline void append_inline(softhca_send_entry& entry, const void* data, std::size_t size) noexcept {
    entry.flags |= SOFTHCA_SEND_INLINE;
    entry.num_sge = 0;
    if (size != 0)
        std::memcpy(inline_bytes_of(entry) + entry.inline_length, data, size);
    entry.inline_length += static_cast<__u32>(size);
}

inline void encode_data(softhca_send_entry& entry, std::span<const Sge> sges,
                        bool is_inline) noexcept {
    entry.inline_length = 0;
    if (is_inline) {
        append_inline(entry, nullptr, 0);
        for (const Sge& sge : sges)
            append_inline(entry, to_pointer(sge.address), sge.length);
    } else {
        entry.flags &= static_cast<__u8>(~SOFTHCA_SEND_INLINE);
        entry.num_sge = static_cast<__u8>(sges.size());
        Sge* next = sges_of(entry);
        for (const Sge& sge : sges)
            *next++ = sge;
    }
}

/// All but a datagram's destination.
inline void encode(softhca_send_entry& entry, const SendRequest& request, QpType type) noexcept {
    entry.opcode = static_cast<__u8>(request.opcode);
    entry.flags = static_cast<__u8>(request.flags);
    entry.wr_id = request.id;
    entry.imm = request.immediate;
    if (request.opcode == Opcode::bind_window) {
        const WindowBinding& to = request.binding;
        entry.bind = {to.address, to.length, to.rkey, to.lkey, raw(to.access), 0};
    } else if (type != QpType::ud) {
        entry.rc = {
            {request.remote.address, request.remote.rkey, 0, request.compare_add, request.swap},
            request.srq_number};
    }
    encode_data(entry, request.sges, has(request.flags, SendFlags::inline_data));
}

/// All but a binding and a destination. `bytes` describes any inline data.
inline void decode(softhca_send_entry& entry, SendRequest& request, Sge& bytes) noexcept {
    request.id = entry.wr_id;
    request.opcode = static_cast<Opcode>(entry.opcode);
    request.flags = static_cast<SendFlags>(entry.flags);
    request.immediate = entry.imm;
    request.remote = {entry.rc.remote.addr, entry.rc.remote.rkey};
    request.compare_add = entry.rc.remote.compare_add;
    request.swap = entry.rc.remote.swap;
    request.sges = {sges_of(entry), entry.num_sge};
    if (has(request.flags, SendFlags::inline_data)) {
        bytes = {address_of(inline_bytes_of(entry)), entry.inline_length, 0};
        request.sges = {&bytes, 1};
    }
}

} // namespace softhca::detail
