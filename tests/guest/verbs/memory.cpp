// SPDX-License-Identifier: MIT
// Registration, re-registration and memory windows.
#include "support/verbs/rig.hpp"

using namespace verbs;

namespace {

constexpr unsigned bindable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
constexpr unsigned read_write = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
void* const unmapped = reinterpret_cast<void*>(host::page);

/// Whether b refuses the request for its key. The pair is usable again afterwards.
bool refused(Pair& pair, const Request& request) {
    const auto status = pair.a.run(request);
    pair.reconnect();
    UNSCOPED_INFO("the status was " << Catch::Detail::stringify(status));
    return status == IBV_WC_REM_ACCESS_ERR;
}

Request bind_wr(std::uint64_t id, const Binding& binding, std::uint32_t key) {
    return {.id = id, .opcode = IBV_WR_BIND_MW, .key = key, .binding = binding};
}

Request invalidate_wr(std::uint64_t id, std::uint32_t key) {
    return {.id = id, .opcode = IBV_WR_LOCAL_INV, .key = key};
}

Request send_invalidate_wr(std::uint64_t id, ibv_sge local, std::uint32_t key) {
    return {.id = id, .opcode = IBV_WR_SEND_WITH_INV, .local = {local}, .key = key};
}

/// Enough writes for a lane to attach the key if it is ever going to.
bool writes(const End& from, Remote to, std::size_t length) {
    for (std::uint64_t id = 0; id < 4; ++id)
        if (from.run(write_wr(id, {from.at(0, length)}, to)) != success)
            return false;
    return true;
}

} // namespace

TEST_CASE("registration checks its arguments") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};
    auto& pd = *node.pd;
    auto* const start = node.memory.data();
    const host::Pages read_only{host::page, PROT_READ};
    const auto pinned = host::pinned_bytes();

    // ibv_reg_mr(3): remote write and remote atomic need local write.
    CHECK(ERRNO_OF(pd.register_memory(start, 8, IBV_ACCESS_REMOTE_WRITE)) == EINVAL);
    CHECK(ERRNO_OF(pd.register_memory(start, 8, IBV_ACCESS_REMOTE_ATOMIC)) == EINVAL);
    CHECK(ERRNO_OF(pd.register_memory(start, 8, 1U << 19)) == EINVAL);
    CHECK(ERRNO_OF(pd.register_memory(unmapped, 8, 0)) == EFAULT);
    CHECK(ERRNO_OF(pd.register_memory(read_only.data(), 8, IBV_ACCESS_LOCAL_WRITE)) == EFAULT);
    CHECK(ERRNO_OF(pd.register_memory(read_only.data(), 8, IBV_ACCESS_REMOTE_READ)) == 0);
    CHECK(ERRNO_OF(pd.register_memory(start, 8, full_access | IBV_ACCESS_OPTIONAL_FIRST << 5)) ==
          0);
    // The iova and the address must be at the same place in a page, and the range may not wrap.
    CHECK(ERRNO_OF(pd.register_memory(start, 8, 0, 1)) == EINVAL);
    CHECK(ERRNO_OF(pd.register_memory(start, 2 * host::page, 0, -std::uint64_t{host::page})) ==
          EINVAL);
    CHECK(host::pinned_bytes() == pinned);
    CHECK(ERRNO_OF(pd.destroy()) == EBUSY);
}

