// SPDX-License-Identifier: MIT
// The SMA and PMA, directed routes and traps, and that traffic obeys what an SM sets.
#include "endpoint.hpp"

#include <random>

using namespace subnet;

namespace {

// Offsets in PortInfo.
namespace port_info {
constexpr std::size_t mkey = smp_data;
constexpr std::size_t lid = smp_data + 16;
constexpr std::size_t sm_lid = smp_data + 18;
constexpr std::size_t mkey_lease = smp_data + 26;
constexpr std::size_t width_enabled = smp_data + 29;
constexpr std::size_t state = smp_data + 32;
constexpr std::size_t protection_lmc = smp_data + 34;
constexpr std::size_t mtu = smp_data + 36;
constexpr std::size_t mkey_violations = smp_data + 44;
constexpr std::size_t subnet_timeout = smp_data + 51;
} // namespace port_info

constexpr std::uint16_t port_counters = 0x12;

Mad port_info_set(MadPort& port, std::uint16_t lid, std::uint32_t number = 0) {
    return as_set(port.get(smp(UMAD_SM_ATTR_PORT_INFO, number), lid));
}

void set_route(MadPort& port, std::uint16_t lid, std::uint8_t switch_port) {
    Mad block = as_set(port.get(smp(UMAD_SM_ATTR_LINEAR_FT, lid / 64U), port.switch_lid));
    port.get(block.put(smp_data + lid % 64U, 1, switch_port), port.switch_lid);
}

void set_first_pkey(MadPort& port, std::uint16_t lid, std::uint16_t pkey) {
    port.get(smp(UMAD_SM_ATTR_PKEY_TABLE).method(UMAD_METHOD_SET).put(smp_data, 2, pkey), lid);
}

std::uint64_t relay_errors(MadPort& port) {
    Mad mad = request(UMAD_CLASS_PERF_MGMT, port_counters).put(smp_data + 1, 1, port.switch_port());
    return port.get(mad, port.switch_lid).get(smp_data + 12, 2);
}

// Takes traps until one has this number, and represses the others.
Mad await_trap(MadPort& port, std::uint16_t number) {
    for (;;) {
        Mad trap = port.receive();
        REQUIRE(trap.method() == UMAD_METHOD_TRAP);
        if (trap.get(smp_data + 4, 2) == number)
            return trap;
        port.send(Mad(trap).method(UMAD_METHOD_TRAP_REPRESS),
                  static_cast<std::uint16_t>(trap.get(smp_data + 6, 2)));
    }
}

} // namespace

TEST_CASE("directed routes record their way back") {
    MadPort port;
    const std::uint8_t here = port.switch_port();
    const std::uint8_t there = MadPort("softhca1").switch_port();
    const auto guid = [](const Mad& mad) { return mad.get(smp_data + 12, 8); };
    const auto peer = guid(port.get(smp(UMAD_SM_ATTR_NODE_INFO), lid_of("softhca1")));

    const Mad far = port.get(directed(UMAD_SM_ATTR_NODE_INFO, {1, there}));
    CHECK(guid(far) == peer);
    CHECK(far.get(193, 2) == (here << 8 | 1U));
    CHECK(guid(port.get(directed(UMAD_SM_ATTR_NODE_INFO, {1, here}))) ==
          guid(port.get(directed(UMAD_SM_ATTR_NODE_INFO, {}))));

    Mad by_lid_first = directed(UMAD_SM_ATTR_NODE_INFO, {there}).put(32, 2, lid_of("softhca0"));
    CHECK(guid(port.get(by_lid_first, port.switch_lid)) == peer);
    Mad by_lid_last = directed(UMAD_SM_ATTR_NODE_INFO, {1}).put(34, 2, lid_of("softhca1"));
    CHECK(guid(port.get(by_lid_last)) == peer);

    const auto dropped = mad_counter("dropped_malformed");
    port.send(directed(UMAD_SM_ATTR_NODE_INFO, {1, 200}), permissive_lid);
    CHECK(eventually([&] { return mad_counter("dropped_malformed") == dropped + 1; }));
}

