// SPDX-License-Identifier: MIT
// UD, multicast and UC.
#include "support/verbs/rig.hpp"

#include <arpa/inet.h>

#include <cstring>

using namespace verbs;

namespace {

constexpr std::uint16_t group_lid = 0xc123;
constexpr std::uint32_t multicast_qp = 0xffffff;
constexpr ibv_gid group{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4}};

Request datagram(std::uint64_t id, Sges local, const Destination& to) {
    auto request = send_wr(id, std::move(local));
    request.to = to;
    return request;
}

ibv_ah_attr global_route(std::uint16_t lid, const ibv_gid& gid) {
    auto route = route_to(lid);
    route.is_global = 1;
    route.grh = {gid, 0x12345, 0, 9, 0x67};
    return route;
}

bool same(const ibv_gid& left, const ibv_gid& right) {
    return !std::memcmp(&left, &right, sizeof left);
}

struct UdPair : Pair {
    explicit UdPair(const Setting& setting)
        : Pair(setting, {.qp = {.type = IBV_QPT_UD}}),
          ah(a.pd->create_ah(route_to(b.lid))), to_b{ah.get(), b.qp->number(), default_qkey} {}

    /// Whether a good datagram completes the oldest receive, which is @p id.
    bool delivers(std::uint64_t id) const {
        return a.run(datagram(id, {a.at(0, 8)}, to_b)) == success && b.received() == Outcome{id};
    }

    Owner<Ah> ah;
    Destination to_b;
};

} // namespace

TEST_CASE("a datagram lands at offset 40, with a GRH or without") {
    const Each setting;
    const UdPair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const std::size_t mtu = 128U << a.context->query_port().active_mtu;
    const auto data = pattern(mtu);
    a.store(0, data);

    auto route = route_to(b.lid);
    route.sl = 5;
    auto ah = a.pd->create_ah(route);
    b.receive(1, {b.at(0, mtu + grh_size)});
    a.post(with_imm(datagram(2, {a.at(0, mtu)}, {ah.get(), b.qp->number(), default_qkey}), 77));
    CHECK(a.sent() == Outcome{2});
    auto done = b.received();
    REQUIRE(done == Outcome{1});
    CHECK(done.byte_len == mtu + grh_size);
    CHECK(done.wc_flags == IBV_WC_WITH_IMM);
    CHECK(done.imm_data == 77);
    CHECK(done.qp_num == b.qp->number());
    CHECK(done.src_qp == a.qp->number());
    CHECK(done.slid == a.lid);
    CHECK(done.sl == 5);
    CHECK((b.holds(grh_size, data) && b.blank(grh_size + mtu)));

    ah = a.pd->create_ah(global_route(b.lid, b.context->gid()));
    b.receive(3, {b.at(8192, grh_size), b.at(16384, 33)});
    a.post(with_flags(datagram(4, {a.at(0, 33)}, {ah.get(), b.qp->number(), default_qkey}),
                      IBV_SEND_INLINE));
    CHECK(a.sent() == Outcome{4});
    done = b.received();
    REQUIRE(done == Outcome{3});
    CHECK(done.byte_len == 33 + grh_size);
    CHECK(done.wc_flags == IBV_WC_GRH);
    CHECK(b.holds(16384, data.substr(0, 33)));

    ibv_grh grh{};
    std::memcpy(&grh, b.memory.data() + 8192, grh_size);
    CHECK(ntohl(grh.version_tclass_flow) == 0x66712345);
    // BTH, DETH, the padded payload and the ICRC.
    CHECK(ntohs(grh.paylen) == 12 + 8 + 36 + 4);
    CHECK(grh.next_hdr == 0x1b);
    CHECK(grh.hop_limit == 9);
    CHECK(same(grh.sgid, a.context->gid()));
    CHECK(same(grh.dgid, b.context->gid()));

    b.receive(5, {b.at(0, grh_size)});
    CHECK(a.run(datagram(6, {}, pair.to_b)) == success);
    CHECK(b.received().byte_len == grh_size);
}

