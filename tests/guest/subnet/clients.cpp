// SPDX-License-Identifier: MIT
// What the built-in SA keeps for its clients: services, and subscriptions with their Reports.
#include "queries.hpp"

#include <optional>

using namespace subnet;

namespace {

// Components of a ServiceRecord, and offsets in one.
namespace service {
constexpr std::uint64_t by_id = 1, by_gid = 2, by_pkey = 4, by_lease = 16, by_name = 64;
constexpr std::uint64_t by_last_data = 1ULL << 36;
constexpr std::size_t gid = sa_data + 8, pkey = sa_data + 24, lease = sa_data + 28;
constexpr std::size_t key = sa_data + 32, name = sa_data + 48, last_data = sa_data + 168;
constexpr std::size_t size = 176;
} // namespace service

constexpr std::size_t sm_key = 36;
constexpr std::uint16_t any = 0xffff;

Mad offer(const std::string& hca, std::uint64_t id, std::uint64_t components = 0) {
    const Mad mad = query(UMAD_SA_ATTR_SERVICE_REC, service::by_id | service::by_gid | components);
    return with_gid(mad, service::gid, hca).put(sa_data, 8, id).method(UMAD_METHOD_SET);
}

std::size_t count_records(MadPort& port, Mad mad, std::size_t size) {
    const Mad table = port.get(mad.method(UMAD_SA_METHOD_GET_TABLE), port.switch_lid);
    return (table.bytes.size() - sa_data) / size;
}

// A generic subscription to a trap of any type and producer, from the port at `lid`.
Mad inform_info(std::uint16_t trap, bool subscribe = true, std::uint16_t lid = any) {
    Mad mad = query(UMAD_ATTR_INFORM_INFO).method(UMAD_METHOD_SET);
    mad.put(sa_data + 16, 2, lid).put(sa_data + 22, 1, 1).put(sa_data + 23, 1, subscribe ? 1 : 0);
    return mad.put(sa_data + 24, 2, any).put(sa_data + 26, 2, trap).put(sa_data + 33, 3, 0xffffff);
}

// Its subscriptions end when its HCA is removed.
struct Subscriber {
    Subscriber() { reports.listen_for_reports(); }

    std::uint64_t set(const Mad& mad) { return port.ask(mad, port.switch_lid).status(); }

    // Acknowledges the next Report, and skips what a slow subscriber gets twice.
    Mad next() {
        for (;;) {
            const Mad report = reports.receive();
            reports.send(Mad(report).method(UMAD_METHOD_REPORT_RESP), port.switch_lid);
            if (report.get(8, 8) > last_tid) {
                last_tid = report.get(8, 8);
                return report;
            }
        }
    }

    // The trap's number, and the lower half of the GID that it is about.
    std::pair<std::uint64_t, std::uint64_t> next_event() {
        const Mad report = next();
        return {report.get(sa_data + 4, 2), report.get(sa_data + 24, 8)};
    }

    SpareHca hca{"subscriber"};
    MadPort port{hca.name};
    MadPort reports{hca.name};
    std::uint64_t last_tid = 0;
};

std::uint64_t guid_of(const std::string& hca) {
    return with_gid({}, 0, hca).get(8, 8);
}

} // namespace

TEST_CASE("a service is found until it is deleted, its lease ends or its HCA goes") {
    std::optional<SpareHca> spare(std::in_place);
    MadPort port;
    const auto ask = [&](const Mad& mad) { return port.ask(mad, port.switch_lid); };
    const auto count = [&](std::uint64_t components = 0, std::size_t offset = sa_data,
                           std::uint64_t value = 0) {
        const Mad mad = query(UMAD_SA_ATTR_SERVICE_REC, components).put(offset, 8, value);
        return count_records(port, mad, service::size);
    };

    CHECK(ask(offer("spare", 1).put(48, 8, service::by_id)).status() ==
          sa_status(UMAD_SA_STATUS_INSUF_COMPS));
    CHECK(ask(offer("spare", 1, service::by_pkey).put(service::pkey, 2, 0x8001)).status() ==
          sa_status(UMAD_SA_STATUS_REQ_INVALID));

    const Mad first = ask(offer("spare", 1).put(service::name, 8, 'a').put(service::key, 8, 7));
    CHECK(first.get(service::lease, 4) == 0xffffffff);
    CHECK(first.get(service::pkey, 2) == 0xffff);
    CHECK(ask(offer("spare", 2).put(service::last_data, 8, 5)).status() == 0);
    CHECK(ask(offer("spare", 2).put(service::last_data, 8, 6)).status() == 0);
    CHECK(count() == 2);
    CHECK(count(service::by_name, service::name, 'a') == 1);
    CHECK(count(service::by_last_data, service::last_data, 5) == 0);
    CHECK(count(service::by_last_data, service::last_data, 6) == 1);

    CHECK(ask(offer("spare", 1).method(UMAD_METHOD_GET)).get(service::key, 8) == 0);
    CHECK(ask(offer("spare", 1).method(UMAD_METHOD_GET).put(sm_key, 8, 1)).get(service::key, 8) ==
          7);

    CHECK(ask(offer("spare", 1).method(UMAD_SA_METHOD_DELETE)).get(service::name, 8) == 'a');
    CHECK(ask(offer("spare", 1).method(UMAD_SA_METHOD_DELETE)).status() ==
          sa_status(UMAD_SA_STATUS_NO_RECORDS));

    CHECK(ask(offer("spare", 3, service::by_lease).put(service::lease, 4, 1)).status() == 0);
    CHECK(ask(offer("spare", 4, service::by_lease).put(service::lease, 4, 9999)).status() == 0);
    CHECK(eventually([&] { return count(service::by_id, sa_data, 3) == 0; }));
    CHECK(count() == 2);

    spare.reset();
    CHECK(count() == 0);
}