TEST_CASE("agents say what is wrong with a request") {
    MadPort port;
    for (const std::uint16_t lid : {port.switch_lid, lid_of("softhca1")}) {
        const auto status = [&](const Mad& mad) { return port.ask(mad, lid).status(); };
        const auto pma = [](std::uint16_t id) { return request(UMAD_CLASS_PERF_MGMT, id); };
        CAPTURE(lid);

        CHECK(status(smp(UMAD_SM_ATTR_NODE_INFO).put(2, 1, 2)) == UMAD_STATUS_BAD_VERSION);
        CHECK(status(smp(UMAD_SM_ATTR_NODE_INFO).method(0x12)) == UMAD_STATUS_METHOD_NOT_SUPPORTED);
        CHECK(status(smp(UMAD_SM_ATTR_NODE_INFO).method(UMAD_METHOD_SET)) ==
              UMAD_STATUS_ATTR_NOT_SUPPORTED);
        CHECK(status(smp(UMAD_SM_ATTR_RANDOM_FT)) == UMAD_STATUS_ATTR_NOT_SUPPORTED);
        for (const std::uint16_t attribute : std::initializer_list<std::uint16_t>{
                 UMAD_SM_ATTR_PORT_INFO, UMAD_SM_ATTR_PKEY_TABLE, UMAD_SM_ATTR_GUID_INFO,
                 UMAD_SM_ATTR_VL_ARB_TABLE})
            CHECK(status(smp(attribute, 129)) == UMAD_STATUS_INVALID_ATTR_VALUE);

        CHECK(status(pma(port_counters).put(2, 1, 2)) == UMAD_STATUS_BAD_VERSION);
        CHECK(status(pma(0x10)) == UMAD_STATUS_ATTR_NOT_SUPPORTED);
        CHECK(status(pma(port_counters).put(smp_data + 1, 1, 129)) ==
              UMAD_STATUS_INVALID_ATTR_VALUE);
    }
    CHECK(port.ask(smp(UMAD_SM_ATTR_SWITCH_INFO), lid_of("softhca1")).status() ==
          UMAD_STATUS_ATTR_NOT_SUPPORTED);
    CHECK(port.ask(smp(UMAD_SM_ATTR_LINEAR_FT, 768), port.switch_lid).status() ==
          UMAD_STATUS_INVALID_ATTR_VALUE);
    CHECK(port.ask(smp(UMAD_SM_ATTR_MCAST_FT, 9U << 28), port.switch_lid).status() ==
          UMAD_STATUS_INVALID_ATTR_VALUE);
    CHECK(port.ask(request(UMAD_CLASS_BM, 1), port.switch_lid).status() == UMAD_STATUS_BAD_VERSION);
}

TEST_CASE("an invalid PortInfo changes nothing") {
    MadPort port;
    const std::uint16_t lid = lid_of("softhca1");
    const Mad before = port_info_set(port, lid);
    const std::array<std::array<std::size_t, 2>, 6> faults{{{port_info::lid, 0xc0},
                                                            {port_info::state, 2},
                                                            {port_info::state, 3},
                                                            {port_info::mtu, 0x60},
                                                            {port_info::width_enabled, 8},
                                                            {port_info::protection_lmc, 7}}};
    for (const auto& [offset, value] : faults) {
        CAPTURE(offset, value);
        Mad set = port_info_set(port, lid).put(port_info::mkey_lease, 2, 99).put(offset, 1, value);
        CHECK(port.ask(set, lid).status() == UMAD_STATUS_INVALID_ATTR_VALUE);
        CHECK(std::memcmp(&port_info_set(port, lid).bytes[smp_data], &before.bytes[smp_data], 64) ==
              0);
    }
}

