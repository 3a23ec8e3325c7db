// SPDX-License-Identifier: MIT
// What a sender knows of its lane to one destination, or of why it has none.
#pragma once

#include <softhca/detail/mapping_set.hpp>
#include <softhca/detail/ring.hpp>

namespace softhca::detail {

/// How a peer's ring is laid out in each of its mappings.
struct RingShape {
    RingShape() = default;
    explicit RingShape(const softhca_ring_info& info) noexcept
        : first_entry(info.first_entry), mask(info.entries - 1), stride(info.stride) {}

    [[gnu::always_inline]] softhca_ring_view at(std::byte* start) const noexcept {
        return {start, start + first_entry, mask, stride};
    }

    std::size_t first_entry = 0;
    __u32 mask = 0;
    __u32 stride = 0;
};

/// The kernel's grant, in the form in which requests use it. It starts as one that allows nothing.
struct LaneTerms {
    LaneTerms() = default;

    /// A QP that allows no SGE has no use for lkeys.
    LaneTerms(const softhca_grant& grant, bool has_lkeys) noexcept
        : rq(grant.rq), cq(grant.cq), claim(SOFTHCA_CLAIM(0) | SOFTHCA_CLAIM_BY(grant.lane)),
          held(SOFTHCA_SLOT(0, grant.ticket, SOFTHCA_PHASE_HELD)),
          done(SOFTHCA_SLOT(0, grant.peer_qp_num, SOFTHCA_PHASE_DONE)),
          token(grant.token), origin{grant.qp_num, grant.slid, grant.sl, grant.dlid_path_bits},
          flags(grant.flags), peer_max_sge(std::min<__u32>(grant.peer_max_sge, SOFTHCA_MAX_SGE)),
          mtu(grant.mtu), mtu_shift(std::countr_zero(grant.mtu)), grh(std::to_array(grant.grh)) {
        for (std::size_t use = 0; use < use_terms.size(); ++use) {
            const UseTerms& terms = use_terms[use];
            if ((flags & terms.lane_flag) == terms.lane_flag &&
                (has_lkeys || terms.kind != SOFTHCA_WINDOW_LOCAL_KEY))
                scopes[use] = MappingName{grant.scopes[terms.kind]} << 32;
        }
    }

    [[gnu::always_inline]] MappingName name(Use use, std::uint32_t key = 0) const noexcept {
        return scopes[raw(use)] | key;
    }

    [[gnu::always_inline]] bool allows(std::uint32_t any_of) const noexcept {
        return (flags & any_of) != 0;
    }

    /// The upper half of each use's names. It is 0, which names nothing, for what is not allowed.
    std::array<MappingName, use_terms.size()> scopes{};
    RingShape rq;
    RingShape cq;
    /// Where the tail of the peer's CQ is expected.
    alignas(8) __u64 cq_cursor = 0;
    /// The claim word, a receive's slot word and its token, with the position 0.
    __u64 claim = 0;
    __u64 held = 0;
    __u64 done = 0;
    __u64 token = 0;
    /// As it stands in a receive's entry.
    struct {
        __u32 src_qp;
        __u16 slid;
        __u8 sl;
        __u8 dlid_path_bits;
    } origin{};
    std::uint32_t flags = 0;
    std::uint32_t peer_max_sge = 0;
    std::uint32_t mtu = 0;
    int mtu_shift = 0;
    std::array<__u8, sizeof(softhca_grant::grh)> grh{};
};

/// What tells the lanes of a QP apart. XRC has its SRQ in the place of the QP.
struct LaneAddress {
    softhca_av av;
    std::uint32_t qp_number;
    std::uint32_t qkey;

    [[gnu::always_inline]] bool is(const softhca_av& path, std::uint32_t number,
                                   std::uint32_t key) const noexcept {
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): its union starts as zeros.
        return qp_number == number && qkey == key && std::memcmp(&av, &path, sizeof(av)) == 0;
    }

    bool operator==(const LaneAddress& other) const noexcept {
        return is(other.av, other.qp_number, other.qkey);
    }
};

struct Lane : LaneTerms {
    /// The next `requests` go to the engine without another attempt.
    softhca_refusal put_off(std::uint32_t requests, softhca_refusal reason) noexcept {
        wait = requests;
        return waiting_for = reason;
    }

    LaneAddress address{};
    softhca_lane_tally* tally = nullptr; ///< UD only.
    std::uint32_t index = 0;
    std::uint32_t wait = 0;
    softhca_refusal waiting_for = SOFTHCA_REFUSAL_COLD;
    /// The wait after the next refusal.
    std::uint32_t backoff = 0;
    /// Requests that went to the engine with no look at their keys.
    std::uint32_t uncounted = 0;
    bool open = false;
    /// Since the hand of its table last passed.
    bool referenced = true;
};

} // namespace softhca::detail
