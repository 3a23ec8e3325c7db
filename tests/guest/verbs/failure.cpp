// SPDX-License-Identifier: MIT
// RC requests that are accepted and then fail: statuses, events, flushes and retries.
#include "support/verbs/rig.hpp"

using namespace verbs;

namespace {

/// A WRITE, a READ and an atomic between the same places.
std::vector<Request> one_sided(ibv_sge local, Remote remote) {
    return {write_wr(1, {local}, remote), read_wr(2, {local}, remote), add_wr(3, local, remote, 1)};
}

void check_local_failure(Pair& pair, const Request& request, ibv_wc_status status) {
    INFO("opcode " << request.opcode);
    CHECK(pair.a.run(unsignalled(request)) == status);
    CHECK(state_of(*pair.a.qp) == IBV_QPS_ERR);
    CHECK(state_of(*pair.b.qp) == IBV_QPS_RTS);
    pair.reconnect();
}

void check_remote_failure(Pair& pair, const Request& request, ibv_wc_status status,
                          ibv_event_type event) {
    INFO("opcode " << request.opcode);
    CHECK(pair.a.run(unsignalled(request)) == status);
    CHECK(pair.b.event() == Event{event, pair.b.qp.get()});
    CHECK(state_of(*pair.a.qp) == IBV_QPS_ERR);
    CHECK(state_of(*pair.b.qp) == IBV_QPS_ERR);
    CHECK(pair.b.blank());
    pair.reconnect();
}

void check_access_error(Pair& pair, const Request& request) {
    check_remote_failure(pair, request, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

void check_invalid_request(Pair& pair, const Request& request) {
    check_remote_failure(pair, request, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
}

} // namespace

TEST_CASE("a bad local key gives LOC_PROT_ERR and spares the peer") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto start = a.at(0, 8).addr;
    a.store(0, pattern(8));

    for (const auto& request : one_sided({start, 8, a.mr->lkey() ^ 1}, b.remote(0)))
        check_local_failure(pair, request, IBV_WC_LOC_PROT_ERR);
    CHECK(std::exchange(b.word(0), 0) == 1);

    b.receive(1, {b.at(0, 64)});
    check_local_failure(pair, send_wr(4, {a.at(0, 8), a.at(a.memory.size() - 7, 8)}),
                        IBV_WC_LOC_PROT_ERR);
    b.word(0) = 0;
    check_local_failure(pair, write_wr(5, {{start - 1, 8, a.mr->lkey()}}, b.remote(0)),
                        IBV_WC_LOC_PROT_ERR);

    const auto other_pd = a.context->create_pd();
    const auto foreign = other_pd->register_memory(a.memory.data(), 8, full_access);
    check_local_failure(pair, write_wr(6, {{start, 8, foreign->lkey()}}, b.remote(0)),
                        IBV_WC_LOC_PROT_ERR);
    CHECK(b.blank());

    const auto read_only = a.pd->register_memory(a.memory.data(), 8, 0);
    pair.warm(write_wr(7, {{start, 8, read_only->lkey()}}, b.remote(64)));
    check_local_failure(pair, read_wr(8, {{start, 8, read_only->lkey()}}, b.remote(0)),
                        IBV_WC_LOC_PROT_ERR);
    CHECK(a.holds(0, pattern(8)));
}

TEST_CASE("a bad remote key gives REM_ACCESS_ERR and QP_ACCESS_ERR") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto [start, rkey] = b.remote(0);
    const auto local = a.at(0, 8);
    a.store(0, pattern(4096));

    for (const auto& request : one_sided(local, {start, rkey ^ 1}))
        check_access_error(pair, request);
    check_access_error(pair, write_wr(1, {local}, {start - 1, rkey}));
    check_access_error(pair, write_wr(2, {a.at(0, 4096)}, b.remote(b.memory.size() - 4095)));
    check_access_error(pair, read_wr(3, {local}, {UINT64_MAX - 3, rkey}));
    check_access_error(pair, add_wr(4, local, b.remote(b.memory.size()), 1));

    const auto other_pd = b.context->create_pd();
    const auto foreign = other_pd->register_memory(b.memory.data(), 8, full_access);
    check_access_error(pair, write_wr(5, {local}, {start, foreign->rkey()}));
}

TEST_CASE("the responder judges and executes a READ or an atomic before its lkey is checked") {
    const Each setting{Each::api_mode};
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const ibv_sge bad{a.at(0, 8).addr, 8, unknown_key};
    const Remote unknown{b.remote(0).addr, unknown_key};

    check_access_error(pair, read_wr(1, {bad}, unknown));
    check_access_error(pair, swap_wr(2, bad, unknown, 0, 1));
    check_invalid_request(pair, add_wr(3, bad, b.remote(1), 1));
    check_local_failure(pair, write_wr(4, {bad}, unknown), IBV_WC_LOC_PROT_ERR);

    b.word(0) = 2;
    check_local_failure(pair, swap_wr(5, bad, b.remote(0), 2, 3), IBV_WC_LOC_PROT_ERR);
    CHECK(b.word(0) == 3);
    CHECK(a.blank());
}

TEST_CASE("the receive of a WRITE with an immediate reports a bad remote key") {
    const Each setting{Each::api_mode};
    Pair pair{setting, {.srq = GENERATE(std::optional<SrqSpec>{}, SrqSpec{})}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto write = with_imm(write_wr(1, {a.at(0, 8)}, {b.remote(0).addr, unknown_key}), 7);
    a.store(0, pattern(8));

    b.receive(2);
    CHECK(a.run(write) == IBV_WC_REM_ACCESS_ERR);
    CHECK(b.received() == Outcome{2, IBV_WC_LOC_ACCESS_ERR});
    CHECK((state_of(*b.qp) == IBV_QPS_ERR && b.blank()));
    if (!b.srq) {
        INFO("with no receive, an event does");
        CHECK(b.no_event());
        pair.reconnect();
        check_access_error(pair, write);
    }
}

TEST_CASE("each remote operation needs its right in the region") {
    const Each setting{Each::api_mode};
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    constexpr unsigned rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
                                   IBV_ACCESS_REMOTE_ATOMIC};

    for (std::size_t i = 0; i < 3; ++i) {
        const auto mr = b.pd->register_memory(b.memory.data(), 8, full_access & ~rights[i]);
        const auto requests = one_sided(a.at(0, 8), {b.remote(0).addr, mr->rkey()});
        pair.warm(requests[(i + 1) % 3]);
        b.word(0) = 0;
        a.word(0) = 7;
        check_access_error(pair, requests[i]);
        CHECK(a.word(0) == 7);
    }
}

TEST_CASE("each remote operation needs its right in the QP") {
    const Each setting{Each::api_mode};
    Pair pair{setting};
    constexpr unsigned rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
                                   IBV_ACCESS_REMOTE_ATOMIC};
    const auto requests = one_sided(pair.a.at(0, 8), pair.b.remote(0));
    pair.a.word(0) = 7;