TEST_CASE("an M_Key protects a port until its lease runs out") {
    constexpr std::uint64_t key = 0x0123456789abcdef;
    const SpareHca spare;
    const std::uint16_t lid = lid_of(spare.name);
    MadPort port;
    const auto keyed = [&](Mad mad) { return port.get(mad.put(24, 8, key), lid); };
    const auto protect = [&](unsigned level, unsigned lease) {
        Mad set = as_set(keyed(smp(UMAD_SM_ATTR_PORT_INFO))).put(port_info::mkey, 8, key);
        keyed(
            set.put(port_info::protection_lmc, 1, level << 6).put(port_info::mkey_lease, 2, lease));
    };

    protect(1, 0);
    CHECK(port.get(smp(UMAD_SM_ATTR_PORT_INFO), lid).get(port_info::mkey, 8) == 0);
    port.send(port_info_set(port, lid), lid);
    CHECK(keyed(smp(UMAD_SM_ATTR_PORT_INFO)).get(port_info::mkey, 8) == key);

    protect(2, 0);
    port.send(smp(UMAD_SM_ATTR_NODE_INFO), lid);
    CHECK(keyed(smp(UMAD_SM_ATTR_PORT_INFO)).get(port_info::mkey_violations, 2) == 2);

    // The lease starts with the violation. The PMA needs no key, and answers after the SMA.
    protect(2, 1);
    port.send(smp(UMAD_SM_ATTR_NODE_INFO), lid);
    port.get(request(UMAD_CLASS_PERF_MGMT, port_counters), lid);
    std::this_thread::sleep_for(std::chrono::seconds(2));
    CHECK(port.get(smp(UMAD_SM_ATTR_PORT_INFO), lid).get(port_info::mkey, 8) == key);
}

TEST_CASE("traps reach the SM and repeat until repressed") {
    const SpareHca spare;
    const std::uint16_t lid = lid_of(spare.name);
    const ActingSm acting;
    MadPort port;
    MadPort sm;
    sm.listen_for_traps();
    for (const std::uint16_t node : {lid, port.switch_lid})
        port.get(port_info_set(port, node).put(port_info::sm_lid, 2, lid_of("softhca0")), node);
    port.get(port_info_set(port, lid).put(port_info::subnet_timeout, 1, 16), lid);

    REQUIRE(write_line(hca_file(spare.name, "node_desc"), "renamed"));
    Mad change = await_trap(sm, UMAD_SM_LOCAL_CHANGES_TRAP);
    CHECK(change.get(smp_data + 12, 2) == lid);
    CHECK(change.get(smp_data + 20, 2) == 1);
    CHECK(await_trap(sm, UMAD_SM_LOCAL_CHANGES_TRAP).get(8, 8) == change.get(8, 8));
    const auto repressed = mad_counter("traps_repressed");
    sm.send(change.method(UMAD_METHOD_TRAP_REPRESS), lid);
    CHECK(eventually([&] { return mad_counter("traps_repressed") > repressed; }));

    {
        Endpoint sender("softhca0", IBV_QPT_UD);
        const Endpoint receiver(spare.name, IBV_QPT_UD);
        sender.send_datagram({lid, receiver.qpn(), 0x77}, 0);
        CHECK(await_trap(sm, UMAD_SM_BAD_QKEY_TRAP).get(smp_data + 16, 4) == 0x77);
        set_first_pkey(port, lid, 0x8001);
        sender.send_datagram(receiver.target(), 0);
        CHECK(await_trap(sm, UMAD_SM_BAD_PKEY_TRAP).get(smp_data + 16, 4) == 0xffff);
    }

    port.get(port_info_set(port, lid).put(port_info::mkey, 8, 1), lid);
    port.send(port_info_set(port, lid).put(24, 8, 5), lid);
    CHECK(await_trap(sm, UMAD_SM_BAD_MKEY_TRAP).get(smp_data + 24, 8) == 5);

    REQUIRE(write_line(hca_file(spare.name, "device/link"), "down"));
    CHECK(await_trap(sm, UMAD_SM_LINK_STATE_CHANGED_TRAP).get(smp_data + 10, 2) == port.switch_lid);
    CHECK((port.get(smp(UMAD_SM_ATTR_SWITCH_INFO), port.switch_lid).bytes[smp_data + 11] & 4) != 0);
}

