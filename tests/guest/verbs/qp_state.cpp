// SPDX-License-Identifier: MIT
// The QP state machine: transitions, attributes, draining and purging.
#include "support/verbs/rig.hpp"

#include <cstring>

using namespace verbs;

namespace {

constexpr ibv_qp_type transports[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
constexpr ibv_qp_state states[] = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                   IBV_QPS_SQD,   IBV_QPS_SQE,  IBV_QPS_ERR};

/// From qp_state_table in Linux's drivers/infiniband/core/verbs.c.
bool allowed(ibv_qp_state from, ibv_qp_state to) {
    switch (to) {
    case IBV_QPS_RESET:
        return true;
    case IBV_QPS_INIT:
        return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
        return from == IBV_QPS_RTR || from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    case IBV_QPS_SQD:
        return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    case IBV_QPS_ERR:
        return from != IBV_QPS_RESET;
    default:
        return false;
    }
}

/// An adapter may refuse to leave SQD until it has drained, which rxe does in a tasklet.
void await_drain(Qp& qp) {
    REQUIRE(
        host::eventually([&] { return state_of(qp) != IBV_QPS_SQD || !qp.query().sq_draining; }));
}

void put_in(Qp& qp, ibv_qp_type type, Address peer, ibv_qp_state state) {
    await_drain(qp);
    move_to(qp, IBV_QPS_RESET);
    bring_up(qp, type, peer, {}, state);
    if (state > IBV_QPS_RTS)
        move_to(qp, state);
    await_drain(qp);
}

} // namespace

TEST_CASE("exactly the transitions of the state diagram are allowed") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};

    for (const auto type : transports) {
        const auto qp = node.make_qp({.type = type});
        const Address self{node.lid, qp->number()};
        for (const auto from : states) {
            if (from == IBV_QPS_SQE)
                continue;
            for (const auto to : states) {
                CAPTURE(type, from, to);
                put_in(*qp, type, self, from);
                const Transition step{type, to, {}, self};
                const int mask = to == IBV_QPS_RTS && from >= to ? IBV_QP_STATE : step.mask;
                CHECK(ERRNO_OF(qp->modify(step.attr, mask)) == (allowed(from, to) ? 0 : EINVAL));
                CHECK(state_of(*qp) == (allowed(from, to) ? to : from));
            }
        }
    }
}

TEST_CASE("a transition needs all of its attributes, and takes no strange ones") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};

    for (const auto type : transports) {
        const auto qp = node.make_qp({.type = type});
        for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            const Transition step{type, state, {}, {node.lid, qp->number()}};
            for (int bit = IBV_QP_STATE << 1; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
                CAPTURE(type, state, bit);
                if (step.mask & bit)
                    CHECK(ERRNO_OF(qp->modify(step.attr, step.mask & ~bit)) == EINVAL);
            }
            const int strange = type == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
            CHECK(ERRNO_OF(qp->modify(step.attr, step.mask | strange)) == EINVAL);
            qp->modify(step.attr, step.mask);
        }
    }
}