    for (std::size_t i = 0; i < 3; ++i) {
        // Taken away from under a warmed lane, then never given.
        ibv_qp_attr attr{};
        attr.qp_access_flags = pair.spec.b.access = remote_access & ~rights[i];
        pair.b.qp->modify(attr, IBV_QP_ACCESS_FLAGS);
        check_invalid_request(pair, requests[i]);
        pair.spec.b.access = remote_access;
        check_invalid_request(pair, requests[i]);
    }
    CHECK(pair.a.word(0) == 7);
}

TEST_CASE("an atomic must be aligned and have eight bytes for its result") {
    const Each setting;
    Pair pair{setting};
    check_invalid_request(pair, add_wr(1, pair.a.at(0, 8), pair.b.remote(1), 1));
    check_invalid_request(pair, swap_wr(2, pair.a.at(0, 8), pair.b.remote(4), 0, 1));
    check_local_failure(pair, add_wr(3, pair.a.at(0, 4), pair.b.remote(0), 1), IBV_WC_LOC_LEN_ERR);
    CHECK(pair.b.blank());
}

TEST_CASE("READ and atomics need resources at both ends") {
    const Each setting{Each::api_mode};
    Pair pair{setting, {.a = {.rd_atomic = 0}}};
    const auto requests = one_sided(pair.a.at(0, 8), pair.b.remote(0));
    check_local_failure(pair, requests[1], IBV_WC_LOC_QP_OP_ERR);
    pair.spec.a.rd_atomic = 1;
    pair.spec.b.dest_rd_atomic = 0;
    check_local_failure(pair, requests[2], IBV_WC_LOC_QP_OP_ERR);
    check_invalid_request(pair, requests[1]);
    pair.spec.b.dest_rd_atomic = 1;
    check_invalid_request(pair, requests[2]);

    INFO("with one resource, many requests wait their turn");
    std::vector<Request> list;
    for (std::uint64_t id = 1; id <= 20; ++id)
        list.push_back(id % 2 ? add_wr(id, pair.a.at(0, 8), pair.b.remote(0), 1)
                              : read_wr(id, {pair.a.at(64, 3000)}, pair.b.remote(64)));
    pair.a.post(list);
    CHECK(pair.a.sent(20) == series(1, 20));
    CHECK(pair.b.word(0) == 10);
}