TEST_CASE("datagrams follow the tables") {
    const SpareHca spare;
    MadPort port;
    Endpoint sender("softhca0", IBV_QPT_UD);
    Endpoint receiver(spare.name, IBV_QPT_UD);
    const std::uint8_t there = MadPort(spare.name).switch_port();
    const auto errors = relay_errors(port);

    sender.send_datagram({unassigned_lid, receiver.qpn()}, 1);
    set_route(port, receiver.lid, 0xff);
    sender.send_datagram(receiver.target(), 2);
    CHECK(relay_errors(port) == errors + 2);
    set_route(port, receiver.lid, there);

    Mad sl_to_vl = smp(UMAD_SM_ATTR_SLVL_TABLE, port.switch_port() * 256U + there);
    port.get(sl_to_vl.method(UMAD_METHOD_SET).put(smp_data, 1, 0x0f), port.switch_lid);
    sender.send_datagram({receiver.lid, receiver.qpn(), test_qkey, 1}, 3);
    sender.send_datagram(receiver.target(), 4);
    port.get(sl_to_vl.put(smp_data, 1, 0), port.switch_lid);
    CHECK(receiver.next_mark() == 4);

    Mad narrow = port_info_set(port, port.switch_lid, there).put(port_info::mtu, 1, 0x20);
    port.get(narrow, port.switch_lid);
    sender.send_datagram(receiver.target(), 5, 513);
    sender.send_datagram(receiver.target(), 6, 512);
    CHECK(receiver.next_mark() == 6);
}

TEST_CASE("the PMA says why packets were lost") {
    constexpr std::uint16_t errors = 0x15, discards = 0x16;
    const SpareHca spare;
    MadPort port;
    Endpoint sender("softhca0", IBV_QPT_UD);
    const Endpoint receiver(spare.name, IBV_QPT_UD);
    const std::uint8_t here = port.switch_port(), there = MadPort(spare.name).switch_port();

    // Sends that many datagrams, and returns the attribute's six counters, which it resets first.
    const auto details = [&](std::uint16_t attribute, std::uint16_t lid, std::uint8_t number,
                             int count, const Endpoint::Target& to, std::uint32_t length = 256) {
        const auto counters = [&] {
            return request(UMAD_CLASS_PERF_MGMT, attribute).put(smp_data + 1, 1, number);
        };
        port.get(counters().method(UMAD_METHOD_SET).put(smp_data + 2, 2, 0xffff), lid);
        for (int i = 0; i < count; ++i)
            sender.send_datagram(to, 0, length);
        const Mad answer = port.get(counters(), lid);
        std::vector<std::uint64_t> values;
        for (std::size_t i = 0; i < 6; ++i)
            values.push_back(answer.get(smp_data + 4 + 2 * i, 2));
        return values;
    };
    using Values = std::vector<std::uint64_t>;
    const std::uint16_t hub = port.switch_lid;

    CHECK(details(errors, receiver.lid, 1, 2, {receiver.lid, 1}, 8) == Values{0, 2, 0, 0, 0, 0});
    CHECK(details(errors, hub, here, 3, {unassigned_lid, 2}) == Values{0, 0, 0, 3, 0, 0});
    set_route(port, receiver.lid, here);
    CHECK(details(errors, hub, here, 1, receiver.target()) == Values{0, 0, 0, 0, 0, 1});
    set_route(port, receiver.lid, there);

    Mad sl_to_vl = smp(UMAD_SM_ATTR_SLVL_TABLE, here * 256U + there);
    port.get(sl_to_vl.method(UMAD_METHOD_SET).put(smp_data, 1, 0x0f), hub);
    CHECK(details(errors, hub, there, 2, {receiver.lid, 2, test_qkey, 1}) ==
          Values{0, 0, 0, 0, 2, 0});
    port.get(sl_to_vl.put(smp_data, 1, 0), hub);

    port.get(port_info_set(port, hub, there).put(port_info::mtu, 1, 0x20), hub);
    CHECK(details(discards, hub, there, 2, receiver.target(), 513) == Values{0, 2, 0, 0, 0, 0});
    REQUIRE(write_line(hca_file(spare.name, "device/link"), "down"));
    CHECK(details(discards, hub, there, 3, receiver.target()) == Values{3, 0, 0, 0, 0, 0});
}