TEST_CASE("attributes out of range are refused and change nothing") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};
    const auto qp = node.make_qp();
    const auto device = node.context->query_device();
    const auto port = node.context->query_port();
    const auto too_many_reads = static_cast<std::uint8_t>(device.max_qp_init_rd_atom + 1);
    const auto too_many_answers = static_cast<std::uint8_t>(device.max_qp_rd_atom + 1);

    Transition step{IBV_QPT_RC, IBV_QPS_INIT};
    const auto refusal = [&](auto ibv_qp_attr::*field, auto value, int also = 0) {
        auto attr = step.attr;
        attr.*field = static_cast<std::remove_reference_t<decltype(attr.*field)>>(value);
        return ERRNO_OF(qp->modify(attr, step.mask | also));
    };
    const auto advance = [&](ibv_qp_state state) {
        REQUIRE(state_of(*qp) == step.attr.qp_state - 1);
        qp->modify(step.attr, step.mask);
        step = {IBV_QPT_RC, state, {}, {node.lid, qp->number()}};
    };

    CHECK(refusal(&ibv_qp_attr::port_num, 0) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::port_num, device.phys_port_cnt + 1) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::pkey_index, port.pkey_tbl_len) == EINVAL);
    advance(IBV_QPS_RTR);

    CHECK(refusal(&ibv_qp_attr::path_mtu, 0) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::path_mtu, port.max_mtu + 1) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::dest_qp_num, 1 << 24) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::max_dest_rd_atomic, too_many_answers) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::min_rnr_timer, 32) == EINVAL);
    auto route = step.attr.ah_attr;
    route.sl = 16;
    CHECK(refusal(&ibv_qp_attr::ah_attr, route) == EINVAL);
    step.attr.alt_ah_attr = step.attr.ah_attr;
    step.attr.alt_port_num = 1;
    CHECK(refusal(&ibv_qp_attr::alt_ah_attr, route, IBV_QP_ALT_PATH) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::alt_timeout, 32, IBV_QP_ALT_PATH) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::alt_pkey_index, port.pkey_tbl_len, IBV_QP_ALT_PATH) == EINVAL);
    advance(IBV_QPS_RTS);

    CHECK(refusal(&ibv_qp_attr::timeout, 32) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::retry_cnt, 8) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::rnr_retry, 8) == EINVAL);
    CHECK(refusal(&ibv_qp_attr::max_rd_atomic, too_many_reads) == EINVAL);
    advance(IBV_QPS_RTS);
    CHECK(qp->query().max_rd_atomic == device.max_qp_init_rd_atom);
    CHECK(qp->query().max_dest_rd_atomic == device.max_qp_rd_atom);
}

TEST_CASE("a query returns what was set") {
    const Each setting{Each::api_only};
    const Path path{IBV_MTU_512, 17, 5, 4, 9, 2, 8, 6, 0, IBV_ACCESS_REMOTE_READ, 0x123456};
    const End end{setting, setting.first, {}, {.cap = {5, 9, 3, 2, 40}}};
    bring_up(*end.qp, IBV_QPT_RC, {77, 0xabcdef}, path);

    const auto attr = end.qp->query();
    CHECK(attr.qp_state == IBV_QPS_RTS);
    CHECK(attr.path_mtu == path.mtu);
    CHECK(attr.timeout == path.timeout);
    CHECK(attr.retry_cnt == path.retry_cnt);
    CHECK(attr.rnr_retry == path.rnr_retry);
    CHECK(attr.min_rnr_timer == path.min_rnr_timer);
    CHECK(attr.max_rd_atomic == path.rd_atomic);
    CHECK(attr.max_dest_rd_atomic == path.dest_rd_atomic);
    CHECK(attr.qp_access_flags == path.access);
    CHECK(attr.sq_psn == path.psn);
    CHECK(attr.rq_psn == path.psn);
    CHECK(attr.ah_attr.sl == path.sl);
    CHECK(attr.ah_attr.dlid == 77);
    CHECK(attr.dest_qp_num == 0xabcdef);
    CHECK(attr.port_num == 1);

    const auto granted = end.qp->cap();
    CHECK(std::memcmp(&attr.cap, &granted, sizeof granted) == 0);
    CHECK(granted.max_send_wr == 8);
    CHECK(granted.max_recv_wr == 16);
    CHECK(granted.max_send_sge >= 3);
    CHECK(granted.max_recv_sge >= 2);
    CHECK(granted.max_inline_data >= 40);
}

TEST_CASE("a QP in RTR receives, and reports its first packet once") {
    const Each setting;
    const End a{setting, setting.first, {}, {}};
    const End b{setting, setting.second, {}, {}};
    bring_up(*a.qp, IBV_QPT_RC, b.address());
    bring_up(*b.qp, IBV_QPT_RC, a.address(), {}, IBV_QPS_RTR);

    for (std::uint64_t id = 0; id < 8; ++id) {
        b.receive(id, {b.at(0, 8)});
        CHECK(a.run(send_wr(id, {a.at(0, 8)})) == success);
        CHECK(b.received() == Outcome{id});
        if (id == 0)
            CHECK(b.event() == Event{IBV_EVENT_COMM_EST, b.qp.get()});
    }
    CHECK(b.no_event());
}