TEST_CASE("a receive that cannot take the message fails at both ends") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    a.store(0, pattern(4096));

    const auto check = [&](ibv_sge buffer, std::size_t length, ibv_wc_status here,
                           ibv_wc_status there) {
        b.receive(1, {buffer});
        b.receive(2, {b.at(0, 4096)});
        CHECK(a.run(send_wr(3, {a.at(0, length)})) == there);
        CHECK(b.received(2) == Outcomes{{1, here}, {2, flushed}});
        CHECK(state_of(*b.qp) == IBV_QPS_ERR);
        pair.reconnect();
    };
    check(b.at(0, 63), 64, IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
    CHECK(b.blank(63));
    check(b.at(0, 3 * path_mtu), 3 * path_mtu + 1, IBV_WC_LOC_LEN_ERR, IBV_WC_REM_INV_REQ_ERR);
    CHECK(b.blank(3 * path_mtu));

    const auto start = b.at(8192, 0).addr;
    const auto read_only = b.pd->register_memory(b.memory.data() + 8192, 64, 0);
    check({start, 64, b.mr->lkey() ^ 1}, 64, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
    check({start, 64, read_only->lkey()}, 64, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
    CHECK(b.blank(8192));
    check(b.at(b.memory.size() - 63, 64), 64, IBV_WC_LOC_PROT_ERR, IBV_WC_REM_OP_ERR);
}

TEST_CASE("an error flushes all later requests in order, unsignalled ones too") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto data = pattern(8);
    a.store(0, data);
    a.receive(20);
    b.receive(21);

    std::vector list{write_wr(1, {a.at(0, 8)}, b.remote(0)),
                     write_wr(2, {a.at(0, 8)}, {b.remote(8).addr, unknown_key})};
    for (std::uint64_t id = 3; id <= 12; ++id) {
        const auto request = write_wr(id, {a.at(0, 8)}, b.remote(8));
        list.push_back(id % 2 ? request : unsignalled(request));
    }
    a.post(list);

    CHECK(a.sent(2) == Outcomes{{1, success}, {2, IBV_WC_REM_ACCESS_ERR}});
    CHECK(a.sent(10) == series(3, 12, flushed));
    CHECK(a.received() == Outcome{20, flushed});
    CHECK(b.received() == Outcome{21, flushed});
    CHECK(b.event() == Event{IBV_EVENT_QP_ACCESS_ERR, b.qp.get()});
    CHECK((b.holds(0, data) && b.blank(8)));

    a.post(unsignalled(write_wr(13, {a.at(0, 8)}, b.remote(8))));
    const auto done = a.sent();
    CHECK(done == Outcome{13, flushed});
    CHECK(done.qp_num == a.qp->number());
    CHECK((empty(*a.send_cq) && b.no_event() && b.blank(8)));
}

TEST_CASE("a move to ERR flushes what is posted, before it and after") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;

    for (std::uint64_t id = 1; id <= 8; ++id)
        a.receive(id, {a.at(0, 8)});
    a.post({send_wr(1, {}), unsignalled(send_wr(2, {}))});
    move_to(*a.qp, IBV_QPS_ERR);
    a.receive(9, {a.at(0, 8)});
    a.post(write_wr(3, {a.at(0, 8)}, b.remote(0)));

    CHECK(a.received(9) == series(1, 9, flushed));
    CHECK(a.sent(3) == series(1, 3, flushed));
    CHECK((empty(*a.recv_cq) && empty(*a.send_cq) && a.no_event()));
}

