// SPDX-License-Identifier: MIT
// The shorter way of the commonest requests: one piece, or inline ones, under the same keys as the
// request before it in the set. The rules are those of direct_path.hpp, which has the general way.
#pragma once

#include <softhca/detail/direct_path.hpp>

#include <optional>

namespace softhca::detail {

/// For a request that has entered the current lane, and whose length is not 0. Each function is
/// false if nothing has been committed.
class SimpleRequest {
public:
    [[gnu::always_inline]] explicit SimpleRequest(Lanes& lanes) noexcept
        : lanes_(lanes), lane_(lanes.current()), set_(lanes.set()) {}

    [[gnu::always_inline]] bool write(const SendRequest& request, Sge sge) const noexcept {
        const std::byte* from = find_source(request.flags, sge);
        if (!from) [[unlikely]]
            return false;
        std::byte* to = find(Use::write, request.remote, sge.length);
        if (!to) [[unlikely]]
            return false;
        reached(Step::checked);
        order_after_earlier_writes();
        return write_piece(lanes_.set_header(), to, from, sge.length);
    }

    [[gnu::always_inline]] bool read(const SendRequest& request, Sge sge) const noexcept {
        const std::byte* from = find(Use::read, request.remote, sge.length);
        std::byte* to = find(Use::sink, sge);
        if (!from || !to) [[unlikely]]
            return false;
        reached(Step::checked);
        order_before_read();
        copy_bytes(to, from, sge.length);
        reached(Step::copied);
        return !has_faulted(lanes_.set_header());
    }

    /// One that has run, and could not store its result, leaves that in `unstored`.
    [[gnu::always_inline]] bool atomic(const SendRequest& request, Sge sge,
                                       std::optional<std::uint64_t>& unstored) const noexcept {
        constexpr std::uint32_t size = sizeof(std::uint64_t);
        std::byte* word = find(Use::atomic, request.remote, size);
        std::byte* to = find(Use::sink, sge);
        if (!word || !to || sge.length != size ||
            (request.remote.address | address_of(word)) % size != 0) [[unlikely]]
            return false;
        const softhca_set_header& set = lanes_.set_header();
        reached(Step::checked);
        const std::uint64_t result = run_atomic(*reinterpret_cast<std::uint64_t*>(word), request);
        reached(Step::committed);
        if (has_faulted(set)) [[unlikely]]
            return false;
        std::memcpy(to, &result, size);
        reached(Step::copied);
        if (!has_faulted(set)) [[likely]]
            return true;
        unstored = result;
        return false;
    }

    /// The message must also fit the first SGE of the receive at the head.
    template <bool Datagram>
    [[gnu::always_inline]] bool send(const Message& message, Sge sge) const noexcept {
        const std::byte* from = find_source(message.flags, sge);
        return from && deliver<Datagram>(
                           message, [&](std::byte * to) __attribute__((always_inline)) {
                               copy_bytes(to, from, message.length);
                           });
    }

    /// The same for pieces that are inline.
    template <bool Datagram>
    [[gnu::always_inline]] bool send(const Message& message,
                                     std::span<const Sge> sges) const noexcept {
        return deliver<Datagram>(
            message, [&](std::byte * to) __attribute__((always_inline)) {
                for (const Sge& sge : sges) {
                    if (sge.length != 0)
                        copy_bytes(std::exchange(to, to + sge.length), to_pointer(sge.address),
                                   sge.length);
                }
            });
    }

private:
    [[gnu::always_inline]] std::byte* find(Use use, RemoteAddress at,
                                           std::uint32_t length) const noexcept {
        return set_.find_recent(use, lane_.name(use, at.rkey), at.address, length);
    }

    [[gnu::always_inline]] std::byte* find(Use use, Sge sge) const noexcept {
        return find(use, {sge.address, sge.lkey}, sge.length);
    }

    [[gnu::always_inline]] const std::byte* find_source(SendFlags flags, Sge sge) const noexcept {
        return has(flags, SendFlags::inline_data) ? to_pointer(sge.address)
                                                  : find(Use::source, sge);
    }

    template <bool Datagram, class Copy>
    [[gnu::always_inline]] bool deliver(const Message& message, Copy copy) const noexcept {
        std::byte* rq = set_.find_recent(Use::peer_rq, lane_.name(Use::peer_rq));
        std::byte* cq = set_.find_recent(Use::peer_cq, lane_.name(Use::peer_cq));
        if (!rq || !cq || (Datagram && message.length > lane_.mtu)) [[unlikely]]
            return false;

        constexpr std::uint32_t offset = Datagram ? grh_bytes : 0;
        std::byte* to = nullptr;
        PeerReceive<Datagram> receive(lanes_, rq, cq);
        if (!receive.claim_head([&](
                std::span<const softhca_sge> sges) __attribute__((always_inline)) {
                if (sges.empty() || offset + message.length > load_relaxed(sges[0].length))
                    return false;
                to = find(Use::receive, {load_relaxed(sges[0].addr), load_relaxed(sges[0].lkey)},
                          offset + message.length);
                return to != nullptr;
            })) [[unlikely]]
            return false;

        order_after_earlier_writes();
        if (Datagram && lane_.allows(SOFTHCA_LANE_GRH))
            std::memcpy(to, grh_of(lane_, message).data(), grh_bytes);
        copy(to + offset);
        reached(Step::copied);
        if (!receive.complete(message)) [[unlikely]]
            return false;
        prepare_buffer(receive.next_sge());
        return true;
    }

    /// Middleware goes round a pool of buffers that is larger than the TLB reaches. A load now,
    /// while the peer is busy with this message, spares the next one that miss, or a page fault.
    /// The SGE may be stale, and any place that a mapping has is safe to read.
    [[gnu::always_inline]] void prepare_buffer(const softhca_sge& sge) const noexcept {
        if (const std::byte* buffer =
                find(Use::receive, {load_relaxed(sge.addr), load_relaxed(sge.lkey)}, 1))
            touch(buffer);
    }

    Lanes& lanes_;
    Lane& lane_;
    const MappingSet& set_;
};

} // namespace softhca::detail
