// SPDX-License-Identifier: MIT
// Verbs that are called from awkward places: a cancelled thread, a child of fork(), a poll batch,
// and beside queues that have no locks.
#include "support/verbs/libibverbs.hpp"
#include "support/verbs/rig.hpp"

#include <pthread.h>

#include <atomic>
#include <deque>
#include <thread>

using namespace verbs;

namespace {

Setting each_mode() {
    return {Api::wr, GENERATE(Mode::direct, Mode::doorbell, Mode::kernel)};
}

/// An RC QP that is connected to itself, for what the rig does not offer.
class Loop {
public:
    Loop(ibv_pd* pd, ibv_cq* cq, std::uint16_t lid) {
        ibv_qp_init_attr init{};
        init.send_cq = init.recv_cq = cq;
        init.cap = {16, 16, 1, 1, 0};
        init.qp_type = IBV_QPT_RC;
        qp_ = ibv_create_qp(pd, &init);
        if (!qp_)
            host::fail(errno, "ibv_create_qp");
        for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            Transition step{IBV_QPT_RC, state, {}, {lid, qp_->qp_num}};
            if (const int error = ibv_modify_qp(qp_, &step.attr, step.mask))
                host::fail(error, "ibv_modify_qp");
        }
    }
    Loop(const Loop&) = delete;
    ~Loop() { ibv_destroy_qp(qp_); }

    /// Posts a signalled WRITE of no bytes, and gives the errno.
    int write(std::uint64_t id) const {
        ibv_send_wr request{};
        ibv_send_wr* bad = nullptr;
        request.wr_id = id;
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags = IBV_SEND_SIGNALED;
        return ibv_post_send(qp_, &request, &bad);
    }

private:
    ibv_qp* qp_;
};

bool completes(ibv_cq* cq, std::uint64_t id) {
    ibv_wc done{};
    return host::eventually([&] { return ibv_poll_cq(cq, 1, &done) != 0; }) &&
           done.status == success && done.wr_id == id;
}

/// Whether `action` runs to its end with a cancellation pending, which then ends its thread.
bool ends_as_cancelled(const std::function<void()>& action) {
    struct Job {
        const std::function<void()>& action;
        bool finished = false;
    } job{action};
    const auto run = [](void* argument) -> void* {
        pthread_cancel(pthread_self());
        static_cast<Job*>(argument)->action();
        static_cast<Job*>(argument)->finished = true;
        pthread_testcancel();
        return nullptr;
    };
    pthread_t thread{};
    void* result = nullptr;
    return pthread_create(&thread, nullptr, run, &job) == 0 && pthread_join(thread, &result) == 0 &&
           result == PTHREAD_CANCELED && job.finished;
}

} // namespace

TEST_CASE("a thread with a cancellation pending gets through every verb, and then ends") {
    constexpr std::size_t size = 8192;
    const Each setting{Each::api_mode};
    // Its log is one more place at which the provider could be cancelled.
    const host::File nowhere("/dev/null", O_WRONLY);
    dup2(nowhere.fd(), STDERR_FILENO);
    setenv("SOFTHCA_DEBUG", "all", 1);
    const Node a{setting, setting.first};
    const Node b{setting, setting.second};

    Outcomes outcomes;
    CHECK(ends_as_cancelled([&] {
        a.context->query_device();
        a.context->query_port();
        const auto pd = a.context->create_pd();
        const auto cq = a.context->create_cq({});
        const auto srq = b.pd->create_srq({});
        const auto source = pd->register_memory(a.memory.data(), size, full_access);
        const auto from = pd->create_qp({.send_cq = cq.get(), .recv_cq = cq.get()});
        const auto to = b.make_qp({.srq = srq.get()});
        bring_up(*from, IBV_QPT_RC, {b.lid, to->number()});
        bring_up(*to, IBV_QPT_RC, {a.lid, from->number()});
        pd->create_ah(route_to(b.lid));
        pd->create_window(IBV_MW_TYPE_2);

        const ibv_sge data{a.remote(0).addr, size, source->lkey()};
        for (std::uint64_t id = 1; id <= 6; ++id) {
            receive(*srq, id, {b.at(0, size)});
            post(*from, {unsignalled(write_wr(0, {data}, b.remote(0))), send_wr(id, {data})});
            outcomes.push_back(next(*cq, 1).at(0));
            b.received();
            cq->arm(false);
            cq->resize(512);
        }
        source->reregister({.access = IBV_ACCESS_LOCAL_WRITE});
        from->query();
        move_to(*from, IBV_QPS_RESET);
        FAILURE_OF(move_to(*from, IBV_QPS_RTS));
    }));
    CHECK(outcomes == series(1, 6));
}

