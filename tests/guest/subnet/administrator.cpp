// SPDX-License-Identifier: MIT
// The built-in SA: its queries, multicast groups, and RMPP as a receiver sees it.
#include "queries.hpp"

using namespace subnet;

namespace {

// Components of a PathRecord, and offsets in one.
namespace path {
constexpr std::uint64_t by_dgid = 1 << 2, by_sgid = 1 << 3, by_dlid = 1 << 4, by_slid = 1 << 5;
constexpr std::uint64_t by_pkey = 1 << 13, by_mtu = 3 << 16, by_rate = 3 << 18;
constexpr std::size_t dgid = sa_data + 8, sgid = sa_data + 24, dlid = sa_data + 40;
constexpr std::size_t slid = sa_data + 42, pkey = sa_data + 50, mtu = sa_data + 54;
constexpr std::size_t rate = sa_data + 55;
} // namespace path

enum RmppType : std::uint8_t { data = 1, ack, stop, abort };

// A GetTable of every PortInfoRecord, with the test as the RMPP receiver.
struct Transfer {
    MadPort port{"softhca0", false};
    Mad get_table = query(UMAD_SA_ATTR_PORT_INFO_REC).method(UMAD_SA_METHOD_GET_TABLE);
    Mad first = port.get(get_table, port.switch_lid);

    static std::uint64_t number(const Mad& segment) { return segment.get(28, 4); }

    Transfer& answer(RmppType type, std::uint64_t segment, std::uint64_t window) {
        Mad mad = get_table;
        mad.put(24, 1, 1).put(25, 1, type).put(26, 1, 1).put(28, 4, segment).put(32, 4, window);
        port.send(mad, port.switch_lid);
        return *this;
    }

    std::uint64_t abort_status() {
        const Mad last = next_after(1);
        CHECK(last.bytes[25] == RmppType::abort);
        return last.get(27, 1);
    }

    // Skips what a slow receiver gets twice.
    Mad next_after(std::uint64_t segment) {
        for (;;) {
            Mad mad = port.receive();
            if (mad.bytes[25] != data || number(mad) > segment)
                return mad;
        }
    }
};

} // namespace

TEST_CASE("the SA says what is wrong with a request") {
    MadPort port;
    const auto status = [&](const Mad& mad) { return port.ask(mad, port.switch_lid).status(); };

    CHECK(status(query(UMAD_SA_ATTR_NODE_REC).put(2, 1, 1)) == UMAD_STATUS_BAD_VERSION);
    CHECK(status(query(UMAD_SA_ATTR_NODE_REC).method(UMAD_SA_METHOD_GET_MULTI)) ==
          UMAD_STATUS_METHOD_NOT_SUPPORTED);
    CHECK(status(query(UMAD_SA_ATTR_TRACE_REC)) == UMAD_STATUS_ATTR_NOT_SUPPORTED);
    CHECK(status(query(UMAD_SA_ATTR_NODE_REC).method(UMAD_METHOD_SET)) ==
          UMAD_STATUS_ATTR_NOT_SUPPORTED);
    CHECK(status(query(UMAD_SA_ATTR_NODE_REC)) == sa_status(UMAD_SA_STATUS_TOO_MANY_RECORDS));
    CHECK(status(query(UMAD_SA_ATTR_NODE_REC, 1).put(sa_data, 2, unassigned_lid)) ==
          sa_status(UMAD_SA_STATUS_NO_RECORDS));

    Mad none = query(UMAD_SA_ATTR_NODE_REC, 1).put(sa_data, 2, unassigned_lid);
    CHECK(port.get(none.method(UMAD_SA_METHOD_GET_TABLE), port.switch_lid).bytes.size() == sa_data);
}

TEST_CASE("a path is as good as its worse link, in a partition that both ends share") {
    const SpareHca spare;
    REQUIRE(write_line(hca_file(spare.name, "device/link_mtu"), "2048"));
    REQUIRE(write_line(hca_file(spare.name, "device/link_speed"), "QDR"));
    MadPort port;
    const auto ask = [&](std::uint64_t component, std::size_t offset, std::size_t size,
                         std::uint64_t value) {
        Mad mad = query(UMAD_SA_ATTR_PATH_REC, path::by_sgid | path::by_dlid | component);
        mad = with_gid(mad, path::sgid, "softhca0").put(path::dlid, 2, lid_of(spare.name));
        return port.ask(mad.put(offset, size, value), port.switch_lid);
    };
    const auto no_path = sa_status(UMAD_SA_STATUS_NO_RECORDS);

    const Mad best = ask(0, 0, 0, 0);
    CHECK(best.get(path::slid, 2) == lid_of("softhca0"));
    CHECK(best.get(path::dgid + 8, 8) == with_gid({}, 0, spare.name).get(8, 8));
    CHECK(best.get(path::pkey, 2) == 0xffff);
    CHECK(best.get(path::mtu, 1) == (0x80 | IBV_MTU_2048));
    CHECK(best.get(path::rate, 1) == (0x80 | IBV_RATE_40_GBPS));

    CHECK(ask(path::by_mtu, path::mtu, 1, 0x40 | IBV_MTU_2048).get(path::mtu, 1) ==
          (0x80 | IBV_MTU_1024));
    CHECK(ask(path::by_mtu, path::mtu, 1, 0x80 | IBV_MTU_4096).status() == no_path);
    CHECK(ask(path::by_mtu, path::mtu, 1, IBV_MTU_2048).status() == no_path);
    CHECK(ask(path::by_rate, path::rate, 1, 0x40 | IBV_RATE_40_GBPS).get(path::rate, 1) ==
          (0x80 | IBV_RATE_30_GBPS));
    CHECK(ask(path::by_pkey, path::pkey, 2, 0x8001).status() == no_path);
    CHECK(ask(path::by_dgid, path::dgid, 8, 0xfe80ULL << 48).status() == no_path);
    CHECK(ask(path::by_slid, path::slid, 2, lid_of("softhca1")).status() == no_path);
}