TEST_CASE("SQD finishes what has started and holds the rest") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const Event drained{IBV_EVENT_SQ_DRAINED, a.qp.get()};
    a.store(0, pattern(8));

    const host::Counter naks{b.hca, "rnr_naks_sent"};
    a.post(send_wr(1, {}));
    REQUIRE(naks.reaches(1));
    start_draining(*a.qp);
    a.post(write_wr(2, {a.at(0, 8)}, b.remote(0)));
    CHECK(a.qp->query().sq_draining);
    CHECK(a.no_event());

    b.receive(1);
    CHECK(a.event() == drained);
    CHECK(a.sent() == Outcome{1});
    CHECK(b.received() == Outcome{1});
    CHECK_FALSE(a.qp->query().sq_draining);

    INFO("a drained QP still answers its peer");
    CHECK(b.run(read_wr(3, {b.at(64, 8)}, a.remote(0))) == success);
    CHECK((empty(*a.send_cq) && b.blank(0, 8)));
    move_to(*a.qp, IBV_QPS_RTS);
    CHECK(a.sent() == Outcome{2});

    INFO("an idle QP drains at once, and its lane closes");
    pair.warm(write_wr(4, {a.at(0, 8)}, b.remote(0)));
    start_draining(*a.qp);
    CHECK(a.event() == drained);
    a.post(write_wr(5, {a.at(0, 8)}, b.remote(128)));
    CHECK((empty(*a.send_cq) && b.blank(128)));
    move_to(*a.qp, IBV_QPS_RTS);
    CHECK(a.sent() == Outcome{5});

    INFO("there is no event unless it was asked for");
    move_to(*a.qp, IBV_QPS_SQD);
    CHECK_FALSE(a.qp->query().sq_draining);
    CHECK(a.no_event());
}

TEST_CASE("RESET and destroy purge that QP's completions and leave the others in order") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto [other_a, other_b] = pair.add_connection();
    a.store(0, pattern(8));

    // Odd ids are the pair's. A sender's event shows that its completion is in the CQ.
    const auto interleave = [&, &from = *other_a, &to = *other_b] {
        for (std::uint64_t id = 1; id <= 6; ++id) {
            receive(id % 2 ? *b.qp : to, id, {b.at(0, 8)});
            a.send_cq->arm(false);
            post(id % 2 ? *a.qp : from, send_wr(id, {a.at(0, 8)}));
            REQUIRE(a.woken() == a.send_cq.get());
        }
    };
    const auto check_purged = [&] {
        const Outcomes others{{2}, {4}, {6}};
        CHECK(a.sent(3) == others);
        CHECK(b.received(3) == others);
        CHECK((empty(*a.send_cq) && empty(*b.recv_cq)));
    };

    interleave();
    a.post({send_wr(7, {}), write_wr(9, {a.at(0, 8)}, b.remote(64))});
    a.receive(11, {a.at(64, 8)});
    move_to(*a.qp, IBV_QPS_RESET);
    move_to(*b.qp, IBV_QPS_RESET);
    check_purged();

    INFO("the old work never runs");
    pair.reconnect();
    a.receive(12, {a.at(128, 8)});
    CHECK(b.run(send_wr(13, {b.at(0, 8)})) == success);
    CHECK(a.received() == Outcome{12});
    CHECK((a.blank(64, 8) && b.blank(64) && empty(*a.send_cq) && empty(*b.recv_cq)));

    interleave();
    a.qp->destroy();
    b.qp->destroy();
    check_purged();
}

TEST_CASE("one CQ serves both queues, and a purge frees its room") {
    const Each setting{Each::api_mode};
    const Node node{setting, setting.first};
    const auto cq = node.context->create_cq({.entries = 8});
    const auto qp = node.make_qp({.send_cq = cq.get(), .recv_cq = cq.get()});

    for (int round = 0; round < 3; ++round) {
        move_to(*qp, IBV_QPS_RESET);
        bring_up(*qp, IBV_QPT_RC, {node.lid, qp->number()});
        for (std::uint64_t id = 0; id < cq->capacity(); ++id)
            receive(*qp, id);
        move_to(*qp, IBV_QPS_ERR);
    }
    CHECK(next(*cq, cq->capacity()) == series(0, cq->capacity() - 1, flushed));
    post(*qp, send_wr(100, {}));
    CHECK(next(*cq) == Outcome{100, flushed});
    CHECK(node.no_event());
}
