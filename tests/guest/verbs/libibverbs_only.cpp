// SPDX-License-Identifier: MIT
// What libibverbs has and the runtime does not: iterated polling, extended creation, ibv_wr_abort.
#include "support/udmabuf.hpp"
#include "support/verbs/libibverbs.hpp"
#include "support/verbs/rig.hpp"

#include <algorithm>
#include <atomic>
#include <climits>
#include <future>

using namespace verbs;

namespace {

Setting each_mode() {
    return {Api::wr, GENERATE(Mode::direct, Mode::doorbell, Mode::kernel)};
}

/// The ids from one start_poll to its end_poll.
std::vector<std::uint64_t> poll_all(ibv_cq_ex* cq, std::size_t limit = SIZE_MAX) {
    std::vector<std::uint64_t> ids;
    ibv_poll_cq_attr attr{};
    if (ibv_start_poll(cq, &attr))
        return ids;
    do
        ids.push_back(cq->wr_id);
    while (ids.size() < limit && !ibv_next_poll(cq));
    ibv_end_poll(cq);
    return ids;
}

/// Creates a CQ and destroys it. The result is its size, or minus the errno.
int size_or_error(ibv_cq* cq) {
    if (!cq)
        return -errno;
    const int size = cq->cqe;
    ibv_destroy_cq(cq);
    return size;
}

int create_extended(ibv_context* context, ibv_cq_init_attr_ex attr) {
    return size_or_error(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr)));
}

} // namespace

TEST_CASE("each completion is seen once through start_poll, also from two threads") {
    const auto setting = each_mode();
    INFO(name(setting.mode));
    const Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    auto* const cq = unwrap(*b.recv_cq);
    const auto send = [&](std::uint64_t id) {
        b.receive(id);
        a.run(send_wr(id, {}));
    };
    using Ids = std::vector<std::uint64_t>;

    send(1);
    CHECK(poll_all(cq) == Ids{1});
    CHECK(poll_all(cq).empty());

    INFO("end_poll leaves what was not looked at");
    for (std::uint64_t id = 2; id <= 5; ++id)
        send(id);
    CHECK(poll_all(cq, 1) == Ids{2});
    ibv_wc done{};
    CHECK(ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &done) == 1);
    CHECK(done.wr_id == 3);
    CHECK(poll_all(cq) == Ids{4, 5});

    constexpr std::size_t messages = 200;
    std::atomic<std::size_t> seen = 0;
    const auto collect = [&] {
        Ids mine;
        host::await([&] {
            for (const auto id : poll_all(cq)) {
                mine.push_back(id);
                ++seen;
            }
            return seen >= messages;
        });
        return mine;
    };
    auto first = std::async(std::launch::async, collect);
    auto second = std::async(std::launch::async, collect);
    Ids expected;
    for (std::uint64_t id = 0; id < messages; ++id) {
        host::await([&] { return id - seen < 16; });
        send(expected.emplace_back(id));
    }
    auto all = first.get();
    for (const auto id : second.get())
        all.push_back(id);
    std::sort(all.begin(), all.end());
    CHECK(all == expected);
}

TEST_CASE("nothing runs before ibv_wr_complete, and nothing after ibv_wr_abort") {
    const auto setting = each_mode();
    INFO(name(setting.mode));
    const Pair pair{setting};
    auto* const qp = ibv_qp_to_qp_ex(unwrap(*pair.a.qp));
    const auto local = pair.a.at(0, 8);
    const auto remote = pair.b.remote(0);

    const auto prepare = [&](std::uint64_t id) {
        ibv_wr_start(qp);
        for (int i = 0; i < 3; ++i) {
            qp->wr_id = id;
            qp->wr_flags = IBV_SEND_SIGNALED;
            ibv_wr_atomic_fetch_add(qp, remote.rkey, remote.addr, id);
            ibv_wr_set_sge(qp, local.lkey, local.addr, local.length);
        }
        CHECK(pair.b.blank());
    };
    for (unsigned i = 0; i < pair.a.qp->cap().max_send_wr; ++i) {
        prepare(1);
        ibv_wr_abort(qp);
    }
    prepare(100);
    CHECK(ibv_wr_complete(qp) == 0);
    CHECK(pair.a.sent(3) == Outcomes(3, {100}));
    CHECK(pair.b.word(0) == 300);
    CHECK(pair.took_lane(3));
}