TEST_CASE("a thread with a cancellation pending closes a device") {
    ibv_context* context = open_with_libibverbs("softhca0", Mode::direct);
    const auto descriptors = host::open_descriptors();
    CHECK(ends_as_cancelled([&] { ibv_close_device(context); }));
    CHECK(host::open_descriptors() < descriptors);
}

TEST_CASE("a child of fork gets an answer or an errno from what it has inherited") {
    const Each setting{Each::api_mode};
    Pair pair{setting, {.srq = SrqSpec{}}};
    const auto &a = pair.a, &b = pair.b;
    const auto write = write_wr(1, {a.at(0, 8)}, b.remote(0));
    const auto parent_time = a.context->clock();

    host::Child child([&] {
        const auto require = [](bool condition, const char* what) {
            if (!condition)
                throw std::runtime_error(what);
        };
        require(a.context->clock() >= parent_time, "the clock");
        require(a.context->query_port().lid == a.lid && state_of(*a.qp) == IBV_QPS_RTS, "queries");
        // Without mapped rings the queues are the kernel's, and so are shared with the parent.
        if (setting.mode != Mode::kernel) {
            require(a.qp->try_post({write}).error == EPERM, "a post");
            require(a.qp->try_receive({Receive{}}).error == EPERM, "a receive");
            require(b.srq->try_receive({Receive{}}).error == EPERM, "a shared receive");
            require(ERRNO_OF(a.send_cq->poll()) == EPERM, "a poll");
            require(ERRNO_OF(a.send_cq->arm(false)) == EPERM, "arming");
            require(ERRNO_OF(a.send_cq->resize(512)) == EPERM, "a resize");
            require(ERRNO_OF(move_to(*a.qp, IBV_QPS_RESET)) == EPERM, "a reset");
            require(ERRNO_OF(a.make_qp()) == EPERM, "a QP on the parent's CQ");
        }

        // Queues of its own work, in the parent's context.
        const auto cq = a.context->create_cq({});
        const auto region = a.pd->register_memory(a.memory.data(), 64, full_access);
        const auto qp = a.pd->create_qp({.send_cq = cq.get(), .recv_cq = cq.get()});
        bring_up(*qp, IBV_QPT_RC, {a.lid, qp->number()});
        const host::Counter direct{a.hca, "direct_requests"};
        a.word(0) = 7;
        for (int i = 0; i < 5; ++i) {
            post(*qp, write_wr(1, {{a.remote(0).addr, 8, region->lkey()}},
                               {a.remote(8).addr, region->rkey()}));
            require(next(*cq).status == success, "its own request");
        }
        require(a.word(8) == 7 && (direct() != 0) == (setting.mode == Mode::direct), "its own QP");
    });
    CHECK(child.wait() == 0);
    CHECK(a.run(write) == success);
}