TEST_CASE("a region of no length serves requests of no length, and no others") {
    const Each setting{Each::api_mode};
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto pinned = host::pinned_bytes();
    const auto source = a.pd->register_memory(a.memory.data() + 1, 0, 0);
    const auto target = b.pd->register_memory(b.memory.data(), 0, IBV_ACCESS_REMOTE_READ);
    target->reregister({.access = full_access});
    CHECK(host::pinned_bytes() == pinned);
    const Remote remote{b.remote(0).addr, target->rkey()};
    a.store(0, pattern(8));

    CHECK(a.run(write_wr(1, {{a.at(1, 0).addr, 0, source->lkey()}}, remote)) == success);
    CHECK(a.run(read_wr(2, {}, remote)) == success);
    CHECK(refused(pair, write_wr(3, {a.at(0, 1)}, remote)));
    CHECK(a.run(write_wr(4, {{a.at(1, 0).addr, 1, source->lkey()}}, b.remote(0))) ==
          IBV_WC_LOC_PROT_ERR);
    CHECK(b.blank());

    pair.reconnect();
    target->reregister({.address = b.memory.data(), .length = 8});
    CHECK(writes(a, remote, 8));
    CHECK(b.holds(0, pattern(8)));
}

TEST_CASE("a region is addressed by its iova, and dies with its deregistration") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    constexpr std::uint64_t here = 100, there = 0xabcdef0000000000 + 200;
    const auto source = a.pd->register_memory(a.memory.data() + 100, 6000, 0, here);
    const auto target = b.pd->register_memory(b.memory.data() + 200, 6000,
                                              full_access | IBV_ACCESS_RELAXED_ORDERING, there);
    const auto data = pattern(5999);
    a.store(101, data);

    const auto write = write_wr(1, {{here + 1, 5999, source->lkey()}}, {there + 1, target->rkey()});
    pair.warm(write);
    CHECK((b.blank(0, 201) && b.holds(201, data) && b.blank(6200)));

    INFO("the rest of its pages is out of bounds");
    CHECK(refused(pair, write_wr(2, {a.at(101, 1)}, {there - 1, target->rkey()})));
    pair.warm(write);
    CHECK(refused(pair, write_wr(3, {a.at(101, 2)}, {there + 5999, target->rkey()})));
    CHECK((b.blank(0, 201) && b.blank(6200)));

    pair.warm(write);
    target->destroy();
    a.store(101, pattern(5999, 2));
    CHECK(refused(pair, write));
    CHECK(b.holds(201, data));

    const auto elsewhere = write_wr(4, write.local, b.remote(16384));
    pair.warm(elsewhere);
    source->destroy();
    CHECK(a.run(elsewhere) == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("a region keeps its pages when their address is mapped anew") {
    const Each setting{Each::api_mode};
    Pair pair{setting};
    const host::Pages pages{host::page};
    const auto data = pattern(64);
    data.copy(pages.data(), data.size());
    const auto mr = pair.a.pd->register_memory(pages.data(), host::page, 0);
    const ibv_sge local{reinterpret_cast<std::uintptr_t>(pages.data()), 64, mr->lkey()};

    REQUIRE(mmap(pages.data(), host::page, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages.data());
    pair.warm(write_wr(1, {local}, pair.b.remote(0)));
    CHECK(pair.a.run(write_wr(2, {local}, pair.b.remote(64))) == success);
    CHECK(pair.b.holds(0, data + data));
}

TEST_CASE("re-registration changes the range, the rights and the PD") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto other_pd = b.context->create_pd();
    const auto mr = b.pd->register_memory(b.memory.data(), 4096, IBV_ACCESS_REMOTE_READ);
    const auto at = [&](std::size_t offset) { return Remote{b.remote(offset).addr, mr->rkey()}; };
    const auto data = pattern(64);
    a.store(0, data);

    pair.warm(read_wr(1, {a.at(64, 64)}, at(0)));
    mr->reregister({.access = full_access});
    pair.warm(write_wr(2, {a.at(0, 64)}, at(0)));
    CHECK(b.holds(0, data));

    const auto old = at(64);
    mr->reregister({.address = b.memory.data() + 8192, .length = 8192});
    CHECK(refused(pair, write_wr(3, {a.at(0, 64)}, old)));
    pair.warm(write_wr(4, {a.at(0, 64)}, at(16320)));
    CHECK((b.holds(16320, data) && b.blank(64, 16256)));

    mr->reregister({.access = IBV_ACCESS_REMOTE_READ});
    CHECK(refused(pair, write_wr(5, {a.at(0, 64)}, at(8192))));
    pair.warm(read_wr(6, {a.at(64, 64)}, at(16320)));
    CHECK(a.holds(64, data));

    mr->reregister({.pd = other_pd.get()});
    CHECK(refused(pair, read_wr(7, {a.at(64, 64)}, at(16320))));
    CHECK(ERRNO_OF(other_pd->destroy()) == EBUSY);
    mr->reregister({.pd = b.pd.get()});
    CHECK(ERRNO_OF(other_pd->destroy()) == 0);

    INFO("a refused change leaves the region as it was");
    CHECK(ERRNO_OF(mr->reregister({.address = unmapped, .length = 8})) == EFAULT);
    CHECK(ERRNO_OF(mr->reregister({.access = IBV_ACCESS_REMOTE_WRITE})) == EINVAL);
    CHECK(a.run(read_wr(8, {a.at(64, 64)}, at(16320))) == success);
}

TEST_CASE("re-registration cannot make read-only pages writable") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};
    const host::Pages read_only{host::page, PROT_READ};
    const auto mr = node.pd->register_memory(read_only.data(), 8, IBV_ACCESS_REMOTE_READ);
    CHECK(ERRNO_OF(mr->reregister({.access = full_access})) == EFAULT);
}

