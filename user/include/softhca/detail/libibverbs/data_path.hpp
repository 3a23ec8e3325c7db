// SPDX-License-Identifier: MIT
// Posting and polling through libibverbs. All of it is inlined into the caller, whose compiler then
// drops the fields that a request does not use, and those of a completion that nobody reads.
#pragma once

#include <softhca/detail/adapter.hpp>
#include <softhca/detail/libibverbs/translation.hpp>
#include <softhca/detail/send_entry.hpp>

namespace softhca::detail::ibv {

static_assert(sizeof(Sge) == sizeof(ibv_sge));

[[gnu::always_inline]] inline ibv_sge* to_sge_list(std::span<const Sge> sges) noexcept {
    return reinterpret_cast<ibv_sge*>(const_cast<Sge*>(sges.data()));
}

/// All but a destination and a binding. It sets only the fields that the opcode uses.
[[gnu::always_inline]] inline void translate(const SendRequest& request, ibv_send_wr& wr) noexcept {
    wr.wr_id = request.id;
    wr.next = nullptr;
    wr.num_sge = static_cast<int>(request.sges.size());
    wr.opcode = static_cast<ibv_wr_opcode>(request.opcode);
    wr.send_flags = raw(request.flags);
    wr.imm_data = request.immediate;
    if (is_in(atomic_opcodes, request.opcode)) {
        wr.wr.atomic = {request.remote.address, request.compare_add, request.swap,
                        request.remote.rkey};
    } else if (request.opcode != Opcode::send) {
        wr.wr.rdma.remote_addr = request.remote.address;
        wr.wr.rdma.rkey = request.remote.rkey;
    }
}

/// `first` is the request's SGE, if it has one only, and `ah` that of its destination, if it has
/// one. Returns what the provider does.
[[gnu::always_inline]] inline int post(const Shortcut& qp, const SendRequest& request, Sge first,
                                       void* ah) noexcept {
    ibv_send_wr wr;
    ibv_send_wr* refused;
    translate(request, wr);
    // With a copy, the caller need not lay its SGE out in memory for the native back end too.
    ibv_sge only{first.address, first.length, first.lkey};
    wr.sg_list = request.sges.size() == 1 ? &only : to_sge_list(request.sges);
    if (ah)
        wr.wr.ud = {static_cast<ibv_ah*>(ah), request.destination.qp_number,
                    request.destination.qkey};
    return ibv_post_send(static_cast<ibv_qp*>(qp.object), &wr, &refused);
}

[[gnu::always_inline]] inline int post_receive(const Shortcut& queue, bool shared,
                                               const ReceiveRequest& request) noexcept {
    ibv_recv_wr wr{request.id, nullptr, to_sge_list(request.sges),
                   static_cast<int>(request.sges.size())};
    ibv_recv_wr* refused;
    return shared ? ibv_post_srq_recv(static_cast<ibv_srq*>(queue.object), &wr, &refused)
                  : ibv_post_recv(static_cast<ibv_qp*>(queue.object), &wr, &refused);
}

/// Returns what the provider does.
[[gnu::always_inline]] inline int receive(const Shortcut& queue, bool shared,
                                          const ReceiveRequest& request) noexcept {
    const int result = post_receive(queue, shared, request);
    if (result != -EINVAL || !request.sges.empty())
        return result;
    // siw refuses a receive with no SGE, and takes one of no length.
    const Sge nothing;
    return post_receive(queue, shared, {request.id, {&nothing, 1}});
}

[[gnu::always_inline]] inline Completion to_completion(const ibv_wc& wc) noexcept {
    constexpr auto known =
        CompletionFlags::grh | CompletionFlags::with_immediate | CompletionFlags::with_invalidate;
    const bool ok = wc.status == IBV_WC_SUCCESS;
    return {.id = wc.wr_id,
            .timestamp = 0,
            .length = wc.byte_len,
            .immediate = wc.imm_data,
            .vendor_error = ok ? 0 : wc.vendor_err,
            .qp_number = wc.qp_num,
            .source_qp = wc.src_qp,
            .slid = wc.slid,
            .pkey_index = wc.pkey_index,
            .status = static_cast<Status>(wc.status),
            .opcode = static_cast<CompletionOpcode>(wc.opcode),
            .flags = ok ? static_cast<CompletionFlags>(wc.wc_flags) & known
                        : CompletionFlags::foreign_error,
            .sl = wc.sl,
            .dlid_path_bits = wc.dlid_path_bits};
}

/// Verbs gives a failed poll no errno. Those that mean something here are kept.
[[gnu::cold]] inline std::errc poll_error(int result) noexcept {
    return result == -EOVERFLOW || result == -ENODEV ? static_cast<std::errc>(-result)
                                                     : std::errc::io_error;
}

template <class Sink>
[[gnu::always_inline]] inline PollResult poll(const Shortcut& cq, std::uint32_t limit,
                                              Sink& sink) noexcept {
    constexpr std::uint32_t most_at_once = 16;
    std::array<ibv_wc, most_at_once> found;
    std::uint32_t count = 0;
    while (count < limit) {
        const auto wanted = static_cast<int>(std::min(limit - count, most_at_once));
        const int got = ibv_poll_cq(static_cast<ibv_cq*>(cq.object), wanted, found.data());
        if (got <= 0)
            return {count, got < 0 && count == 0 ? poll_error(got) : std::errc{}};
        if (got > wanted)
            __builtin_unreachable();
        for (const ibv_wc& wc : std::span(found.data(), static_cast<std::size_t>(got))) {
            const Completion completion = to_completion(wc);
            sink(completion);
        }
        count += static_cast<std::uint32_t>(got);
        if (got < wanted)
            break;
    }
    return {count};
}

} // namespace softhca::detail::ibv
