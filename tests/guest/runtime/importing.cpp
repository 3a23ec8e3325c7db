// SPDX-License-Identifier: MIT
// A context that two processes use.
#include "support/loopback.hpp"

#include <catch2/catch.hpp>

using namespace softhca;

namespace {

void expect(bool condition, const char* what) {
    if (!condition)
        throw std::runtime_error(what);
}

} // namespace

TEST_CASE("another process imports a context, and uses its PD, regions and device memory") {
    const auto mode = GENERATE(Mode::direct, Mode::doorbell, Mode::kernel);
    Loopback owner{Device::open("softhca0", {.mode = mode})};
    const DeviceMemory device_memory{owner.device, 64};
    const std::array mark{std::byte{1}, std::byte{2}, std::byte{3}, std::byte{4}};

    host::Child child{[&] {
        const detail::Fd copy{dup(owner.device.fd())};
        Loopback own{Device::import_fd(copy.get())};
        expect(own.device.features() == owner.device.features(), "the features differ");
        expect(own.write(own.region.remote(8)).ok(), "its own objects fail");

        const auto pd = ProtectionDomain::import_handle(own.device, owner.pd.handle());
        const auto region = MemoryRegion::import_handle(pd, owner.region.handle());
        expect(region.size() == owner.memory.size(), "the region has another size");
        const auto source = pd.register_memory(own.memory.span(), Access::all);
        QueuePair qp{pd, {.send_cq = &own.cq}};
        qp.connect(qp.endpoint(), {.timeout = 21});
        for (char round = 1; round <= 100; ++round) {
            own.memory.data()[0] = round;
            qp.write(source.slice(0, 1), region.remote(100), {.id = 1}).check();
            expect(own.next().ok(), "a WRITE to the imported region fails");
        }
        expect(DeviceMemory::import_handle(own.device, device_memory.handle()).copy_in(4, mark) ==
                   std::errc{},
               "the imported device memory refuses a copy");

        qp.write(source.slice(0, 1), {0, region.rkey()}).check();
        expect(!own.next().ok(), "a WRITE outside the region succeeds");
        const auto event = own.device.next_event(host::patience());
        expect(event && event->type == EventType::qp_access_error, "its QP's event is missing");
        expect(ERRNO_OF(ProtectionDomain::import_handle(own.device, region.handle())) != 0,
               "a region passes for a PD");
    }};
    REQUIRE(child.wait() == 0);

    CHECK(owner.memory.data()[100] == 100);
    std::array<std::byte, 4> found{};
    CHECK(device_memory.copy_out(4, found) == std::errc{});
    CHECK(found == mark);
    CHECK_FALSE(host::readable(owner.device.event_fd()));
    CHECK(owner.write(owner.region.remote(8)).ok());
    CHECK(owner.writes_directly(owner.region.remote(8)) == (mode == Mode::direct));
}

TEST_CASE("only a context with the feature can be imported") {
    const host::SpareHca spare;
    CHECK(ERRNO_OF(Device::import_fd(detail::open_uverbs(spare.name).get())) == EINVAL);
    spare.set("features", "-import");
    const auto device = Device::open(spare.name);
    CHECK(ERRNO_OF(Device::import_fd(device.fd())) == EOPNOTSUPP);
}