TEST_CASE("verbs work inside a poll batch, from its thread and from others") {
    const auto setting = each_mode();
    const bool other_thread = GENERATE(false, true);
    INFO(name(setting.mode) << (other_thread ? ", from another thread" : ""));
    const Pair pair{setting};
    const auto& a = pair.a;
    const auto write = [&](std::uint64_t id) { a.post(write_wr(id, {}, {})); };
    auto* const cq = unwrap(*a.send_cq);
    ibv_poll_cq_attr attr{};
    write(1);
    REQUIRE(host::eventually([&] { return ibv_start_poll(cq, &attr) == 0; }));

    std::vector<Owner<Qp>> qps;
    const auto call_verbs = [&] {
        a.send_cq->arm(false);
        while (qps.size() < 20)
            qps.push_back(a.make_qp());
        write(2);
    };
    if (other_thread) {
        std::thread(call_verbs).join();
    } else {
        call_verbs();
        // These change the ring, so another thread would wait for the batch, as with any provider.
        move_to(*qps[0], IBV_QPS_RESET);
        qps.clear();
        a.send_cq->resize(1024);
    }
    CHECK(cq->wr_id == 1);
    CHECK(a.woken() == a.send_cq.get());
    CHECK((ibv_next_poll(cq) == 0 && cq->wr_id == 2));
    ibv_end_poll(cq);
}

TEST_CASE("QPs are created on a single-threaded CQ while another thread polls it") {
    const auto setting = each_mode();
    INFO(name(setting.mode));
    const Node node{setting, setting.first};
    for (int round = 0; round < 4; ++round) {
        ibv_cq_init_attr_ex attr{};
        attr.cqe = 64;
        attr.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
        attr.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
        ibv_cq* const cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(unwrap(*node.context), &attr));
        REQUIRE(cq != nullptr);
        {
            std::deque<Loop> loops;
            const auto add = [&] { return &loops.emplace_back(unwrap(*node.pd), cq, node.lid); };
            // Two, so that each completion must be looked up.
            const std::array busy{add(), add()};
            std::atomic<bool> creating = true;
            const std::jthread creator([&] {
                while (loops.size() < 50)
                    add();
                creating = false;
            });
            bool lost = false;
            for (std::uint64_t id = 0; creating && !lost; ++id)
                lost = busy.at(id % 2)->write(id) != 0 || !completes(cq, id);
            CHECK(!lost);
        }
        ibv_destroy_cq(cq);
    }
}

TEST_CASE("a CQ is resized while a QP posts without pause, with locks or in a thread domain") {
    const auto setting = each_mode();
    const bool unlocked = GENERATE(false, true);
    INFO(name(setting.mode) << (unlocked ? ", in a thread domain" : ""));
    const Node node{setting, setting.first};
    ibv_context* const context = unwrap(*node.context);
    ibv_td_init_attr td_attr{};
    ibv_parent_domain_init_attr parent{};
    parent.pd = unwrap(*node.pd);
    parent.td = unlocked ? ibv_alloc_td(context, &td_attr) : nullptr;
    ibv_pd* const pd = ibv_alloc_parent_domain(context, &parent);
    REQUIRE(pd != nullptr);
    ibv_cq* const cq = ibv_cq_ex_to_cq(unwrap(*node.send_cq));
    const host::Counter direct{node.hca, "direct_requests"};
    {
        const Loop loop(pd, cq, node.lid);
        std::atomic<std::uint64_t> written = 0;
        std::atomic<bool> lost = false;
        const std::jthread poster([&](const std::stop_token& stop) {
            for (; !stop.stop_requested() && !lost; ++written)
                lost = loop.write(written) != 0 || !completes(cq, written);
        });
        for (int round = 0; round < 20 && !lost; ++round) {
            host::await([&, then = written.load()] { return written > then + 50 || lost; });
            CHECK(ibv_resize_cq(cq, round % 2 != 0 ? 64 : 512) == 0);
        }
        CHECK(!lost);
    }
    CHECK((direct() != 0) == (setting.mode == Mode::direct));
    ibv_dealloc_pd(pd);
    if (parent.td)
        ibv_dealloc_td(parent.td);
}
