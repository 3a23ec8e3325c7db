// SPDX-License-Identifier: MIT
// Device memory, dma-bufs, FLUSH and ATOMIC WRITE.
#include "support/faults.hpp"
#include "support/loopback.hpp"
#include "support/udmabuf.hpp"

#include <catch2/catch.hpp>

#include <cstring>
#include <numeric>

using namespace softhca;

namespace {

Device open_in_each_mode(const std::string& hca = "softhca0") {
    return Device::open(hca, {.mode = GENERATE(Mode::direct, Mode::doorbell, Mode::kernel)});
}

Status status_of(Loopback& loop, PostResult posted) {
    posted.check();
    const Status status = loop.next().status;
    if (status != Status::success)
        loop.connect();
    return status;
}

} // namespace

TEST_CASE("device memory is reached by copies, and through zero-based regions") {
    Loopback loop{open_in_each_mode()};
    DeviceMemory memory{loop.device, 10'000};
    std::array<std::uint64_t, 1000> words{};
    const auto bytes = std::as_writable_bytes(std::span{words});
    words.fill(1);
    REQUIRE(memory.copy_out(2000, bytes) == std::errc{});
    CHECK(words == decltype(words){});
    CHECK(memory.copy_out(2004, bytes) == std::errc::bad_address);
    CHECK(memory.copy_in(2, bytes) == std::errc::invalid_argument);
    std::iota(words.begin(), words.end(), 100);
    REQUIRE(memory.copy_in(64, bytes) == std::errc{});

    CHECK(ERRNO_OF(memory.register_in(loop.pd, 2001, 8000, Access::all)) == EINVAL);
    auto region = memory.register_in(loop.pd, 64, 8000, Access::all);
    CHECK(region.remote().address == 0);
    for (int round = 0; round < 100; ++round)
        REQUIRE(status_of(loop, loop.from.fetch_add(region.slice(8, 8), region.remote(), 1,
                                                    {.id = 1})) == Status::success);
    CHECK(status_of(loop, loop.from.read(loop.region.slice(0, 8000), region.remote(), {.id = 1})) ==
          Status::success);
    REQUIRE(memory.copy_out(64, bytes) == std::errc{});
    CHECK(std::memcmp(loop.memory.data(), words.data(), 8000) == 0);
    CHECK((words[0] == 200 && words[1] == 199 && words[999] == 1099));
    CHECK(loop.write({7993, region.rkey()}).status == Status::remote_access_error);

    CHECK(memory.destroy() == std::errc::device_or_resource_busy);
    CHECK_FALSE(region.destroy());
    CHECK_FALSE(memory.destroy());
}

TEST_CASE("an HCA's users share its device memory") {
    const host::SpareHca spare;
    const auto device = Device::open(spare.name);
    const auto size = static_cast<std::size_t>(device.query().max_dm_size);
    CHECK(ERRNO_OF(DeviceMemory(device, size + 1)) == EINVAL);
    CHECK(ERRNO_OF(DeviceMemory(device, 0)) == EINVAL);
    {
        const auto other = Device::open(spare.name);
        const DeviceMemory all{other, size};
        CHECK(ERRNO_OF(DeviceMemory(device, 1)) == ENOMEM);
    }
    CHECK(DeviceMemory(device, size).size() == size);

    spare.set("features", "-dm");
    const auto masked = Device::open(spare.name);
    CHECK(masked.query().max_dm_size == 0);
    CHECK(ERRNO_OF(DeviceMemory(masked, 8)) == EOPNOTSUPP);
}

TEST_CASE("a dma-buf is a region once the feature is turned on") {
    const host::SpareHca spare;
    const host::File other{"/dev/null", O_RDWR};
    CHECK(ERRNO_OF(ProtectionDomain(Device::open(spare.name))
                       .register_dmabuf(other.fd(), 0, 8, Access::all)) == EOPNOTSUPP);
    spare.set("features", "+dmabuf");
    Loopback loop{open_in_each_mode(spare.name)};
    CHECK(ERRNO_OF(loop.pd.register_dmabuf(other.fd(), 0, 8, Access::all)) == EINVAL);
    if (!host::Udmabuf::is_in_kernel())
        return;

    const std::size_t size = 4 * host::page;
    const auto length = static_cast<std::uint32_t>(2 * host::page + 100);
    host::Udmabuf buffer{size};
    CHECK(ERRNO_OF(loop.pd.register_dmabuf(buffer.fd(), 0, size + 1, Access::all)) == EINVAL);
    const auto region =
        loop.pd.register_dmabuf(buffer.fd(), host::page + 8, length, Access::all, 0x70'0008);
    buffer.close();
    std::iota(loop.memory.data(), loop.memory.data() + length, 1);
    for (int round = 0; round < 100; ++round)
        REQUIRE(status_of(loop, loop.from.write(loop.region.slice(0, length), region.remote(),
                                                {.id = 1})) == Status::success);
    CHECK(std::memcmp(buffer.data() + host::page + 8, loop.memory.data(), length) == 0);
    CHECK((buffer.data()[host::page + 7] == 0 && buffer.data()[host::page + 8 + length] == 0));

    buffer.data()[host::page + 8] = 'x';
    CHECK(status_of(loop, loop.from.write(region.slice(0, 1), loop.region.remote(size),
                                          {.id = 1})) == Status::success);
    CHECK(loop.memory.data()[size] == 'x');
    CHECK(loop.write({region.iova() + length - 7, region.rkey()}).status ==
          Status::remote_access_error);
}

TEST_CASE("ATOMIC WRITE stores an aligned word, behind the WRITEs before it") {
    Loopback loop{open_in_each_mode()};
    auto* const words = reinterpret_cast<std::uint64_t*>(loop.memory.data());
    const auto read_only = loop.pd.register_memory(loop.memory.span(), Access::remote_read);
    words[0] = 5;

    for (std::uint64_t round = 1; round < 100; ++round) {
        loop.from.batch()
            .write(loop.region.slice(0, 8), loop.region.remote(64))
            .atomic_write(loop.region.remote(64), ~round, {.id = 7})
            .submit()
            .check();
        const auto done = loop.next();
        REQUIRE((done.ok() && done.id == 7 && done.opcode == CompletionOpcode::atomic_write));
        REQUIRE(words[8] == ~round);
    }
    CHECK(status_of(loop, loop.from.atomic_write(loop.region.remote(132), 1)) ==
          Status::remote_invalid_request);
    CHECK(status_of(loop, loop.from.atomic_write(read_only.remote(128), 1)) ==
          Status::remote_access_error);
    CHECK((words[16] == 0 && words[17] == 0));
}

TEST_CASE("FLUSH needs its right, on a kernel whose core has it") {
    faults::Pair pair{{.timeout = 21}};
    auto& qp = pair.near.qp;
    const auto register_it = [&] {
        return pair.far.pd.register_memory(pair.far.memory.span().first(4096),
                                           Access::all | Access::flush_global);
    };
    if (!host::is_linux(6, 2)) {
        CHECK(ERRNO_OF(register_it()) == EOPNOTSUPP);
        CHECK(qp.flush(pair.far.region.remote()).error == std::errc::operation_not_supported);
        return;
    }

    const auto region = register_it();
    pair.near.word(0) = 9;
    qp.batch()
        .write(pair.near.region.slice(0, 8), region.remote(), {.id = 1})
        .flush(region.remote(), 4096, {.id = 2})
        .flush(region.remote(), {}, {.id = 3})
        .submit()
        .check();
    pair.near.succeed(1);
    CHECK(pair.near.succeed(2).opcode == CompletionOpcode::flush);
    CHECK(pair.far.word(0) == 9);
    pair.near.succeed(3);

    qp.flush(region.remote(), 4097).check();
    CHECK(pair.near.next().status == Status::remote_access_error);
    pair.connect();
    qp.flush(pair.far.region.remote(), 8).check();
    CHECK(pair.near.next().status == Status::remote_access_error);
}

TEST_CASE("ATOMIC WRITE and FLUSH end once through loss and duplicates") {
    const bool flushes = host::is_linux(6, 2);
    faults::Pair pair{{.access = Access::all | (flushes ? Access::flush_global : Access::none)}};
    const faults::Rules rules{fmt::format("{}\n{}", pair.own("drop ppm=50000 seed=1"),
                                          pair.own("duplicate ppm=200000 seed=2"))};
    const auto word = pair.far.region.remote();
    for (std::uint64_t round = 1; round <= 60; ++round) {
        pair.near.qp.atomic_write(word, round << 8, {.id = 1}).check();
        pair.near.qp.fetch_add(pair.near.region.slice(0, 8), word, 1, {.id = 2}).check();
        if (flushes)
            pair.near.qp.flush(word, 8, {.id = 3}).check();
        for (std::uint64_t id = 1; id <= (flushes ? 3 : 2); ++id)
            pair.near.succeed(id);
        REQUIRE(pair.far.word(0) == (round << 8) + 1);
    }
    CHECK(rules.hits() > 0);
}

TEST_CASE("masked operations are refused, and the port's speed is the one in sysfs") {
    const host::SpareHca spare;
    const auto rate = host::read_file("/sys/class/infiniband/" + spare.name + "/ports/1/rate");
    CHECK(Device::open(spare.name).port_speed() == 1000 * std::stoul(rate));

    spare.set("features", "-port_speed -atomic_write -flush");
    Loopback loop{open_in_each_mode(spare.name)};
    CHECK(ERRNO_OF(loop.device.port_speed()) == EOPNOTSUPP);
    CHECK(loop.from.atomic_write(loop.region.remote(), 1).error ==
          std::errc::operation_not_supported);
    CHECK(loop.from.flush(loop.region.remote()).error == std::errc::operation_not_supported);
}