TEST_CASE("subscribers hear of ports and groups that come and go") {
    using Event = std::pair<std::uint64_t, std::uint64_t>;
    Subscriber subscriber;
    for (std::uint16_t trap = 64; trap <= 67; ++trap)
        REQUIRE(subscriber.set(inform_info(trap)) == 0);

    std::optional<SpareHca> spare(std::in_place);
    const std::uint64_t guid = guid_of(spare->name);
    CHECK(subscriber.next_event() == Event{UMAD_SM_GID_IN_SERVICE_TRAP, guid});
    REQUIRE(subscriber.set(join(spare->name, UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER)) == 0);
    CHECK(subscriber.next_event() == Event{UMAD_SM_MGID_CREATED_TRAP, 7});
    spare.reset();
    CHECK(subscriber.next_event() == Event{UMAD_SM_MGID_DESTROYED_TRAP, 7});
    CHECK(subscriber.next_event() == Event{UMAD_SM_GID_OUT_OF_SERVICE_TRAP, guid});

    // Reports keep their order, so a later one shows that an earlier one was not sent.
    CHECK(subscriber.set(inform_info(64, false)) == 0);
    CHECK(subscriber.set(inform_info(64, false)) == sa_status(UMAD_SA_STATUS_REQ_INVALID));
    spare.emplace();
    spare.reset();
    CHECK(subscriber.next_event().first == UMAD_SM_GID_OUT_OF_SERVICE_TRAP);
}

TEST_CASE("a port's trap reaches those who chose that port, until they acknowledge it") {
    const SpareHca other("other"), chosen("chosen");
    Subscriber subscriber;
    REQUIRE(subscriber.set(inform_info(UMAD_SM_LOCAL_CHANGES_TRAP, true, lid_of("chosen"))) == 0);

    REQUIRE(write_line(hca_file("other", "node_desc"), "changed"));
    REQUIRE(write_line(hca_file("chosen", "node_desc"), "changed"));
    const Mad ignored = subscriber.reports.receive();
    const Mad report = subscriber.next();
    CHECK(report.bytes == ignored.bytes);
    CHECK(report.get(16, 2) == UMAD_ATTR_NOTICE);
    CHECK(report.get(sa_data + 4, 2) == UMAD_SM_LOCAL_CHANGES_TRAP);
    CHECK(report.get(sa_data + 6, 2) == lid_of("chosen"));
    CHECK(report.get(sa_data + 72, 8) == guid_of("chosen"));
}

TEST_CASE("subscriptions are listed once each, and end when their port goes down") {
    Subscriber subscriber;
    MadPort port;
    const auto count = [&] {
        const Mad mine = with_gid(query(UMAD_SA_ATTR_INFORM_INFO_REC, 1), sa_data, "subscriber");
        return count_records(port, mine, 64);
    };

    CHECK(subscriber.set(inform_info(UMAD_SM_BAD_PKEY_TRAP)) ==
          sa_status(UMAD_SA_STATUS_REQ_INVALID));
    for (int i = 0; i < 2; ++i)
        CHECK(subscriber.set(inform_info(UMAD_SM_BAD_PKEY_TRAP).put(sm_key, 8, 1)) == 0);
    CHECK(count() == 1);

    REQUIRE(write_line(hca_file("subscriber", "device/link"), "down"));
    REQUIRE(write_line(hca_file("subscriber", "device/link"), "up"));
    CHECK(count() == 0);
}
