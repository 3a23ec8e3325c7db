// SPDX-License-Identifier: MIT
// An HCA whose limits have been lowered reports them, and holds programs to them.
#include "support/faults.hpp"

#include <catch2/catch.hpp>

using namespace faults;
using namespace softhca;

TEST_CASE("lowered limits are reported, and one more than each is refused") {
    const host::SpareHca spare;
    const auto defaults = host::read_file(control_file(spare.name, "limits"));
    spare.set("limits", "max_inline=60 MAX_SGE=2\r\n\nmax_qp_wr=128 max_srq_wr=64 max_cqe=512\n");
    spare.set("limits", "max_rd_atomic=4");
    const auto device = Device::open(spare.name);
    const auto found = device.query();
    CHECK((found.max_sge == 2 && found.max_qp_wr == 128 && found.max_srq_wr == 64));
    CHECK((found.max_cqe == 512 && found.max_qp_rd_atom == 4));

    const ProtectionDomain pd(device);
    CompletionQueue cq(device, {.entries = 512});
    const auto create = [&](const QpCapacity& capacity) {
        return QueuePair(pd, {.send_cq = &cq, .capacity = capacity});
    };
    const QpCapacity most{128, 128, 2, 2, 60};
    for (const auto field :
         {&QpCapacity::max_send_wr, &QpCapacity::max_recv_wr, &QpCapacity::max_send_sge,
          &QpCapacity::max_recv_sge, &QpCapacity::max_inline_data}) {
        QpCapacity more = most;
        ++(more.*field);
        CHECK_THROWS_WITH(create(more), Catch::Contains(fmt::format("at most {}", most.*field)));
    }
    CHECK(ERRNO_OF(CompletionQueue(device, {.entries = 513})) == EINVAL);
    CHECK(ERRNO_OF(SharedReceiveQueue(pd, {.max_wr = 64})) == 0);
    CHECK(ERRNO_OF(SharedReceiveQueue(pd, {.max_wr = 65})) == EINVAL);

    QueuePair qp = create(most);
    qp.connect(qp.endpoint());
    CHECK(qp.query().max_rd_atomic == 4);
    CHECK(ERRNO_OF(Pair({.depth = 16, .reads = 4, .near = spare.name}).exercise(64)) == 0);
    CHECK(ERRNO_OF(Pair({.depth = 16, .reads = 5, .near = spare.name})) == EINVAL);

    spare.set("limits", "default");
    CHECK(host::read_file(control_file(spare.name, "limits")) == defaults);
}

TEST_CASE("a bad limit is refused, and the good ones beside it too") {
    const host::SpareHca spare;
    const auto defaults = host::read_file(control_file(spare.name, "limits"));
    for (const char* text : {"\n", "max_sge", "max_sge=", "max_sge=2 max_mr=1", "max_sge=-1"})
        CHECK(ERRNO_OF(spare.set("limits", text)) == EINVAL);
    for (const char* text : {"max_sge=0", "max_inline=0 max_sge=33", "max_cqe=4294967297"})
        CHECK(ERRNO_OF(spare.set("limits", text)) == ERANGE);
    CHECK(host::read_file(control_file(spare.name, "limits")) == defaults);
}