TEST_CASE("multicast goes to a group's receivers, and everywhere without a group") {
    constexpr std::uint8_t full = UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER;
    constexpr std::uint8_t send_only = UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER;
    const auto invalid = sa_status(UMAD_SA_STATUS_REQ_INVALID);
    MadPort port;
    const auto ask = [&](const Mad& mad) { return port.ask(mad, port.switch_lid); };
    const auto leave = [&](const std::string& hca, std::uint8_t state) {
        return ask(join(hca, state, to_join).method(UMAD_SA_METHOD_DELETE)).status();
    };

    CHECK(ask(join("softhca0", full, to_join)).status() == sa_status(UMAD_SA_STATUS_INSUF_COMPS));
    CHECK(ask(join("softhca0", UMAD_SA_MCM_JOIN_STATE_NON_MEMBER)).status() == invalid);
    CHECK(ask(join("softhca0", full).put(sa_data + 40, 2, 0x8001)).status() == invalid);

    const Mad created = port.get(join("softhca0", send_only), port.switch_lid);
    const auto mlid = static_cast<std::uint16_t>(created.get(sa_data + 36, 2));
    CHECK(ask(join("softhca1", full).put(sa_data + 32, 4, 1)).status() == invalid);

    Endpoint sender("softhca0", IBV_QPT_UD);
    Endpoint receiver("softhca1", IBV_QPT_UD);
    const Endpoint::Target group{mlid, 0xffffff, test_qkey, 0, &test_group};
    receiver.attach(test_group, mlid);

    sender.send_datagram(group, 1);
    CHECK(ask(join("softhca1", full, to_join)).get(sa_data + 36, 2) == mlid);
    sender.send_datagram(group, 2);
    CHECK(receiver.next_mark() == 2);

    CHECK(leave("softhca1", full) == 0);
    CHECK(leave("softhca1", full) == invalid);
    sender.send_datagram(group, 3);
    CHECK(leave("softhca0", send_only) == 0);
    sender.send_datagram(group, 4);
    CHECK(receiver.next_mark() == 4);

    Mad unnamed = join("softhca0", full).put(sa_data, 8, 0).put(sa_data + 8, 8, 0);
    Mad invented = port.get(unnamed, port.switch_lid);
    CHECK(invented.get(sa_data, 4) == 0xff12a01b);
    std::copy_n(&invented.bytes[sa_data], 16, &unnamed.bytes[sa_data]);
    port.get(unnamed.method(UMAD_SA_METHOD_DELETE), port.switch_lid);
}

TEST_CASE("RMPP keeps to the window, repeats what is not acknowledged, and reassembles") {
    Transfer transfer;
    const std::uint64_t payload = transfer.first.get(32, 4);
    const std::uint64_t segments = (payload + 219) / 220;
    REQUIRE(segments > 4);

    transfer.answer(ack, 1, 3);
    std::vector<Mad> received{transfer.first, transfer.next_after(1), transfer.next_after(2)};
    CHECK(Transfer::number(transfer.next_after(1)) == 2);

    transfer.answer(ack, 3, segments);
    while (received.size() < segments)
        received.push_back(transfer.next_after(received.size()));
    transfer.answer(ack, segments, segments);

    std::vector<std::uint8_t> table;
    for (const Mad& segment : received) {
        CHECK(Transfer::number(segment) == table.size() / 200 + 1);
        table.insert(table.end(), segment.bytes.begin() + sa_data, segment.bytes.end());
    }
    CHECK((received.back().bytes[26] & 7) == 5);
    CHECK(received.back().get(32, 4) == payload - (segments - 1) * 220);

    // 129 ports of the switch, in order, and then the HCAs.
    REQUIRE((payload - segments * 20) % 72 == 0);
    for (std::size_t i = 0; i <= 128; ++i)
        CHECK(table.at(i * 72 + 2) == i);
}

TEST_CASE("RMPP aborts when its receiver falls silent", "[.slow]") {
    CHECK(Transfer().abort_status() == 126); // Too many retries.
}

TEST_CASE("RMPP aborts when its receiver errs, and stops when told to") {
    CHECK(Transfer().answer(ack, 2, 9).abort_status() == 123); // The segment number is too big.
    CHECK(Transfer().answer(ack, 1, 0).abort_status() == 122); // The window is too small.

    const auto aborts = mad_counter("rmpp_aborts");
    Transfer().answer(stop, 0, 0);
    CHECK(eventually([&] { return mad_counter("rmpp_aborts") > aborts; }));
}

TEST_CASE("unacknowledged tables are rationed, and the SA recovers", "[.slow]") {
    MadPort flood("softhca0", false);
    MadPort port;
    const auto nodes = [] { return query(UMAD_SA_ATTR_NODE_REC).method(UMAD_SA_METHOD_GET_TABLE); };
    const auto status = [&] { return port.ask(nodes(), port.switch_lid).status(); };

    CHECK(eventually([&] {
        for (int i = 0; i < 100; ++i)
            flood.send(nodes(), flood.switch_lid);
        return status() == sa_status(UMAD_SA_STATUS_NO_RESOURCES);
    }));
    CHECK(eventually([&] { return status() == 0; }));
}
