// SPDX-License-Identifier: MIT
// SRQ and XRC.
#include "support/verbs/xrc.hpp"

#include <atomic>
#include <future>
#include <set>

using namespace verbs;

namespace {

/// A file to name a domain by, already unlinked.
struct DomainFile : host::File {
    DomainFile() : File(std::filesystem::temp_directory_path(), O_TMPFILE | O_RDWR) {}
};

} // namespace

TEST_CASE("QPs on an SRQ take its entries in order") {
    const Each setting;
    Pair pair{setting, {.srq = SrqSpec{.entries = 4}}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto [other_a, other_b] = pair.add_connection();
    const auto depth = b.srq->query().max_wr;
    const auto data = pattern(2000);
    a.store(0, data);

    CHECK(b.qp->try_receive({{1}}) == Posted{EINVAL, 0});
    CHECK(b.srq->try_receive({{1, Sges(b.srq->query().max_sge + 1, b.at(0, 1))}}) ==
          Posted{EINVAL, 0});
    for (std::uint64_t id = 0; id < depth; ++id)
        b.receive(id, {b.at(0, 1000), b.at(4096, 1000)});

    constexpr std::uint64_t messages = 20;
    for (unsigned id = 0; id < messages; ++id) {
        CHECK(b.srq->try_receive({{99}}) == Posted{ENOMEM, 0});
        post(id % 3 ? *a.qp : *other_a, send_wr(id, {a.at(id, 1500)}));
        CHECK(a.sent() == Outcome{id});
        const auto done = b.received();
        CHECK(done == Outcome{id});
        CHECK(done.qp_num == (id % 3 ? b.qp : other_b)->number());
        CHECK(b.holds(0, data.substr(id, 1000)));
        CHECK(b.holds(4096, data.substr(id + 1000, 500)));
        b.receive(id + depth, {b.at(0, 1000), b.at(4096, 1000)});
    }
    CHECK(pair.took_lane(messages));
    CHECK(ERRNO_OF(b.srq->destroy()) == EBUSY);
}

TEST_CASE("a QP in error leaves the SRQ to the others, and each arming gives one event") {
    const Each setting;
    Pair pair{setting, {.srq = SrqSpec{}}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto [other_a, other_b] = pair.add_connection();
    for (std::uint64_t id = 1; id <= 10; ++id)
        b.receive(id, {b.at(0, 8)});

    move_to(*other_b, IBV_QPS_ERR);
    CHECK(b.event() == Event{IBV_EVENT_QP_LAST_WQE_REACHED, other_b.get()});
    CHECK(empty(*b.recv_cq));

    std::uint64_t id = 0;
    const auto consume = [&](unsigned count) {
        for (; count; --count) {
            CHECK(a.run(send_wr(++id, {a.at(0, 8)})) == success);
            CHECK(b.received() == Outcome{id});
        }
    };
    for (const unsigned limit : {8U, 3U}) {
        b.srq->set_limit(limit);
        CHECK(b.srq->query().srq_limit == limit);
        consume(2);
        CHECK(b.no_event());
        consume(1);
        CHECK(b.event() == Event{IBV_EVENT_SRQ_LIMIT_REACHED, b.srq.get()});
        CHECK(b.srq->query().srq_limit == 0);
        consume(2);
        CHECK(b.no_event());
    }
    INFO("only the two that crossed the limit needed the engine");
    CHECK(pair.took_lane(8));
    CHECK(ERRNO_OF(b.srq->set_limit(b.srq->query().max_wr + 1)) == EINVAL);
}

TEST_CASE("an SRQ gets back the entries of purged completions, and outlasts a slow poller") {
    const Each setting{Each::api_mode};
    Pair pair{setting, {.srq = SrqSpec{.entries = 4}}};
    const auto& a = pair.a;
    const auto& b = pair.b;

    const auto lazy_cq = b.context->create_cq({.channel = b.channel.get()});
    const auto from = a.make_qp();
    const auto to = b.make_qp({.recv_cq = lazy_cq.get(), .srq = b.srq.get()});
    bring_up(*from, IBV_QPT_RC, {b.lid, to->number()});
    bring_up(*to, IBV_QPT_RC, {a.lid, from->number()});
    const auto leave_unpolled = [&](std::uint64_t id) {
        b.receive(id);
        lazy_cq->arm(false);
        post(*from, send_wr(id, {}));
        CHECK(a.sent() == Outcome{id});
        CHECK(b.woken() == lazy_cq.get());
    };

    leave_unpolled(100);
    for (std::uint64_t id = 0; id < 40; ++id) {
        b.receive(id);
        CHECK(a.run(send_wr(id, {})) == success);
        CHECK(b.received() == Outcome{id});
    }
    CHECK(next(*lazy_cq) == Outcome{100});

    leave_unpolled(101);
    leave_unpolled(102);
    to->destroy();
    CHECK(empty(*lazy_cq));
    const std::vector<Receive> all(b.srq->query().max_wr);
    CHECK(b.srq->try_receive(all) == Posted{0, all.size()});
}

TEST_CASE("an SRQ's buffers are in its own PD, and it serves UD as well") {
    const Each setting{Each::api_mode};
    const Node a{setting, setting.first};
    const Node b{setting, setting.second};
    const auto pd = b.context->create_pd();
    const auto mr = pd->register_memory(b.memory.data(), 4096, IBV_ACCESS_LOCAL_WRITE);
    const auto srq = pd->create_srq({});
    const auto ah = a.pd->create_ah(route_to(b.lid));
    const auto data = pattern(64);
    a.store(0, data);

    for (const auto type : {IBV_QPT_RC, IBV_QPT_UD}) {
        const auto from = a.make_qp({.type = type});
        const auto to = b.make_qp({.type = type, .srq = srq.get()});
        bring_up(*from, type, {b.lid, to->number()});
        bring_up(*to, type, {a.lid, from->number()});
        for (unsigned id = 0; id < 8; ++id) {
            auto request = send_wr(id, {a.at(id, 32)});
            if (type == IBV_QPT_UD)
                request.to = {ah.get(), to->number(), default_qkey};
            receive(*srq, id, {{b.at(0, 0).addr, 128, mr->lkey()}});
            post(*from, request);
            CHECK(a.sent() == Outcome{id});
            CHECK(b.received() == Outcome{id});
            CHECK(b.holds(type == IBV_QPT_UD ? grh_size : 0, data.substr(id, 32)));
        }
    }
}

TEST_CASE("one XRC connection reaches each SRQ of a domain, and no other") {
    const Each setting;
    const End a{setting, setting.first, {}, xrc_sender};
    const XrcNode b{setting, -1};
    const auto second = b.make_srq();
    const auto target = b.accept(a);
    const auto data = pattern(3000);
    a.store(0, data);

    receive(*b.srq, 1, {b.at(0, 4096)});
    receive(*second, 2, {b.at(4096, 4096)});
    a.post({to_srq(with_imm(send_wr(1, {a.at(0, 3000)}), 5), second->number()),
            to_srq(send_wr(2, {a.at(1, 10)}), b.srq->number())});
    CHECK(a.sent(2) == series(1, 2));
    const auto done = b.received();
    CHECK(done == Outcome{2});
    CHECK(done.byte_len == 3000);
    CHECK(done.imm_data == 5);
    CHECK(done.qp_num == target->number());
    CHECK(b.received() == Outcome{1});
    CHECK((b.holds(4096, data) && b.holds(0, data.substr(1, 10))));

    INFO("keys are checked against the PD of the SRQ that is named");
    a.post({to_srq(write_wr(3, {a.at(0, 3000)}, b.remote(8192)), second->number()),
            to_srq(read_wr(4, {a.at(4096, 3000)}, b.remote(8192)), second->number()),
            to_srq(add_wr(5, a.at(8192, 8), b.remote(16384), 9), second->number())});
    CHECK(a.sent(3) == series(3, 5));
    CHECK(a.holds(4096, data));
    CHECK(b.word(16384) == 9);
    CHECK(ERRNO_OF(b.xrcd->destroy()) == EBUSY);
    CHECK(a.qp->try_receive({{1}}) == Posted{EINVAL, 0});

    const XrcNode stranger{setting, -1};
    receive(*stranger.srq, 6, {stranger.at(0, 64)});
    CHECK(a.run(to_srq(send_wr(6, {a.at(0, 8)}), stranger.srq->number())) ==
          IBV_WC_REM_INV_REQ_ERR);
    CHECK((empty(*stranger.recv_cq) && stranger.blank()));
}

TEST_CASE("processes share an XRC domain and its receive QP") {
    const Each setting{Each::api_mode};
    struct Board {
        std::atomic<std::uint32_t> qp_num, srq_num;
    };
    const host::Shared<Board> board;
    const DomainFile file;
    const auto data = pattern(2000);

    host::Child child{[&] {
        host::await([&] { return board->qp_num != 0; });
        const XrcNode own{setting, file.fd()};
        const auto target = own.context->open_qp(*own.xrcd, board->qp_num);
        receive(*own.srq, 1, {own.at(0, 4096)});
        board->srq_num = own.srq->number();
        if (own.received() != Outcome{1} || !own.holds(0, data))
            throw std::runtime_error("the message is wrong");
    }};

    const End a{setting, setting.first, {}, xrc_sender};
    const Node b{setting, setting.second};
    CHECK(ERRNO_OF(b.context->open_xrcd(file.fd(), 0)) == EAGAIN);
    const XrcNode creator{setting, file.fd()};
    CHECK(ERRNO_OF(b.context->open_xrcd(file.fd(), O_CREAT | O_EXCL)) == EINVAL);
    const auto target = creator.accept(a);
    board->qp_num = target->number();
    REQUIRE(host::eventually([&] { return board->srq_num != 0; }));

    INFO("the QP lives on for the process that opened it");
    target->destroy();
    a.store(0, data);
    CHECK(a.run(to_srq(send_wr(1, {a.at(0, data.size())}), board->srq_num)) == success);
    CHECK(child.wait() == 0);
}

TEST_CASE("an SRQ grows around its receives, and keeps their order") {
    const Each setting{Each::api_mode};
    Pair pair{setting, {.srq = SrqSpec{.entries = 4}}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    std::size_t posted = 0, received = 0;
    const auto fill = [&] {
        while (b.srq->try_receive({{posted, {b.at(8 * posted, 8)}}}).count)
            ++posted;
        CHECK(posted - received == b.srq->query().max_wr);
    };
    const auto take = [&](std::uint64_t count) {
        for (; count; --count, ++received) {
            a.word(0) = ~received;
            REQUIRE(a.run(send_wr(0, {a.at(0, 8)})) == success);
            REQUIRE(b.received() == Outcome{received});
            REQUIRE(b.word(8 * received) == ~received);
        }
    };

    fill();
    for (const unsigned entries : {6U, 30U}) {
        take(1);
        b.srq->resize(entries);
        CHECK(b.srq->query().max_wr >= entries);
        fill();
    }
    const auto size = b.srq->query().max_wr;
    b.srq->resize(2);
    CHECK(ERRNO_OF(b.srq->resize(1U << 30)) == EINVAL);
    CHECK(b.srq->query().max_wr == size);

    INFO("the limit counts the receives of every ring");
    b.srq->set_limit(size - 1);
    take(1);
    CHECK(b.no_event());
    take(1);
    CHECK(b.event() == Event{IBV_EVENT_SRQ_LIMIT_REACHED, b.srq.get()});
    take(posted - received);

    INFO("the direct path returns");
    const host::Counter direct{a.hca, "direct_requests"};
    fill();
    take(size);
    CHECK((direct() > 0) == (setting.mode == Mode::direct));
}

TEST_CASE("an SRQ grows while several QPs send to it") {
    const Each setting{Each::mode_only};
    Pair pair{setting, {.node = {.cq_entries = 4096}, .srq = SrqSpec{.entries = 2}}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto other = pair.add_connection();
    constexpr std::uint64_t messages = 1000;

    auto sender = std::async(std::launch::async, [&] {
        for (std::uint64_t id = 0; id < messages; id += 2) {
            post(*a.qp, with_imm(send_wr(id, {}), static_cast<std::uint32_t>(id)));
            post(*other.first, with_imm(send_wr(id, {}), static_cast<std::uint32_t>(id + 1)));
            if (a.sent(2) != Outcomes(2, {id}))
                throw std::runtime_error("a SEND failed");
        }
    });
    std::set<std::uint64_t> ids, immediates;
    for (std::uint64_t posted = 0, done = 0; done < messages; ++done) {
        if (done % 100 == 50)
            b.srq->resize(2 * b.srq->query().max_wr);
        // Few at a time, so that the sender keeps meeting the newest ring.
        while (posted < done + 8 && b.srq->try_receive({{posted}}).count)
            ++posted;
        const auto completion = b.received();
        REQUIRE(completion.status == success);
        ids.insert(completion.wr_id);
        immediates.insert(completion.imm_data);
    }
    sender.get();
    CHECK(ids.size() == messages);
    CHECK(immediates.size() == messages);
    CHECK(empty(*b.recv_cq));
}