TEST_CASE("a type 1 window opens part of a region until it is bound again") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto mr = b.pd->register_memory(b.memory.data(), 8192, bindable);
    const auto mw = b.pd->create_window(IBV_MW_TYPE_1);
    const auto start = b.remote(0).addr;
    const auto data = pattern(100);
    a.store(0, data);

    const auto bind = [&](std::uint64_t offset, std::uint64_t length, unsigned access) {
        b.qp->bind(1, {mw.get(), mr.get(), start + offset, length, access});
        const auto done = b.sent();
        CHECK(done == Outcome{1});
        CHECK(done.opcode == IBV_WC_BIND_MW);
        return Remote{start + offset, mw->rkey()};
    };
    CHECK(refused(pair, write_wr(1, {a.at(0, 8)}, {start, mw->rkey()})));

    const auto first = bind(4050, 100, read_write);
    CHECK(writes(a, first, 100));
    CHECK(refused(pair, write_wr(2, {a.at(0, 100)}, {first.addr + 1, first.rkey})));
    CHECK((b.blank(0, 4050) && b.holds(4050, data) && b.blank(4150)));
    CHECK(ERRNO_OF(mr->destroy()) == EBUSY);
    CHECK(ERRNO_OF(mr->reregister({.access = full_access})) == EBUSY);
    CHECK(writes(a, first, 100));

    const auto second = bind(4050, 100, IBV_ACCESS_REMOTE_READ);
    CHECK(second.rkey != first.rkey);
    CHECK(refused(pair, read_wr(3, {a.at(200, 100)}, first)));
    CHECK(refused(pair, write_wr(4, {a.at(0, 100)}, second)));
    CHECK(a.run(read_wr(5, {a.at(200, 100)}, second)) == success);
    CHECK(a.holds(200, data));

    bind(0, 0, 0);
    CHECK(refused(pair, read_wr(6, {a.at(200, 100)}, second)));
    CHECK(ERRNO_OF(mr->destroy()) == 0);
}

