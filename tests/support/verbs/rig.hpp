// SPDX-License-Identifier: MIT
// What scenarios are written with: the settings that they run in, and QPs that are ready to use.
#pragma once

#include "support/host.hpp"
#include "support/verbs/api.hpp"

#include <catch2/catch.hpp>

#include <string_view>

namespace verbs {

struct Setting {
    Api api = Api::runtime;
    Mode mode = Mode::direct;
    std::string first = "softhca0";
    std::string second = "softhca1";

    Owner<Context> open(const std::string& hca) const { return back_ends().at(api)(hca, mode); }
    /// The same, with both ends on @p hca.
    Setting on(const std::string& hca) const { return {api, mode, hca, hca}; }
};

/// Constructing one makes Catch2 run the rest of the test case once in each setting. With
/// SOFTHCA_TEST_DEVICE there is one: the runtime drives that device through libibverbs.
struct Each : Setting {
    enum Scope {
        api_only,  ///< Each API, in the direct mode, across two HCAs.
        mode_only, ///< One API in each mode, across two HCAs.
        api_mode,  ///< Each API in each mode, across two HCAs.
        everywhere ///< Each API in each mode, on one HCA and across two.
    };
    explicit Each(Scope scope = everywhere);

private:
    Catch::ScopedMessage description_;
};

inline constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned full_access = IBV_ACCESS_LOCAL_WRITE | remote_access;
inline constexpr std::uint32_t default_qkey = 0x1badcafe;
inline constexpr std::uint32_t unknown_key = 0xfedcba98;
inline constexpr std::size_t grh_size = 40;
inline constexpr auto success = IBV_WC_SUCCESS;
inline constexpr auto flushed = IBV_WC_WR_FLUSH_ERR;

// Requests, all signalled.

using Sges = std::vector<ibv_sge>;
Request send_wr(std::uint64_t id, Sges local);
Request write_wr(std::uint64_t id, Sges local, Remote remote);
Request read_wr(std::uint64_t id, Sges local, Remote remote);
Request add_wr(std::uint64_t id, ibv_sge local, Remote remote, std::uint64_t add);
Request swap_wr(std::uint64_t id, ibv_sge local, Remote remote, std::uint64_t compare,
                std::uint64_t swap);
/// Turns a SEND or a WRITE into its form with an immediate.
Request with_imm(Request request, std::uint32_t imm);
Request with_flags(Request request, unsigned flags);
Request unsignalled(Request request);

/// These throw if the post is refused.
void post(Qp& qp, const Request& request);
void post(Qp& qp, const std::vector<Request>& list);
void receive(ReceiveQueue& queue, std::uint64_t id, Sges local = {});

// Completions.

struct Outcome {
    std::uint64_t id;
    ibv_wc_status status = success;
    bool operator==(const Outcome&) const = default;
    bool operator==(const Completion& done) const {
        return id == done.wr_id && status == done.status;
    }
};
using Outcomes = std::vector<Outcome>;

/// Outcomes of the same status for the ids from @p first to @p last.
Outcomes series(std::uint64_t first, std::uint64_t last, ibv_wc_status status = success);
/// Waits for a completion, and throws if none comes.
Completion next(Cq& cq);
Outcomes next(Cq& cq, std::size_t count);
bool empty(Cq& cq);

/// Bytes, none of them zero, that differ from place to place and from seed to seed.
std::string pattern(std::size_t length, unsigned seed = 1);

// The QP state machine.

/// The attributes of one end of a connection.
struct Path {
    ibv_mtu mtu = IBV_MTU_1024;
    std::uint8_t timeout = 21; ///< About 9 s, so that a busy host causes no retry.
    std::uint8_t retry_cnt = 7;
    std::uint8_t rnr_retry = 7;
    std::uint8_t min_rnr_timer = 16; ///< 2.56 ms.
    std::uint8_t rd_atomic = 16;
    std::uint8_t dest_rd_atomic = 16;
    std::uint8_t sl = 0;
    std::uint16_t pkey_index = 0;
    unsigned access = remote_access;
    std::uint32_t psn = 0xfffff0; ///< Of both directions: every connection crosses the wrap.
};
inline constexpr std::size_t path_mtu = 1024;

struct Address {
    std::uint16_t lid = 0;
    std::uint32_t qp_num = 0;
};

/// A change to INIT, RTR or RTS, with just the attributes that it requires.
struct Transition {
    Transition(ibv_qp_type type, ibv_qp_state state, const Path& path = {}, Address peer = {});
    ibv_qp_attr attr{};
    int mask = IBV_QP_STATE;
};

/// Takes a QP from RESET up to @p last.
void bring_up(Qp& qp, ibv_qp_type type, Address peer, const Path& path = {},
              ibv_qp_state last = IBV_QPS_RTS);
void move_to(Qp& qp, ibv_qp_state state);
/// Moves it to SQD, and asks for the event.
void start_draining(Qp& qp);
/// Makes an idle RC QP time out three times, a millisecond each, and give up. Done only when its
/// peer is about to fall silent, so that a busy host cannot fail the traffic before.
void shorten_retries(Qp& qp);
ibv_qp_state state_of(Qp& qp);
ibv_ah_attr route_to(std::uint16_t lid);

// Ends of a connection.

struct NodeSpec {
    std::size_t memory = 32 * 1024;
    unsigned cq_entries = 256;
    bool timestamps = false;
    unsigned access = full_access;
};

/// A context with registered memory, all zeros, and two CQs on one channel.
struct Node {
    Node(const Setting& where, const std::string& hca_name, const NodeSpec& spec = {});

