// SPDX-License-Identifier: MIT
// Work requests, completions, and the results of posting and polling. All are plain values.
#pragma once

#include <softhca/types.hpp>

#include <span>
#include <system_error>

namespace softhca {

class AddressHandle;

/// A piece of registered memory. An array of ibv_sge may be read as an array of these.
struct [[gnu::may_alias]] Sge {
    std::uint64_t address = 0; ///< As its region names it.
    std::uint32_t length = 0;  ///< In bytes.
    std::uint32_t lkey = 0;    ///< The key of its region.
};

/// A place in the peer's registered memory.
struct RemoteAddress {
    std::uint64_t address = 0; ///< As the peer's region names it.
    std::uint32_t rkey = 0;    ///< The key of that region, or of a window.

    /// A place further into the same region.
    constexpr RemoteAddress operator+(std::uint64_t offset) const noexcept {
        return {address + offset, rkey};
    }
    friend bool operator==(const RemoteAddress&, const RemoteAddress&) = default;
};

/// Where a UD message goes. The handle is needed only until the post returns.
struct Destination {
    const AddressHandle* handle = nullptr; ///< The way to the port.
    std::uint32_t qp_number = 0;           ///< The QP there.
    std::uint32_t qkey = 0;                ///< It must be that QP's.
};

/// From MemoryWindow::next_binding().
struct WindowBinding {
    std::uint64_t address = 0;    ///< Where the window starts, as its region names it.
    std::uint64_t length = 0;     ///< In bytes.
    std::uint32_t lkey = 0;       ///< The region's.
    std::uint32_t rkey = 0;       ///< Names the window, and is its new key: see next_key().
    Access access = Access::none; ///< What a peer may do through it.
};

/// Any request for a send queue. Fields that the opcode and the QP's type do not use are ignored.
struct SendRequest {
    std::uint64_t id = 0;              ///< What its completion carries.
    Opcode opcode = Opcode::send;      ///< What it does.
    SendFlags flags = SendFlags::none; ///< Without signaled, it completes only if it fails.
    /// With inline_data the addresses are pointers, and the keys are ignored.
    std::span<const Sge> sges{};
    RemoteAddress remote{}; ///< For writes, reads, atomics and flushes.
    /// Four bytes that are carried as they are; the key to invalidate; a flush's softhca_flush.
    std::uint32_t immediate = 0;
    std::uint32_t srq_number = 0;  ///< XRC: the SRQ at the other end.
    std::uint64_t compare_add = 0; ///< Or the length of a flush.
    std::uint64_t swap = 0;        ///< Or the value of an atomic write.
    Destination destination{};     ///< For UD.
    WindowBinding binding{};       ///< For bind_window.
};

/// A request for a receive queue.
struct ReceiveRequest {
    std::uint64_t id = 0;        ///< What its completion carries.
    std::span<const Sge> sges{}; ///< Where the message goes, in order.
};

/// After an error only id, status, opcode, vendor_error and qp_number are meaningful.
struct Completion {
    std::uint64_t id;            ///< That of the request.
    std::uint64_t timestamp;     ///< On the device clock, if the CQ has timestamps.
    std::uint32_t length;        ///< The bytes that arrived, for a receive or a read.
    std::uint32_t immediate;     ///< Or the key that was invalidated: see flags.
    std::uint32_t vendor_error;  ///< For Device::explain().
    std::uint32_t qp_number;     ///< The local QP.
    std::uint32_t source_qp;     ///< For a datagram, the sender's QP.
    std::uint16_t slid;          ///< For a datagram, the sender's LID.
    std::uint16_t pkey_index;    ///< For a datagram to QP 1, its partition.
    Status status;               ///< How it ended.
    CompletionOpcode opcode;     ///< Other adapters leave it undefined after an error.
    CompletionFlags flags;       ///< Which of the other fields apply.
    std::uint8_t sl;             ///< For a datagram, its service level.
    std::uint8_t dlid_path_bits; ///< For a datagram, which of the local LIDs it came to.

    /// Whether the request succeeded.
    bool ok() const noexcept { return status == Status::success; }
    /// Whether it is of a receive queue.
    bool is_receive() const noexcept { return opcode >= CompletionOpcode::receive; }
};

/// True if every request was accepted.
struct [[nodiscard]] PostResult {
    /// not_enough_memory (ENOMEM) means that the queue is full.
    std::errc error{};
    /// How many took effect. In a list, that is the index of the one that was refused.
    std::uint32_t posted = 0;
    /// Why, in words, or null.
    const char* cause = nullptr;

    /// Whether every request was accepted.
    explicit operator bool() const noexcept { return error == std::errc{}; }

    /// Throws std::system_error unless every request was accepted.
    void check() const {
        if (!*this)
            throw std::system_error(std::make_error_code(error), cause ? cause : "cannot post");
    }
};

/// An error is reported only when no completion is left: value_too_large (EOVERFLOW) after an
/// overrun, and no_such_device after the HCA's removal.
struct [[nodiscard]] PollResult {
    std::uint32_t count = 0; ///< How many completions were taken.
    std::errc error{};       ///< Zero unless the CQ has failed.
};

/// The key that a window with the key `rkey` takes at its next bind.
constexpr std::uint32_t next_key(std::uint32_t rkey) noexcept {
    return (rkey & ~0xffU) | ((rkey + 1) & 0xffU);
}

} // namespace softhca
