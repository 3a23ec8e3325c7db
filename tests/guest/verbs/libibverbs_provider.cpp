// SPDX-License-Identifier: MIT
// What the provider decides by itself, before or after it calls the runtime.
#include "support/verbs/libibverbs.hpp"
#include "support/verbs/rig.hpp"

#include <cstring>
#include <future>

using namespace verbs;
using namespace std::chrono_literals;

namespace {

ibv_qp* create_qp(ibv_pd* pd, ibv_cq* send_cq, ibv_cq* recv_cq, ibv_qp_type type = IBV_QPT_RC) {
    ibv_qp_init_attr attr{nullptr, send_cq, recv_cq, nullptr, {1, 1, 1, 1, 0}, type, 0};
    return ibv_create_qp(pd, &attr);
}

int error_of(const void* created) {
    return created ? 0 : errno;
}

/// Whether `destroy` blocks until `acknowledge` is called, and then succeeds.
bool waits_for(const std::function<int()>& destroy, const std::function<void()>& acknowledge) {
    auto result = std::async(std::launch::async, destroy);
    if (result.wait_for(300ms) != std::future_status::timeout)
        return false;
    acknowledge();
    return result.get() == 0;
}

} // namespace

TEST_CASE("an object outlives the events that point to it") {
    const Node node{{Api::post_send}, "softhca0"};
    auto* const context = unwrap(*node.context);
    auto* const pd = unwrap(*node.pd);
    auto* const channel = ibv_create_comp_channel(context);
    auto* const cq = ibv_create_cq(context, 4, nullptr, channel, 0);
    ibv_srq_init_attr srq_attr{nullptr, {4, 1, 0}};
    ibv_qp_init_attr qp_attr{nullptr,         cq,         cq, ibv_create_srq(pd, &srq_attr),
                             {1, 0, 1, 0, 0}, IBV_QPT_RC, 0};
    auto* const qp = ibv_create_qp(pd, &qp_attr);
    REQUIRE(qp);

    Transition step{IBV_QPT_RC, IBV_QPS_INIT};
    REQUIRE(ibv_modify_qp(qp, &step.attr, step.mask) == 0);
    step.attr.qp_state = IBV_QPS_ERR;
    REQUIRE(ibv_modify_qp(qp, &step.attr, IBV_QP_STATE) == 0);
    ibv_async_event event{};
    REQUIRE(ibv_get_async_event(context, &event) == 0);
    CHECK(event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED);
    CHECK(event.element.qp == qp);

    REQUIRE(ibv_req_notify_cq(cq, 0) == 0);
    ibv_send_wr request{};
    ibv_send_wr* bad = nullptr;
    REQUIRE(ibv_post_send(qp, &request, &bad) == 0);
    ibv_cq* fired = nullptr;
    void* cq_context = nullptr;
    REQUIRE(ibv_get_cq_event(channel, &fired, &cq_context) == 0);
    CHECK(fired == cq);

    CHECK(waits_for([&] { return ibv_destroy_qp(qp); }, [&] { ibv_ack_async_event(&event); }));
    CHECK(waits_for([&] { return ibv_destroy_cq(cq); }, [&] { ibv_ack_cq_events(cq, 1); }));
    CHECK(ibv_destroy_srq(qp_attr.srq) == 0);
    CHECK(ibv_destroy_comp_channel(channel) == 0);
}

TEST_CASE("a parent domain stands for its PD, and keeps it") {
    const Node node{{Api::wr}, "softhca0"};
    auto* const context = unwrap(*node.context);
    auto* const cq = ibv_cq_ex_to_cq(unwrap(*node.send_cq));
    ibv_td_init_attr td_attr{};
    ibv_parent_domain_init_attr attr{};
    CHECK(error_of(ibv_alloc_parent_domain(context, &attr)) == EINVAL);
    attr.pd = ibv_alloc_pd(context);
    attr.td = ibv_alloc_td(context, &td_attr);
    attr.comp_mask = 1U << 3;
    CHECK(error_of(ibv_alloc_parent_domain(context, &attr)) == EINVAL);
    attr.comp_mask = 1U << 2; // ALLOW_CC_UNPROTECTED_ALLOC, of rdma-core 64.
    REQUIRE(attr.td);
    auto* const parent = ibv_alloc_parent_domain(context, &attr);
    REQUIRE(parent);
    CHECK(parent->handle == attr.pd->handle);
    CHECK(ibv_dealloc_pd(attr.pd) == EBUSY);

    auto* const qp = create_qp(parent, cq, cq);
    REQUIRE(qp);
    CHECK(ibv_dealloc_pd(parent) == 0);
    CHECK(ibv_dealloc_pd(attr.pd) == EBUSY);
    CHECK(ibv_destroy_qp(qp) == 0);
    CHECK(ibv_dealloc_td(attr.td) == 0);
    CHECK(ibv_dealloc_pd(attr.pd) == 0);
}