    ibv_sge at(std::size_t offset, std::size_t length) const;
    Remote remote(std::size_t offset) const;
    void store(std::size_t offset, std::string_view bytes) const;
    bool holds(std::size_t offset, std::string_view bytes) const;
    /// Whether the bytes are still zero; by default all of them.
    bool blank(std::size_t offset = 0, std::size_t length = SIZE_MAX) const;
    std::uint64_t& word(std::size_t offset) const;

    /// Uses this node's CQs unless @p spec names others.
    Owner<Qp> make_qp(QpSpec spec = {}) const;
    Completion sent() const { return next(*send_cq); }
    Completion received() const { return next(*recv_cq); }
    Outcomes sent(std::size_t count) const { return next(*send_cq, count); }
    Outcomes received(std::size_t count) const { return next(*recv_cq, count); }
    /// Waits for an asynchronous event, and throws if none comes.
    Event event() const;
    bool no_event() const;
    /// Waits for a completion event, and throws if none comes.
    Cq* woken() const;
    bool asleep() const;

    Setting setting;
    std::string hca;
    Owner<Context> context;
    std::uint16_t lid;
    Owner<Pd> pd;
    host::Pages memory;
    Owner<Mr> mr;
    Owner<Channel> channel;
    Owner<Cq> send_cq, recv_cq;
};

struct PairSpec {
    NodeSpec node{};
    QpSpec qp{};
    Path a{};
    Path b{};
    std::optional<SrqSpec> srq{}; ///< For b.
    bool warm = true;
};

struct End : Node {
    End(const Setting& where, const std::string& hca_name, const NodeSpec& node, QpSpec spec,
        const std::optional<SrqSpec>& shared = {});

    Address address() const { return {lid, qp->number()}; }
    void post(const Request& request) const { verbs::post(*qp, request); }
    void post(const std::vector<Request>& list) const { verbs::post(*qp, list); }
    void receive(std::uint64_t id, Sges local = {}) const;
    /// Posts a request and waits for a completion, which must be that request's.
    ibv_wc_status run(const Request& request) const;

    Owner<Srq> srq;
    Owner<Qp> qp;
};

/// Two connected QPs in contexts of their own. In the direct mode, an RC or UC pair is warmed:
/// every operation from a to b that the attributes allow has been seen to take the lane.
struct Pair {
    explicit Pair(const Setting& setting, const PairSpec& pair_spec = {});

    /// Resets both QPs, and connects and warms them again.
    void reconnect();
    /// Another QP at each end, on the same CQs and SRQ, connected and warmed likewise.
    std::pair<Owner<Qp>, Owner<Qp>> add_connection();
    /// Repeats a WRITE, READ or atomic until it takes the lane, or once in the other modes.
    void warm(const Request& request);
    /// Whether, since the last warming, so many requests took a lane; in other modes, none.
    bool took_lane(std::uint64_t requests) const;

    PairSpec spec;
    End a, b;

private:
    void connect(Qp& from, Qp& to);
    void repeat_until_direct(std::uint64_t requests, const std::function<void()>& round);

    std::uint64_t direct_requests_ = 0;
};

} // namespace verbs

#define VERBS_PRINTABLE(type)                                                                      \
    template <>                                                                                    \
    struct Catch::StringMaker<type> {                                                              \
        static std::string convert(const type& value);                                             \
    }
VERBS_PRINTABLE(ibv_wc_status);
VERBS_PRINTABLE(verbs::Completion);
VERBS_PRINTABLE(verbs::Event);
VERBS_PRINTABLE(verbs::Outcome);
VERBS_PRINTABLE(verbs::Posted);
#undef VERBS_PRINTABLE