TEST_CASE("basic and extended CQ creation agree") {
    const auto setting = each_mode();
    INFO(name(setting.mode));
    const auto owner = setting.open(setting.first);
    auto* const context = unwrap(*owner);
    const int limit = owner->query_device().max_cqe;

    for (const int entries : {-1, 0, 1, 3, 64, 1000, limit + 1, INT_MAX}) {
        for (const int vector : {0, context->num_comp_vectors - 1, context->num_comp_vectors}) {
            CAPTURE(entries, vector);
            const int basic = size_or_error(ibv_create_cq(context, entries, {}, {}, vector));
            ibv_cq_init_attr_ex attr{};
            attr.cqe = static_cast<std::uint32_t>(entries);
            attr.comp_vector = static_cast<std::uint32_t>(vector);
            CHECK(create_extended(context, attr) == basic);
            if (entries < 1 || entries > limit || vector == context->num_comp_vectors)
                CHECK(basic == -EINVAL);
            else
                CHECK(basic >= entries);
        }
    }
}

TEST_CASE("extended creation refuses what it does not know or have") {
    const Node node{{Api::wr}, "softhca0"};
    auto* const context = unwrap(*node.context);
    const auto create_cq = [&](std::uint64_t fields, std::uint32_t mask, std::uint32_t flags) {
        return create_extended(context, {8, nullptr, nullptr, 0, fields, mask, flags, nullptr});
    };
    CHECK(create_cq(IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
                    IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 8);
    CHECK(create_cq(0, 1U << 20, 0) == -EINVAL);
    CHECK(create_cq(0, IBV_CQ_INIT_ATTR_MASK_FLAGS, 1U << 20) == -EINVAL);
    CHECK(create_cq(IBV_WC_EX_WITH_CVLAN, 0, 0) == -EOPNOTSUPP);
    CHECK(create_cq(IBV_WC_EX_WITH_FLOW_TAG, 0, 0) == -EOPNOTSUPP);

    ibv_poll_cq_attr poll{1U << 20};
    CHECK(ibv_start_poll(unwrap(*node.send_cq), &poll) == EINVAL);

    const auto create_qp = [&](ibv_qp_type type, std::uint64_t operations) {
        ibv_qp_init_attr_ex attr{};
        attr.send_cq = attr.recv_cq = ibv_cq_ex_to_cq(unwrap(*node.send_cq));
        attr.cap = {1, 1, 1, 1, 0};
        attr.qp_type = type;
        attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attr.pd = unwrap(*node.pd);
        attr.send_ops_flags = operations;
        auto* const qp = ibv_create_qp_ex(context, &attr);
        return qp ? ibv_destroy_qp(qp) : errno;
    };
    CHECK(create_qp(IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_READ) == 0);
    CHECK(create_qp(IBV_QPT_UC, IBV_QP_EX_WITH_RDMA_READ) == EOPNOTSUPP);
    CHECK(create_qp(IBV_QPT_UD, IBV_QP_EX_WITH_TSO) == EOPNOTSUPP);
    CHECK(create_qp(IBV_QPT_RAW_PACKET, IBV_QP_EX_WITH_SEND) == EOPNOTSUPP);

    ibv_device_attr_ex device{};
    REQUIRE(ibv_query_device_ex(context, nullptr, &device) == 0);
    CHECK(device.hca_core_clock == 1'000'000);
    CHECK(device.completion_timestamp_mask == UINT64_MAX);
}

TEST_CASE("ibv_post_send refuses what is not a request") {
    const auto setting = each_mode();
    INFO(name(setting.mode));
    const Pair pair{{Api::post_send, setting.mode}};
    auto local = pair.a.at(0, 8);
    const auto refusal = [&](ibv_wr_opcode opcode, unsigned flags, int count) {
        ibv_send_wr request{};
        request.sg_list = &local;
        request.num_sge = count;
        request.opcode = opcode;
        request.send_flags = flags;
        request.wr.rdma = {pair.b.remote(0).addr, pair.b.mr->rkey()};
        ibv_send_wr* bad = nullptr;
        const int error = ibv_post_send(unwrap(*pair.a.qp), &request, &bad);
        CHECK(bad == &request);
        return error;
    };
    CHECK(refusal(IBV_WR_TSO, 0, 1) == EINVAL);
    CHECK(refusal(IBV_WR_DRIVER1, 0, 1) == EINVAL);
    CHECK(refusal(IBV_WR_RDMA_WRITE, 0, -1) == EINVAL);
    CHECK(refusal(IBV_WR_RDMA_WRITE, 1U << 7, 1) == EINVAL);
    CHECK(refusal(IBV_WR_RDMA_READ, IBV_SEND_INLINE, 1) == EINVAL);
    CHECK(pair.a.run(write_wr(1, {local}, pair.b.remote(0))) == success);
}

TEST_CASE("ibv_reg_dmabuf_mr takes a dma-buf, and no other file") {
    const host::SpareHca spare;
    spare.set("features", "+dmabuf");
    const Pair pair{Setting{Api::wr}.on(spare.name)};
    const auto register_fd = [&](int fd) {
        return std::unique_ptr<ibv_mr, int (*)(ibv_mr*)>{
            ibv_reg_dmabuf_mr(unwrap(*pair.b.pd), 0, 4096, 0x5000'0000, fd, full_access),
            ibv_dereg_mr};
    };
    const bool refused = !register_fd(pair.a.channel->fd()) && errno == EINVAL;
    CHECK(refused);
    if (!host::Udmabuf::is_in_kernel())
        return;

    const host::Udmabuf buffer{host::page};
    const auto region = register_fd(buffer.fd());
    REQUIRE(region);
    pair.a.store(0, pattern(4096));
    CHECK(pair.a.run(write_wr(1, {pair.a.at(0, 4096)}, {0x5000'0000, region->rkey})) == success);
    CHECK(std::string_view(buffer.data(), 4096) == pattern(4096));
}

TEST_CASE("with checks on, an error completion has garbage wherever verbs allows") {
    const bool checking = GENERATE(false, true);
    const Pair pair{{Api::wr, Mode::doorbell}};
    auto* const cq = unwrap(*pair.b.recv_cq);
    const auto check = std::string(cq->context->device->ibdev_path) + "/device/check";
    pair.b.receive(1);
    pair.b.receive(2);
    host::write_file(check, checking ? "on" : "off");
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_ERR;
    CHECK(ibv_modify_qp(unwrap(*pair.b.qp), &attr, IBV_QP_STATE) == 0);
    ibv_wc wc{};
    CHECK(host::eventually([&] { return ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &wc) == 1; }));
    ibv_poll_cq_attr none{};
    const bool started = host::eventually([&] { return ibv_start_poll(cq, &none) == 0; });
    host::write_file(check, "off");
    REQUIRE(started);

    CHECK((wc.wr_id == 1 && cq->wr_id == 2));
    CHECK((wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == unwrap(*pair.b.qp)->qp_num));
    CHECK(((wc.opcode & IBV_WC_RECV) == 0) == checking);
    CHECK((wc.byte_len != 0) == checking);
    CHECK((ibv_wc_read_opcode(cq) != IBV_WC_RECV) == checking);
    ibv_end_poll(cq);
}