TEST_CASE("a missing handle, or one of another context, is refused") {
    const Node node{{Api::wr}, "softhca0"};
    const Node other{{Api::wr}, "softhca0"};
    auto* const pd = unwrap(*node.pd);
    auto* const cq = ibv_cq_ex_to_cq(unwrap(*node.send_cq));
    CHECK(error_of(create_qp(pd, nullptr, cq)) == EINVAL);
    CHECK(error_of(create_qp(pd, cq, nullptr)) == EINVAL);
    CHECK(error_of(create_qp(pd, cq, ibv_cq_ex_to_cq(unwrap(*other.send_cq)))) == EINVAL);
    CHECK(error_of(create_qp(pd, cq, cq, IBV_QPT_XRC_RECV)) == EINVAL);

    auto* const channel = ibv_create_comp_channel(unwrap(*other.context));
    CHECK(error_of(ibv_create_cq(pd->context, 1, nullptr, channel, 0)) == EINVAL);
    CHECK(ibv_destroy_comp_channel(channel) == 0);
    char byte = 0;
    auto* const mr = ibv_reg_mr(pd, &byte, 1, 0);
    REQUIRE(mr);
    CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, unwrap(*other.pd), nullptr, 0, 0) ==
          IBV_REREG_MR_ERR_CMD);
    CHECK(errno == EINVAL);
    CHECK(ibv_dereg_mr(mr) == 0);
}

TEST_CASE("a command on an object whose handle was overwritten gives ENOENT") {
    const Node node{{Api::wr}, "softhca0"};
    const Node other{{Api::wr}, "softhca0"};
    auto* const context = unwrap(*node.context);
    auto* const pd = ibv_alloc_pd(context);
    auto* const cq = ibv_create_cq(context, 4, nullptr, nullptr, 0);
    REQUIRE((pd && cq));
    ibv_srq_init_attr srq_attr{nullptr, {4, 1, 0}};
    auto route = route_to(node.lid);
    auto* const mr = ibv_reg_mr(pd, node.memory.data(), 8, 0);
    auto* const mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    auto* const ah = ibv_create_ah(pd, &route);
    auto* const srq = ibv_create_srq(pd, &srq_attr);
    auto* const qp = create_qp(pd, cq, cq);
    REQUIRE((mr && mw && ah && srq && qp));
    ibv_qp_init_attr init{nullptr, cq, cq, srq, {1, 0, 1, 0, 0}, IBV_QPT_RC, 0};
    Transition step{IBV_QPT_RC, IBV_QPS_INIT};

    // The last command destroys the object, once its handle is right again.
    const auto check = [](auto* object, std::initializer_list<std::function<int()>> commands) {
        object->handle ^= 0x5a5a;
        for (const auto& command : commands) {
            CAPTURE(typeid(object).name(), &command - commands.begin());
            CHECK(command() == ENOENT);
            CHECK(std::exchange(errno, 0) == ENOENT);
        }
        object->handle ^= 0x5a5a;
        CHECK(std::rbegin(commands)[0]() == 0);
    };
    check(qp, {[&] { return ibv_modify_qp(qp, &step.attr, step.mask); },
               [&] { return ibv_query_qp(qp, &step.attr, IBV_QP_STATE, &init); },
               [&] { return ibv_destroy_qp(qp); }});
    check(srq, {[&] { return error_of(ibv_create_qp(pd, &init)); },
                [&] { return ibv_query_srq(srq, &srq_attr.attr); },
                [&] { return ibv_modify_srq(srq, &srq_attr.attr, IBV_SRQ_LIMIT); },
                [&] { return ibv_destroy_srq(srq); }});
    check(cq,
          {[&] { return error_of(create_qp(pd, cq, cq)); }, [&] { return ibv_resize_cq(cq, 8); },
           [&] { return ibv_req_notify_cq(cq, 0); }, [&] { return ibv_destroy_cq(cq); }});
    check(ah, {[&] { return ibv_destroy_ah(ah); }});
    check(mw, {[&] { return ibv_dealloc_mw(mw); }});
    check(mr, {[&] { return ibv_dereg_mr(mr); }});

    pd->context = unwrap(*other.context);
    CHECK(ibv_dealloc_pd(pd) == ENOENT);
    pd->context = context;
    auto* const good_cq = ibv_cq_ex_to_cq(unwrap(*node.send_cq));
    check(pd, {[&] { return error_of(ibv_reg_mr(pd, node.memory.data(), 8, 0)); },
               [&] { return error_of(ibv_alloc_mw(pd, IBV_MW_TYPE_2)); },
               [&] { return error_of(ibv_create_ah(pd, &route)); },
               [&] { return error_of(ibv_create_srq(pd, &srq_attr)); },
               [&] { return error_of(create_qp(pd, good_cq, good_cq)); },
               [&] { return ibv_dealloc_pd(pd); }});
}