TEST_CASE("rnr_retry counts the retries for want of a receive") {
    const Each setting;
    Pair pair{setting, {.a = {.rnr_retry = 0}}};
    const auto& a = pair.a;
    const auto& b = pair.b;

    for (const unsigned retries : {0U, 1U}) {
        const host::Counter naks{b.hca, "rnr_naks_sent"};
        a.post({send_wr(1, {a.at(0, 8)}), send_wr(2, {})});
        CHECK(a.sent(2) == Outcomes{{1, IBV_WC_RNR_RETRY_EXC_ERR}, {2, flushed}});
        CHECK(naks() == retries + 1);
        CHECK(state_of(*b.qp) == IBV_QPS_RTS);
        pair.spec.a.rnr_retry = retries ? 7 : 1;
        pair.spec.b.min_rnr_timer = 10;
        pair.reconnect();
    }

    INFO("7 means for ever");
    const host::Counter naks{b.hca, "rnr_naks_sent"};
    const auto data = pattern(3000);
    a.store(0, data);
    a.post(with_imm(write_wr(3, {a.at(0, 3000)}, b.remote(0)), 1));
    CHECK(naks.reaches(10));
    CHECK(empty(*a.send_cq));
    b.receive(4);
    CHECK(a.sent() == Outcome{3});
    CHECK(b.received().byte_len == 3000);
    CHECK(b.holds(0, data));
}

TEST_CASE("a peer that does not answer gives RETRY_EXC_ERR") {
    const Each setting;
    Pair pair{setting};
    auto& a = pair.a;
    auto& b = pair.b;
    a.store(0, pattern(8));

    const auto check = [&](const std::function<void()>& silence) {
        shorten_retries(*a.qp);
        silence();

        const host::Counter timeouts{a.hca, "ack_timeouts"};
        a.post({write_wr(1, {a.at(0, 8)}, b.remote(0)), unsignalled(send_wr(2, {}))});
        CHECK(a.sent(2) == Outcomes{{1, IBV_WC_RETRY_EXC_ERR}, {2, flushed}});
        CHECK(timeouts() == 3);
        CHECK(b.blank());
    };
    check([&] { move_to(*b.qp, IBV_QPS_ERR); });
    pair.reconnect();
    check([&] { move_to(*b.qp, IBV_QPS_RESET); });
    pair.reconnect();
    check([&] { b.qp->destroy(); });
}

TEST_CASE("a badly connected pair fails on every path") {
    const Each setting{Each::api_mode};

    SECTION("the sender is ahead of the PSN that its peer expects") {
        Pair pair{
            setting,
            {.a = {.timeout = 8, .retry_cnt = 1, .psn = 100}, .b = {.psn = 50}, .warm = false}};
        pair.a.store(0, pattern(8));
        CHECK(pair.a.run(write_wr(1, {pair.a.at(0, 8)}, pair.b.remote(0))) == IBV_WC_RETRY_EXC_ERR);
        CHECK(pair.b.blank());
    }
    SECTION("the sender's MTU is the larger") {
        Pair pair{setting, {.a = {.mtu = IBV_MTU_2048}, .warm = false}};
        for (std::uint64_t id = 0; id < 8; ++id)
            CHECK(pair.a.run(write_wr(id, {pair.a.at(0, 8)}, pair.b.remote(0))) == success);
        CHECK(pair.a.run(write_wr(8, {pair.a.at(0, 4096)}, pair.b.remote(0))) ==
              IBV_WC_REM_INV_REQ_ERR);
    }
}
