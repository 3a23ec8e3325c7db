// SPDX-License-Identifier: MIT
// On-demand paging: every transport, and what requests find after the process changes its mappings.
#include "support/verbs/xrc.hpp"

#include <atomic>
#include <cstring>

using namespace verbs;

namespace {

constexpr unsigned on_demand = full_access | IBV_ACCESS_ON_DEMAND;
constexpr std::size_t stride = 128 * 1024;
const NodeSpec paged_node{.memory = 8 * stride, .access = on_demand};
const PairSpec paged{.node = paged_node, .warm = false};

void map_at(char* address, int protection = PROT_READ | PROT_WRITE) {
    REQUIRE(mmap(address, host::page, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
            address);
}

} // namespace

TEST_CASE("every RC operation brings in the on-demand pages at both of its ends") {
    const Each setting{Each::api_mode};
    const auto pinned = host::pinned_bytes();
    auto spec = paged;
    spec.srq = GENERATE(std::optional<SrqSpec>{}, SrqSpec{});
    // A page fault must not use up retries.
    spec.a = {.retry_cnt = 0, .rnr_retry = 0};
    const Pair pair{setting, spec};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto data = pattern(70'001), other = pattern(70'001, 2);
    const auto size = data.size();
    const host::Counter faults{b.hca, "page_faults"};
    a.store(3, data);
    b.store(2 * stride + 1, other);
    b.word(3 * stride) = 40;

    b.receive(1, {b.at(5, 1000), b.at(5 * stride, size)});
    b.receive(2);
    a.post({send_wr(1, {a.at(3, size)}),
            with_imm(write_wr(2, {a.at(3, size)}, b.remote(stride + 7)), 9),
            read_wr(3, {a.at(stride, 9), a.at(2 * stride, size - 9)}, b.remote(2 * stride + 1)),
            add_wr(4, a.at(3 * stride, 8), b.remote(3 * stride), 2),
            swap_wr(5, a.at(4 * stride, 8), b.remote(4 * stride), 0, 7),
            read_wr(6, {a.at(5 * stride, 8)}, b.remote(3 * stride))});
    CHECK(a.sent(6) == series(1, 6));
    CHECK(b.received(2) == series(1, 2));

    CHECK((b.holds(5, data.substr(0, 1000)) && b.holds(5 * stride, data.substr(1000))));
    CHECK(b.holds(stride + 7, data));
    CHECK((a.holds(stride, other.substr(0, 9)) && a.holds(2 * stride, other.substr(9))));
    CHECK(a.word(3 * stride) == 40);
    CHECK(a.word(5 * stride) == 42);
    CHECK(b.word(4 * stride) == 7);
    CHECK(faults() >= 5);
    CHECK(pair.took_lane(0));
    // Rings count there too, but these regions are far larger.
    CHECK(host::pinned_bytes() - pinned < a.memory.size());
}

TEST_CASE("UC and UD lose no message to a page fault") {
    const Each setting{Each::api_only};
    const auto type = GENERATE(IBV_QPT_UC, IBV_QPT_UD);
    auto spec = paged;
    spec.qp.type = type;
    const Pair pair{setting, spec};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto ah = a.pd->create_ah(route_to(b.lid));
    const std::size_t size = type == IBV_QPT_UD ? 1000 : 9000;
    const std::size_t header = type == IBV_QPT_UD ? grh_size : 0;

    std::vector<Request> sends;
    for (unsigned id = 0; id < 8; ++id) {
        a.store(id * stride, pattern(size, id));
        b.receive(id, {b.at(id * stride, header + size)});
        sends.push_back(send_wr(id, {a.at(id * stride, size)}));
        if (type == IBV_QPT_UD)
            sends.back().to = {ah.get(), b.qp->number(), default_qkey};
    }
    a.post(sends);
    CHECK(a.sent(8) == series(0, 7));
    CHECK(b.received(8) == series(0, 7));
    for (unsigned id = 0; id < 8; ++id)
        CHECK(b.holds(id * stride + header, pattern(size, id)));
}

TEST_CASE("XRC reaches on-demand memory") {
    const Each setting{Each::api_only};
    const End a{setting, setting.first, paged_node, xrc_sender};
    const XrcNode b{setting, -1, paged_node};
    const auto target = b.accept(a);
    const auto run = [&](Request request) {
        return a.run(to_srq(std::move(request), b.srq->number()));
    };
    const auto data = pattern(9000);
    a.store(0, data);

    receive(*b.srq, 1, {b.at(0, data.size())});
    CHECK(run(send_wr(1, {a.at(0, data.size())})) == success);
    CHECK(run(write_wr(2, {a.at(0, data.size())}, b.remote(stride))) == success);
    CHECK(run(read_wr(3, {a.at(stride, data.size())}, b.remote(stride))) == success);
    CHECK(run(add_wr(4, a.at(2 * stride, 8), b.remote(2 * stride), 5)) == success);
    CHECK(b.received() == Outcome{1});
    CHECK((b.holds(0, data) && b.holds(stride, data) && a.holds(stride, data)));
    CHECK(b.word(2 * stride) == 5);
}

TEST_CASE("an implicit region covers what is mapped after it") {
    const Each setting{Each::api_only};
    const Pair pair{setting};
    const auto source = pair.a.pd->register_memory(nullptr, SIZE_MAX, on_demand);
    const auto target = pair.b.pd->register_memory(nullptr, SIZE_MAX, on_demand);
    const auto data = pattern(20'000);
    const host::Pages later{data.size()};
    const auto write_to = [&](const void* address) {
        const ibv_sge local{reinterpret_cast<std::uintptr_t>(data.data()),
                            static_cast<std::uint32_t>(data.size()), source->lkey()};
        return pair.a.run(
            write_wr(1, {local}, {reinterpret_cast<std::uintptr_t>(address), target->rkey()}));
    };

    CHECK(write_to(later.data()) == success);
    CHECK(std::string_view(later.data(), data.size()) == data);
    CHECK(write_to(nullptr) == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("no address of the kernel's can be read through an implicit region") {
    const Each setting{Each::api_only};
    Pair pair{setting};
    const auto target = pair.b.pd->register_memory(nullptr, SIZE_MAX, on_demand);
    for (const std::uint64_t address :
         {0xffff'ffff'8100'0000ULL, 0xffff'8880'0000'0000ULL, ~0xfULL}) {
        CHECK(pair.a.run(read_wr(1, {pair.a.at(0, 8)}, {address, target->rkey()})) ==
              IBV_WC_REM_ACCESS_ERR);
        pair.reconnect();
    }
    CHECK(pair.a.blank(0, 8));
}

TEST_CASE("a request uses what an on-demand address maps now") {
    const Each setting{Each::api_only};
    const Pair pair{setting, paged};
    const auto& a = pair.a;
    const auto& b = pair.b;
    char* const page = b.memory.data();
    const auto write = [&](std::uint64_t value) {
        a.word(0) = value;
        return a.run(write_wr(value, {a.at(0, 8)}, b.remote(0)));
    };
    const auto read = [&] {
        REQUIRE(a.run(read_wr(1, {a.at(8, 8)}, b.remote(0))) == success);
        return a.word(8);
    };
    REQUIRE(write(1) == success);

    SECTION("discarded") {
        REQUIRE(madvise(page, host::page, MADV_DONTNEED) == 0);
        CHECK(read() == 0);
    }
    SECTION("moved away, and replaced") {
        char* const away = page + stride;
        REQUIRE(mremap(page, host::page, host::page, MREMAP_MAYMOVE | MREMAP_FIXED, away) == away);
        map_at(page);
        CHECK(read() == 0);
        CHECK(write(2) == success);
        CHECK(b.word(stride) == 1);
    }
    SECTION("shared with a child") {
        const host::Shared<std::atomic<bool>> written;
        host::Child child{[&] {
            host::await([&] { return written->load(); });
            if (b.word(0) != 1)
                throw std::runtime_error("the parent's WRITE reached the child");
        }};
        CHECK(write(2) == success);
        written->store(true);
        CHECK(child.wait() == 0);
        CHECK(b.word(0) == 2);
    }
    CHECK(write(3) == success);
    CHECK(b.word(0) == 3);
    b.word(0) = 4;
    CHECK(read() == 4);
}

TEST_CASE("an on-demand address with no page, or no permission, fails as a bad key does") {
    const Each setting{Each::api_only};
    Pair pair{setting, paged};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto across = host::page - 4;
    REQUIRE(a.run(write_wr(1, {a.at(across, 8)}, b.remote(across))) == success);
    REQUIRE(a.run(read_wr(1, {a.at(across, 8)}, b.remote(across))) == success);
    const auto outcome = [&](const Request& request) {
        const auto status = a.run(request);
        pair.reconnect();
        return status;
    };

    for (const Node* node : {&a, &b})
        REQUIRE(mprotect(node->memory.data() + host::page, host::page, PROT_READ) == 0);
    CHECK(outcome(write_wr(2, {a.at(across, 8)}, b.remote(0))) == success);
    CHECK(outcome(read_wr(3, {a.at(0, 8)}, b.remote(across))) == success);
    CHECK(outcome(write_wr(4, {a.at(0, 8)}, b.remote(across))) == IBV_WC_REM_ACCESS_ERR);
    CHECK(outcome(add_wr(5, a.at(0, 8), b.remote(host::page), 1)) == IBV_WC_REM_ACCESS_ERR);
    CHECK(outcome(read_wr(6, {a.at(across, 8)}, b.remote(0))) == IBV_WC_LOC_PROT_ERR);

    for (const Node* node : {&a, &b})
        map_at(node->memory.data() + host::page, PROT_NONE);
    CHECK(outcome(write_wr(7, {a.at(across, 8)}, b.remote(0))) == IBV_WC_LOC_PROT_ERR);
    CHECK(outcome(read_wr(8, {a.at(0, 8)}, b.remote(across))) == IBV_WC_REM_ACCESS_ERR);
    b.receive(9, {b.at(across, 8)});
    CHECK(a.run(send_wr(9, {a.at(0, 8)})) == IBV_WC_REM_OP_ERR);
    CHECK(b.received() == Outcome{9, IBV_WC_LOC_PROT_ERR});

    INFO("a failure is not remembered");
    pair.reconnect();
    map_at(b.memory.data() + host::page);
    CHECK(outcome(write_wr(10, {a.at(0, 8)}, b.remote(across))) == success);
}

TEST_CASE("on-demand registration needs neither pages nor memlock") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};
    const std::size_t length = sizeof(void*) == 8 ? std::size_t{1} << 20 << 20 : 1 << 30;
    const host::Pages vast{length, PROT_NONE};
    const auto pinned = host::pinned_bytes();
    const host::Limit limit{RLIMIT_MEMLOCK, pinned + host::page};
    const host::Unprivileged nobody;

    const auto region = node.pd->register_memory(vast.data(), length, on_demand);
    CHECK(host::pinned_bytes() == pinned);
    INFO("pinning it later is charged, and a refusal leaves it as it was");
    CHECK(ERRNO_OF(region->reregister({.access = full_access})) == ENOMEM);
    CHECK(host::pinned_bytes() == pinned);
}