TEST_CASE("a QP takes the rights to FLUSH on every kernel") {
    const Node node{{Api::post_send}, "softhca0"};
    const auto qp = node.make_qp();
    constexpr unsigned rights = remote_access | 1U << 8 | 1U << 9;
    bring_up(*qp, IBV_QPT_RC, {node.lid, qp->number()}, {.access = rights});
    CHECK(qp->query().qp_access_flags == rights);
}

TEST_CASE("a work request that cannot be translated is refused, after those before it") {
    const Pair pair{{Api::wr}};
    auto* const qp = unwrap(*pair.a.qp);
    auto* const window = ibv_alloc_mw(unwrap(*pair.a.pd), IBV_MW_TYPE_1);
    REQUIRE(window);

    ibv_send_wr wrong{};
    SECTION("a bind of a type 1 window") {
        wrong.opcode = IBV_WR_BIND_MW;
        wrong.bind_mw.mw = window;
    }
    SECTION("a bind of no window") {
        wrong.opcode = IBV_WR_BIND_MW;
    }
    SECTION("a negative number of inline pieces") {
        wrong.send_flags = IBV_SEND_INLINE;
        wrong.num_sge = -1;
    }
    ibv_send_wr first{};
    first.wr_id = 1;
    first.send_flags = IBV_SEND_SIGNALED;
    first.next = &wrong;
    ibv_send_wr* bad = nullptr;
    CHECK(ibv_post_send(qp, &first, &bad) == EINVAL);
    CHECK(bad == &wrong);
    CHECK(pair.a.sent(1) == series(1, 1));

    INFO("in a batch, none runs");
    auto* const batch = ibv_qp_to_qp_ex(qp);
    const ibv_mw_bind_info info{};
    ibv_wr_start(batch);
    batch->wr_id = 2;
    batch->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(batch, 0, 0);
    ibv_wr_bind_mw(batch, window, window->rkey, &info);
    CHECK(ibv_wr_complete(batch) == EINVAL);
    CHECK(pair.a.run(write_wr(3, {}, {})) == success);
    CHECK(ibv_dealloc_mw(window) == 0);
}

TEST_CASE("a query fills the struct of an older or a newer program, and no more") {
    const Node node{{Api::wr}, "softhca0"};
    auto* const context = unwrap(*node.context);
    constexpr std::size_t ours = sizeof(ibv_device_attr_ex);
    for (const std::size_t size : {sizeof(ibv_device_attr), ours - 8, ours, ours + 64}) {
        CAPTURE(size);
        struct {
            ibv_device_attr_ex attr;
            char more[128];
        } room;
        std::memset(&room, 0xff, sizeof(room));
        REQUIRE(verbs_get_ctx(context)->query_device_ex(context, nullptr, &room.attr, size) == 0);
        const std::string_view bytes(reinterpret_cast<char*>(&room), sizeof(room));
        CHECK(room.attr.orig_attr.phys_port_cnt == 1);
        CHECK(bytes.find_last_not_of('\xff') == size - 1);
        CHECK(bytes.find_first_not_of('\0', ours) == std::max(size, ours));
    }
}