TEST_CASE("a datagram that cannot be delivered is dropped and counted") {
    const Each setting;
    const UdPair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    a.store(0, pattern(64));

    const auto dropped = [&](const char* reason, Qp& from, std::size_t length,
                             const Destination& to) {
        const host::Counter drops{b.hca, reason};
        post(from, datagram(9, {a.at(0, length)}, to));
        return a.sent() == Outcome{9} && drops.reaches(1) && drops() == 1 && empty(*b.recv_cq);
    };
    const auto port = b.context->query_port();
    CHECK(dropped("dropped_no_receive", *a.qp, 8, pair.to_b));

    b.receive(1, {b.at(0, grh_size + 8)});
    CHECK(dropped("dropped_bad_qkey", *a.qp, 8, {pair.ah.get(), b.qp->number(), 0x1234}));
    CHECK(b.context->query_port().qkey_viol_cntr == port.qkey_viol_cntr + 1);
    CHECK(dropped("dropped_no_qp", *a.qp, 8, {pair.ah.get(), 0xabcdef, default_qkey}));
    CHECK(dropped("dropped_too_long", *a.qp, 9, pair.to_b));

    // The subnet's only partition is at index 0.
    const auto outsider = b.make_qp({.type = IBV_QPT_UD});
    bring_up(*outsider, IBV_QPT_UD, {}, {.pkey_index = 1});
    receive(*outsider, 2, {b.at(0, 1024)});
    CHECK(dropped("dropped_bad_pkey", *a.qp, 8, {pair.ah.get(), outsider->number(), default_qkey}));
    CHECK(b.context->query_port().bad_pkey_cntr == port.bad_pkey_cntr + 1);

    CHECK(b.blank());
    CHECK(pair.delivers(1));

    INFO("a Q_Key with its high bit set stands for the sending QP's own");
    b.receive(3, {b.at(0, 1024)});
    CHECK(a.run(datagram(3, {}, {pair.ah.get(), b.qp->number(), 0x80000000})) == success);
    CHECK(b.received() == Outcome{3});
}

TEST_CASE("a local error stops only the send queue of a UD QP") {
    const Each setting{Each::api_mode};
    const UdPair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const std::size_t mtu = 128U << a.context->query_port().active_mtu;
    const auto back = b.pd->create_ah(route_to(a.lid));

    for (const auto& [local, status] :
         {std::pair{a.at(0, mtu + 1), IBV_WC_LOC_LEN_ERR},
          std::pair{ibv_sge{a.at(0, 8).addr, 8, unknown_key}, IBV_WC_LOC_PROT_ERR}}) {
        a.receive(1, {a.at(8192, 64)});
        b.receive(2, {b.at(0, 8192)});
        a.post({datagram(3, {local}, pair.to_b), unsignalled(datagram(4, {}, pair.to_b))});
        CHECK(a.sent(2) == Outcomes{{3, status}, {4, flushed}});
        CHECK(state_of(*a.qp) == IBV_QPS_SQE);
        CHECK(a.run(datagram(5, {}, pair.to_b)) == flushed);

        CHECK(b.run(datagram(6, {}, {back.get(), a.qp->number(), default_qkey})) == success);
        CHECK(a.received() == Outcome{1});
        CHECK(empty(*b.recv_cq));
        move_to(*a.qp, IBV_QPS_RTS);
        CHECK(pair.delivers(2));
    }
}

TEST_CASE("an address handle needs a port, a GID index and an SL that exist") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};
    const auto good = global_route(node.lid, node.context->gid());
    CHECK(ERRNO_OF(node.pd->create_ah(good)) == 0);

    auto route = good;
    route.port_num = 2;
    CHECK(ERRNO_OF(node.pd->create_ah(route)) == EINVAL);
    route = good;
    route.grh.sgid_index = static_cast<std::uint8_t>(node.context->query_port().gid_tbl_len);
    CHECK(ERRNO_OF(node.pd->create_ah(route)) == EINVAL);
    route = good;
    route.sl = 16;
    CHECK(ERRNO_OF(node.pd->create_ah(route)) == EINVAL);
}

