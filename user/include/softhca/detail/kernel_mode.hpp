// SPDX-License-Identifier: MIT
// Posting through the standard uverbs commands, for a context that maps no rings.
#pragma once

#include <softhca/detail/ring.hpp>

namespace softhca::detail {

/// One post_send, post_recv or post_srq_recv command. The three have the same header and response.
template <class WorkRequest>
class PostCommand {
public:
    PostCommand(Driver& driver, ib_uverbs_write_cmds number, std::uint32_t handle) noexcept
        : driver_(driver), number_(number), handle_(handle) {}

    /// Returns false once the kernel has refused a request.
    bool add(WorkRequest request, std::span<const Sge> sges) noexcept {
        if ((count_ == max_requests || sge_count_ + sges.size() > max_sges) && !flush())
            return false;
        request.num_sge = static_cast<__u32>(sges.size());
        std::memcpy(message_ + end_of_requests(), &request, sizeof(request));
        ++count_;
        if (!sges.empty())
            std::memcpy(sges_ + sge_count_ * sizeof(Sge), sges.data(), sges.size_bytes());
        sge_count_ += request.num_sge;
        return true;
    }

    bool flush() noexcept {
        if (count_ == 0)
            return error_ == 0;
        const ib_uverbs_post_recv header{0, handle_, count_, sge_count_, sizeof(WorkRequest)};
        std::memcpy(message_, &header, sizeof(header));
        std::memcpy(message_ + end_of_requests(), sges_, sge_count_ * sizeof(Sge));
        ib_uverbs_post_recv_resp response{};
        const int error = driver_.execute(
            {number_, {message_, end_of_requests() + sge_count_ * sizeof(Sge)}, response});
        // bad_wr counts from 1, and stays 0 if the command never reached the queue.
        posted_ += error == 0 ? count_ : std::max(response.bad_wr, 1U) - 1;
        error_ = error;
        count_ = sge_count_ = 0;
        return error == 0;
    }

    /// Counts one request that was posted in another way, with this errno.
    bool count(int error) noexcept {
        error_ = error;
        posted_ += error == 0;
        return error == 0;
    }

    PostResult finish() noexcept {
        return flush() ? PostResult{{}, posted_} : refused_by_module(error_, posted_);
    }

private:
    static constexpr std::size_t max_requests = 32;
    static constexpr std::size_t max_sges = 2 * SOFTHCA_MAX_SGE;

    std::size_t end_of_requests() const noexcept {
        return sizeof(ib_uverbs_post_recv) + count_ * sizeof(WorkRequest);
    }

    Driver& driver_;
    ib_uverbs_write_cmds number_;
    std::uint32_t handle_;
    std::uint32_t count_ = 0;
    std::uint32_t sge_count_ = 0;
    std::uint32_t posted_ = 0;
    int error_ = 0;
    std::byte message_[sizeof(ib_uverbs_post_recv) + max_requests * sizeof(WorkRequest) +
                       max_sges * sizeof(Sge)];
    std::byte sges_[max_sges * sizeof(Sge)];
};

/// How the kernel knows a QP.
struct QpIdentity {
    std::uint32_t handle = 0;
    std::uint32_t number = 0;
    QpType type = QpType::rc;
};

/// In a private ring, an entry's address vector names its handle instead.
inline __u32& address_handle_of(softhca_send_entry& entry) noexcept {
    return entry.ud.av.reserved;
}

inline ib_uverbs_send_wr to_work_request(softhca_send_entry& entry, QpType type) noexcept {
    const softhca_send_remote& remote = entry.rc.remote;
    ib_uverbs_send_wr request{};
    request.opcode = entry.opcode;
    request.send_flags = entry.flags;
    request.ex.invalidate_rkey = entry.imm;
    if (type == QpType::ud)
        request.wr.ud = {address_handle_of(entry), entry.ud.qp_num, entry.ud.qkey, 0};
    else if (entry.opcode == SOFTHCA_OP_CMP_SWAP || entry.opcode == SOFTHCA_OP_FETCH_ADD)
        request.wr.atomic = {remote.addr, remote.compare_add, remote.swap, remote.rkey, 0};
    else
        request.wr.rdma = {remote.addr, remote.rkey, 0};
    return request;
}

inline int post_whole_entry(Driver& driver, std::uint32_t qp_number, softhca_send_entry& entry,
                            std::uint32_t position) noexcept {
    const std::size_t payload = (entry.flags & SOFTHCA_SEND_INLINE) != 0
                                    ? entry.inline_length
                                    : entry.num_sge * sizeof(Sge);
    struct {
        softhca_send_entry entry;
        std::byte payload[SOFTHCA_MAX_INLINE];
    } copy;
    if (payload > sizeof(copy.payload))
        return EINVAL;
    copy.entry = entry;
    copy.entry.wr_id = position;
    std::memcpy(copy.payload, inline_bytes_of(entry), payload);
    softhca_post post{qp_number, static_cast<__u32>(sizeof(entry) + payload), address_of(&copy)};
    return driver.control(SOFTHCA_IOCTL_POST, address_of(&post));
}

/// Posts entries of a private ring. Each goes with its position as its wr_id, so that its
/// completion leads back to the entry and frees the room that it took.
inline PostResult post_through_kernel(Driver& driver, const QpIdentity& qp, const SendRing& ring,
                                      std::uint32_t first, std::uint32_t count) noexcept {
    PostCommand<ib_uverbs_send_wr> command(driver, IB_USER_VERBS_CMD_POST_SEND, qp.handle);
    bool accepted = true;
    for (std::uint32_t position = first; accepted && position != first + count; ++position) {
        softhca_send_entry& entry = ring[position];
        if (qp.type == QpType::xrc_send || entry.opcode == SOFTHCA_OP_BIND_MW ||
            entry.opcode == SOFTHCA_OP_LOCAL_INV || entry.opcode >= SOFTHCA_OP_FLUSH) {
            accepted = command.flush() &&
                       command.count(post_whole_entry(driver, qp.number, entry, position));
            continue;
        }
        ib_uverbs_send_wr request = to_work_request(entry, qp.type);
        request.wr_id = position;
        const Sge bytes{address_of(inline_bytes_of(entry)), entry.inline_length, 0};
        accepted = (entry.flags & SOFTHCA_SEND_INLINE) != 0
                       ? command.add(request, {&bytes, bytes.length != 0 ? 1U : 0U})
                       : command.add(request, {sges_of(entry), entry.num_sge});
    }
    return command.finish();
}

inline Completion to_completion(const ib_uverbs_wc& wc) noexcept {
    constexpr __u32 kernel_with_invalidate = 1 << 2;
    auto flags = static_cast<CompletionFlags>(wc.wc_flags) &
                 (CompletionFlags::grh | CompletionFlags::with_immediate);
    if ((wc.wc_flags & kernel_with_invalidate) != 0)
        flags |= CompletionFlags::with_invalidate;
    return {.id = wc.wr_id,
            .timestamp = 0,
            .length = wc.byte_len,
            .immediate = wc.ex.invalidate_rkey,
            .vendor_error = wc.vendor_err,
            .qp_number = wc.qp_num,
            .source_qp = wc.src_qp,
            .slid = wc.slid,
            .pkey_index = wc.pkey_index,
            .status = static_cast<Status>(wc.status),
            .opcode = static_cast<CompletionOpcode>(wc.opcode),
            .flags = flags,
            .sl = wc.sl,
            .dlid_path_bits = wc.dlid_path_bits};
}

} // namespace softhca::detail