TEST_CASE("a type 2 window serves one QP until it is invalidated") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto mr = b.pd->register_memory(b.memory.data(), 8192, bindable);
    const auto mw = b.pd->create_window(IBV_MW_TYPE_2);
    const auto start = b.remote(1000).addr;
    const auto data = pattern(100);
    a.store(0, data);

    auto key = mw->rkey();
    const auto bind = [&](unsigned access) {
        key = ibv_inc_rkey(key);
        return b.run(bind_wr(1, {mw.get(), mr.get(), start, 100, access}, key));
    };

    REQUIRE(bind(read_write) == success);
    CHECK(writes(a, {start, key}, 100));
    CHECK(b.holds(1000, data));
    const auto [other_a, other_b] = pair.add_connection();
    post(*other_a, write_wr(2, {a.at(0, 8)}, {start, key}));
    CHECK(a.sent() == Outcome{2, IBV_WC_REM_ACCESS_ERR});

    b.post(invalidate_wr(3, key));
    auto done = b.sent();
    CHECK(done == Outcome{3});
    CHECK(done.opcode == IBV_WC_LOCAL_INV);
    CHECK(refused(pair, write_wr(4, {a.at(0, 8)}, {start, key})));

    INFO("zero-based, and invalidated by the peer");
    REQUIRE(bind(read_write | IBV_ACCESS_ZERO_BASED) == success);
    CHECK(writes(a, {50, key}, 50));
    CHECK((b.holds(1050, data.substr(0, 50)) && b.blank(1100)));
    b.receive(5, {b.at(16384, 100)});
    CHECK(a.run(send_invalidate_wr(6, a.at(0, 100), key)) == success);
    done = b.received();
    CHECK(done == Outcome{5});
    CHECK(done.wc_flags == IBV_WC_WITH_INV);
    CHECK(done.invalidated_rkey == key);
    CHECK(b.holds(16384, data));
    CHECK(refused(pair, write_wr(7, {a.at(0, 8)}, {0, key})));

    INFO("freeing a bound window ends it too");
    REQUIRE(bind(read_write) == success);
    CHECK(writes(a, {start, key}, 8));
    mw->destroy();
    CHECK(refused(pair, write_wr(8, {a.at(0, 8)}, {start, key})));
    CHECK(ERRNO_OF(mr->destroy()) == 0);
}

TEST_CASE("bad binds and invalidations fail") {
    const Each setting{Each::api_mode};
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const auto mr = b.pd->register_memory(b.memory.data(), 4096, bindable);
    const auto read_only = b.pd->register_memory(b.memory.data(), 4096, IBV_ACCESS_MW_BIND);
    const auto mw = b.pd->create_window(IBV_MW_TYPE_2);
    const auto start = b.remote(0).addr;
    const auto key = ibv_inc_rkey(mw->rkey());

    const auto bind = [&](Mr& region, std::uint64_t length) {
        return bind_wr(1, {mw.get(), &region, start, length, read_write}, key);
    };
    const auto outcome = [&](const End& end, const Request& request) {
        const auto status = end.run(request);
        pair.reconnect();
        return status;
    };
    CHECK(outcome(b, bind(*b.mr, 8)) == IBV_WC_MW_BIND_ERR);
    CHECK(outcome(b, bind(*read_only, 8)) == IBV_WC_MW_BIND_ERR);
    CHECK(outcome(b, bind(*mr, 4097)) == IBV_WC_MW_BIND_ERR);
    CHECK(outcome(b, bind(*mr, 0)) == IBV_WC_MW_BIND_ERR);
    CHECK(b.run(bind(*mr, 4096)) == success);
    const auto other = pair.add_connection();
    post(*other.second, invalidate_wr(7, key));
    CHECK(b.sent() == Outcome{7, IBV_WC_MW_BIND_ERR});
    CHECK(outcome(b, bind(*mr, 4096)) == IBV_WC_MW_BIND_ERR);

    INFO("a window's key is no lkey, and a region's cannot be invalidated");
    CHECK(outcome(b, write_wr(2, {{start, 8, key}}, a.remote(0))) == IBV_WC_LOC_PROT_ERR);
    CHECK(outcome(b, invalidate_wr(3, b.mr->rkey())) != success);
    b.receive(4, {b.at(0, 8)});
    CHECK(outcome(a, send_invalidate_wr(5, a.at(0, 8), b.mr->rkey())) != success);
    CHECK(a.run(write_wr(6, {a.at(0, 8)}, b.remote(0))) == success);
}