TEST_CASE("each QP in a multicast group gets one copy") {
    const Each setting;
    const UdPair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const End c{setting, setting.second, {}, {.type = IBV_QPT_UD}};
    bring_up(*c.qp, IBV_QPT_UD, {});
    const auto ah = a.pd->create_ah(global_route(group_lid, group));
    const auto data = pattern(100);
    a.store(8192, data);

    const auto multicast = [&](unsigned id, std::initializer_list<const End*> members) {
        CHECK(a.run(datagram(id, {a.at(8192, 100)}, {ah.get(), multicast_qp, default_qkey})) ==
              success);
        for (const auto* member : members) {
            const auto done = member->received();
            CHECK(done == Outcome{id});
            CHECK(done.wc_flags == IBV_WC_GRH);
            CHECK(done.src_qp == a.qp->number());
            CHECK(member->holds(1024 * id + grh_size, data));
            CHECK(member->holds(1024 * id + offsetof(ibv_grh, dgid),
                                {reinterpret_cast<const char*>(group.raw), sizeof group}));
        }
        CHECK((empty(*a.recv_cq) && empty(*b.recv_cq) && empty(*c.recv_cq)));
    };
    for (const auto* end : {&a, &b, &c}) {
        end->qp->attach(group, group_lid);
        for (std::size_t id = 1; id <= 4; ++id)
            end->receive(id, {end->at(1024 * id, 1024)});
    }
    b.qp->attach(group, group_lid);
    multicast(1, {&a, &b, &c});

    CHECK(ERRNO_OF(c.qp->destroy()) == EBUSY);
    multicast(2, {&a, &b, &c});

    b.qp->detach(group, group_lid);
    CHECK(ERRNO_OF(b.qp->detach(group, group_lid)) == EINVAL);
    multicast(3, {&a, &c});

    a.qp->detach(group, group_lid);
    c.qp->detach(group, group_lid);
    CHECK(ERRNO_OF(c.qp->destroy()) == 0);
    CHECK(ERRNO_OF(a.qp->attach(a.context->gid(), group_lid)) == EINVAL);
    CHECK(ERRNO_OF(a.qp->attach(group, a.lid)) == EINVAL);
    CHECK(ERRNO_OF(a.make_qp()->attach(group, group_lid)) == EINVAL);
}

TEST_CASE("UC sends and writes, and loses whole messages in silence") {
    const Each setting;
    const Pair pair{setting, {.qp = {.type = IBV_QPT_UC}}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto data = pattern(3 * path_mtu + 1);
    const auto source = a.at(0, data.size());
    a.store(0, data);

    const host::Counter drops{b.hca, "dropped_no_receive"};
    CHECK(a.run(send_wr(1, {source})) == success);
    REQUIRE(drops.reaches(1));

    b.receive(1, {b.at(0, 4096)});
    b.receive(2);
    a.post({with_imm(send_wr(2, {source}), 7), write_wr(3, {source}, b.remote(4096)),
            write_wr(4, {source}, {b.remote(16384).addr, unknown_key}),
            with_imm(write_wr(5, {source}, b.remote(8192)), 8)});
    CHECK(a.sent(4) == series(2, 5));
    for (const std::uint32_t id : {1U, 2U}) {
        const auto done = b.received();
        CHECK(done == Outcome{id});
        CHECK(done.byte_len == data.size());
        CHECK(done.imm_data == 6 + id);
    }
    CHECK((b.holds(0, data) && b.holds(4096, data) && b.holds(8192, data) && b.blank(12288)));

    INFO("a local error stops the send queue until the QP returns to RTS");
    a.post({send_wr(6, {{source.addr, 8, unknown_key}}), send_wr(7, {})});
    CHECK(a.sent(2) == Outcomes{{6, IBV_WC_LOC_PROT_ERR}, {7, flushed}});
    CHECK(state_of(*a.qp) == IBV_QPS_SQE);
    move_to(*a.qp, IBV_QPS_RTS);
    b.receive(3);
    CHECK(a.run(send_wr(8, {})) == success);
    CHECK(b.received() == Outcome{3});
}