TEST_CASE("a user's QP cannot reach the special QPs") {
    MadPort port;
    Endpoint sender("softhca0", IBV_QPT_UD);
    const auto errors = port_number("softhca1", "counters/port_rcv_errors");
    for (const std::uint32_t qpn : {0U, 1U}) {
        for (const std::uint32_t length : {0U, 256U, 4096U}) {
            sender.send_datagram({lid_of("softhca1"), qpn}, 0, length);
            sender.send_datagram({port.switch_lid, qpn}, 0, length);
        }
    }
    CHECK(port_number("softhca1", "counters/port_rcv_errors") == errors + 6);
    port.get(smp(UMAD_SM_ATTR_NODE_INFO), port.switch_lid);
}

TEST_CASE("the direct path is counted, and obeys the subnet") {
    const SpareHca spare;
    MadPort port;
    const std::uint8_t there = MadPort(spare.name).switch_port();
    const auto direct = [] { return port_number("softhca0", "hw_counters/direct_requests"); };
    const std::string change = GENERATE("route", "partition", "MTU", "link");
    CAPTURE(change);

    Endpoint a("softhca0", IBV_QPT_RC);
    Endpoint b(spare.name, IBV_QPT_RC);
    a.connect(b);
    b.connect(a);
    const auto cold = direct();
    REQUIRE(eventually([&] { return a.send_to(b, 1024) == IBV_WC_SUCCESS && direct() > cold; }));

    const auto warm = direct();
    const auto words = port_number(spare.name, "counters/port_rcv_data");
    for (int i = 0; i < 10; ++i)
        REQUIRE(a.send_to(b, 1024) == IBV_WC_SUCCESS);
    CHECK(direct() == warm + 10);
    CHECK(port_number(spare.name, "counters/port_rcv_data") - words >= 10 * 1024 / 4);

    if (change == "route")
        set_route(port, b.lid, 0xff);
    else if (change == "partition")
        set_first_pkey(port, b.lid, 0x8001);
    else if (change == "MTU")
        port.get(port_info_set(port, port.switch_lid, there).put(port_info::mtu, 1, 0x10),
                 port.switch_lid);
    else
        REQUIRE(write_line(hca_file(spare.name, "device/link"), "down"));
    CHECK(a.send_to(b, 1024) == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("random MADs do no harm") {
    const SpareHca spare;
    const std::uint16_t spare_lid = lid_of(spare.name);
    MadPort port("softhca0", false);
    MadPort probe;
    std::mt19937 random(4); // NOLINT(cert-msc32-c,cert-msc51-cpp): the same MADs each time.
    const auto pick = [&](std::initializer_list<std::uint8_t> values) {
        return std::data(values)[random() % values.size()];
    };

    for (int i = 0; i < 2000; ++i) {
        Mad mad = request(pick({0x01, 0x81, 0x03, 0x03, 0x04}),
                          pick({1,    3,    0x10, 0x11, 0x12, 0x14, 0x15, 0x16, 0x17, 0x18, 0x19,
                                0x1b, 0x1d, 0x20, 0x30, 0x31, 0x33, 0x35, 0x36, 0x38, 0xf3}));
        for (std::size_t offset = 20; offset < mad.bytes.size(); ++offset)
            mad.put(offset, 1, random() % 4 == 0 ? random() : pick({0, 0, 0, 1}));
        mad.method(pick({1, 1, 2, 2, 3, 5, 7, 0x12, 0x15, 0x81, 0x92}));

        // Only the spare HCA has its ports set. LID-routed, any directed route gets past ib_mad.
        const bool is_set = mad.method() == UMAD_METHOD_SET;
        if (mad.mgmt_class() == UMAD_CLASS_SUBN_DIRECTED_ROUTE) {
            mad.method(UMAD_METHOD_GET).put(4, 1, pick({0, 0x80})).put(32, 2, lid_of("softhca0"));
            mad.put(6, 1, pick({0, 1, 2, 3, 64})).put(7, 1, pick({0, 1, 2, 63, 64}));
        }
        const bool sets_port = is_set && mad.mgmt_class() == UMAD_CLASS_SUBN_LID_ROUTED;
        port.send(mad, sets_port ? spare_lid : port.switch_lid);
        if (i % 100 == 0)
            probe.get(smp(UMAD_SM_ATTR_NODE_INFO), probe.switch_lid);
    }
    CHECK(probe.ask(request(UMAD_CLASS_SUBN_ADM, 1), probe.switch_lid).status() == 0);
    const ActingSm repair;
}
