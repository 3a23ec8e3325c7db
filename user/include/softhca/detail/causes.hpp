// SPDX-License-Identifier: MIT
// The words for a vendor_err.
#pragma once

#include <softhca/causes.h>
#include <softhca/queue_file.h>
#include <softhca/work.hpp>

#include <fmt/format.h>

#include <string>

namespace softhca::detail {

inline std::string access_names(Access access) {
    std::string names;
    const auto add = [&](Access flag, const char* name) {
        if (has(access, flag))
            names.append(names.empty() ? "" : "|").append(name);
        access &= ~flag;
    };
    add(Access::local_write, "local_write");
    add(Access::remote_write, "remote_write");
    add(Access::remote_read, "remote_read");
    add(Access::remote_atomic, "remote_atomic");
    add(Access::mw_bind, "mw_bind");
    add(Access::zero_based, "zero_based");
    add(Access::on_demand, "on_demand");
    add(Access::flush_global, "flush_global");
    add(Access::flush_persistent, "flush_persistent");
    add(Access::relaxed_ordering, "relaxed_ordering");
    if (access != Access::none)
        add(access, fmt::format("{:#x}", raw(access)).c_str());
    return names.empty() ? "none" : names;
}

struct CauseText {
    const char* summary;
    /// Its arguments are the record's key, its amount, and that amount as access flags.
    const char* details = nullptr;
};

constexpr CauseText cause_text(unsigned cause) noexcept {
    switch (cause) {
    case SOFTHCA_CAUSE_NONE:
        return {"no cause was recorded"};
    case SOFTHCA_CAUSE_MODIFIED:
        return {"the QP was moved to the error state by modify_qp"};
    case SOFTHCA_CAUSE_REMOVED:
        return {"the HCA has failed, or was removed"};
    case SOFTHCA_CAUSE_INJECTED:
        return {"the QP was failed on request"};
    case SOFTHCA_CAUSE_CQ_OVERRUN:
        return {"a completion queue overran"};
    case SOFTHCA_CAUSE_BAD_RING:
        return {"a queue's ring is corrupt"};
    case SOFTHCA_CAUSE_BAD_OPCODE:
        return {"this QP cannot run the opcode", "opcode {1}"};
    case SOFTHCA_CAUSE_TOO_LONG:
        return {"the message is too long", "by {1} bytes"};
    case SOFTHCA_CAUSE_BAD_ADDRESS:
        return {"the address names a GID or P_Key that the port lacks", "index {1}"};
    case SOFTHCA_CAUSE_KEY_UNKNOWN:
        return {"the key is unknown: never issued, deregistered or invalidated", "key {0:#x}"};
    case SOFTHCA_CAUSE_KEY_PD:
        return {"the key belongs to another protection domain", "key {0:#x}"};
    case SOFTHCA_CAUSE_KEY_ACCESS:
        return {"the key lacks an access right", "key {0:#x} lacks {2}"};
    case SOFTHCA_CAUSE_KEY_BEFORE:
        return {"the access starts before the region", "key {0:#x}, by {1} bytes"};
    case SOFTHCA_CAUSE_KEY_BEYOND:
        return {"the access ends beyond the region", "key {0:#x}, by {1} bytes"};
    case SOFTHCA_CAUSE_KEY_QP:
        return {"the key is of a memory window bound to another QP", "key {0:#x}"};
    case SOFTHCA_CAUSE_KEY_NOT_LOCAL:
        return {"a memory window's key was used as an lkey", "key {0:#x}"};
    case SOFTHCA_CAUSE_KEY_FIXED:
        return {"a key of this kind cannot be bound or invalidated", "key {0:#x}"};
    case SOFTHCA_CAUSE_KEY_IN_USE:
        return {"the key is already bound or registered", "key {0:#x}"};
    case SOFTHCA_CAUSE_KEY_EMPTY:
        return {"the region, or the type 2 window to be bound, has a length of 0", "key {0:#x}"};
    case SOFTHCA_CAUSE_NOT_MAPPED:
        return {"an on-demand address is not mapped, or not with that permission",
                "key {0:#x}, address {1:#x}"};
    case SOFTHCA_CAUSE_QP_ACCESS:
        return {"the QP's access flags forbid the operation", "it lacks {2}"};
    case SOFTHCA_CAUSE_NO_RD_ATOMIC:
        return {"max_rd_atomic or max_dest_rd_atomic is 0"};
    case SOFTHCA_CAUSE_MISALIGNED:
        return {"the atomic's address is not a multiple of 8", "key {0:#x}, address {1:#x}"};
    case SOFTHCA_CAUSE_ATOMIC_LENGTH:
        return {"the atomic's result buffer is not 8 bytes long", "it has {1}"};
    case SOFTHCA_CAUSE_RECV_TOO_SMALL:
        return {"the receive is too small for the message", "it has {1} bytes"};
    case SOFTHCA_CAUSE_BAD_PACKET:
        return {"a packet was out of order within its message"};
    case SOFTHCA_CAUSE_MTU_MISMATCH:
        return {"the two QPs have different path MTUs", "the sender's is {1}"};
    case SOFTHCA_CAUSE_NO_SRQ:
        return {"the XRC domain has no such SRQ", "number {1}"};
    case SOFTHCA_CAUSE_TOO_MANY_READS:
        return {"more reads and atomics were outstanding than max_dest_rd_atomic", "it is {1}"};
    case SOFTHCA_CAUSE_BAD_FLUSH:
        return {"the FLUSH has no placement type, or an unknown one or level", "it has {1:#x}"};
    case SOFTHCA_CAUSE_NO_RECEIVE:
        return {"the peer had no receive posted", "after {1} retries"};
    case SOFTHCA_CAUSE_NO_ANSWER:
        return {"the peer did not answer", "QP {0} at LID {1}"};
    case SOFTHCA_CAUSE_PSN_MISMATCH:
        return {"the two QPs disagree on the PSN", "sent {0:#x}, expected {1:#x}"};
    default:
        return {"the cause is unknown to this version of softhca"};
    }
}

/// `record` may be null.
inline std::string describe_cause(std::uint32_t vendor_error, const softhca_explain* record) {
    const CauseText text = cause_text(SOFTHCA_CAUSE(vendor_error));
    std::string words = (vendor_error & SOFTHCA_CAUSE_REMOTE) != 0 ? "at the remote end, " : "";
    words += text.summary;
    if (record && text.details) {
        const std::uint32_t key = record->key;
        const std::uint64_t amount = record->amount;
        const std::string access = access_names(static_cast<Access>(amount));
        words +=
            " (" + fmt::vformat(text.details, fmt::make_format_args(key, amount, access)) + ")";
    }
    return words;
}

inline std::string describe_foreign_cause(std::uint32_t vendor_error) {
    return fmt::format("the adapter's vendor error is {:#x}", vendor_error);
}

inline std::string describe_cause(const Completion& completion) {
    return has(completion.flags, CompletionFlags::foreign_error)
               ? describe_foreign_cause(completion.vendor_error)
               : describe_cause(completion.vendor_error, nullptr);
}

} // namespace softhca::detail
