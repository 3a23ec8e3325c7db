// SPDX-License-Identifier: MIT
// What mappings cost a process, and what `softhca top` says when it has none to spare.
#include "guest/direct/side.hpp"

#include <deque>

using namespace direct;

namespace {

constexpr std::size_t mebibyte = 1 << 20;

/// A size in /proc/self/status, such as VmPTE.
std::size_t own_bytes(const std::string& field) {
    const std::string status = host::read_file("/proc/self/status");
    return std::stoul(status.substr(status.find(field + ":") + field.size() + 1)) * 1024;
}

std::string shown_path(const Side& side) {
    return direct::shown_path(side, side.qp.number());
}

/// Writes to every 2 MiB of a region, and so needs each of its page tables. False unless all but
/// the first went direct.
bool writes_all_over(Side& sender, RemoteAddress start, std::size_t size) {
    bool direct = true;
    sender.writes_directly(start);
    for (std::size_t offset = 0; offset < size; offset += 2 * mebibyte)
        direct &= sender.writes_directly(start + offset);
    return direct;
}

void require(bool condition, const std::string& what) {
    if (!condition)
        throw std::runtime_error(what);
}

} // namespace

TEST_CASE("a key earns its mapping by use, and loses it with its region") {
    Pair pair({.hca = "softhca0", .map_after = std::nullopt});
    Side& sender = pair.sender;
    CHECK(shown_path(sender) == "engine NOT_ASKED");
    for (int use = 0; use < 32; ++use) {
        REQUIRE(!sender.writes_directly(pair.target.mr.remote()));
        REQUIRE(shown_path(sender) == "engine COLD");
    }
    CHECK(mappings() == 0);
    CHECK(sender.writes_directly(pair.target.mr.remote()));
    CHECK(shown_path(sender) == "direct NONE");
    CHECK(mappings() == 2);

    MemoryRegion region = pair.target.register_pages();
    CHECK(sender.reaches_lane(region.remote()));
    CHECK(mappings() == 3);
    region = {};
    CHECK(sender.writes_directly(pair.target.mr.remote()));
    CHECK(mappings() == 2);
}

TEST_CASE("64 QPs need the mappings and the page tables of one") {
    constexpr std::size_t size = 64 * mebibyte;
    Pair pair({"softhca0"}, {.hca = "softhca1", .bytes = size});
    std::deque<std::pair<QueuePair, QueuePair>> lanes;
    while (lanes.size() < 64)
        lanes.push_back(pair.add_lane());

    const std::size_t before = own_bytes("VmPTE");
    for (auto& [from, to] : lanes) {
        std::swap(pair.sender.qp, from);
        CHECK(writes_all_over(pair.sender, pair.target.mr.remote(), size));
        std::swap(pair.sender.qp, from);
    }
    CHECK(mappings() == 2);
    CHECK(own_bytes("VmPTE") - before < size / 100);

    // The loss of an idle lane costs the others nothing.
    const host::Counter attached("softhca0", "windows_attached");
    lanes.resize(1);
    std::swap(pair.sender.qp, lanes[0].first);
    CHECK(pair.sender.writes_directly(pair.target.mr.remote()));
    CHECK(attached() == 0);
}

TEST_CASE("threads that post at once have a set each, and no more") {
    Pair pair;
    std::array lanes{pair.add_lane(), pair.add_lane()};
    {
        std::vector<std::jthread> threads;
        for (auto& lane : lanes)
            threads.emplace_back([&, qp = &lane.first] {
                for (int i = 0; i < 50'000; ++i) {
                    while (
                        !qp->write(pair.sender.mr.slice(0, 8), pair.target.mr.remote(), {.id = 0}))
                        (void)pair.sender.cq.poll();
                }
            });
    }
    CHECK(mappings() <= 2 * lanes.size());
    for (const auto& lane : lanes)
        CHECK(lane.first.direct_requests() > 49'000);
}

TEST_CASE("a program that fits its ulimit -v with a fifth to spare is left its room") {
    constexpr std::size_t size = 16 * mebibyte;
    constexpr std::size_t later = 64 * mebibyte;
    Pair pair({"softhca0"}, {.hca = "softhca1", .bytes = size});
    std::vector<MemoryRegion> regions;
    while (regions.size() < 16)
        regions.push_back(pair.target.register_pages());

    const host::Limit limit(RLIMIT_AS, (own_bytes("VmSize") + later) / 4 * 5);
    std::size_t direct = 0;
    for (const MemoryRegion& region : regions)
        direct += writes_all_over(pair.sender, region.remote(), size);
    CHECK(direct > 0);
    CHECK(shown_path(pair.sender) == "engine BUDGET");
    CHECK_NOTHROW(host::Pages(later));
}

TEST_CASE("the senders in a memory cgroup give an eighth of it to page tables, together") {
    constexpr std::size_t size = 64 * mebibyte;
    constexpr std::size_t limit = 8 * mebibyte;
    const std::string group = "/sys/fs/cgroup/softhca-mappings";
    host::write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
    std::filesystem::create_directory(group);
    host::write_file(group + "/memory.max", std::to_string(limit));

    Side target({.hca = "softhca1", .bytes = size});
    struct Board {
        std::array<RemoteAddress, 6> regions;
        std::array<Meeting, 2> meetings;
        std::atomic<std::size_t> mapped;
        std::atomic<int> finished;
    };
    const host::Shared<Board> board;
    std::vector<MemoryRegion> regions;
    for (RemoteAddress& region : board->regions)
        region = regions.emplace_back(target.register_pages()).remote();

    std::deque<host::Child> children;
    std::vector<QueuePair> qps;
    for (Meeting& meeting : board->meetings) {
        children.emplace_back([&] {
            host::write_file(group + "/cgroup.procs", "0");
            Side sender({"softhca0"});
            meeting.meet(0, sender.card(), sender.qp);
            for (const RemoteAddress region : board->regions)
                board->mapped += writes_all_over(sender, region, size);
            ++board->finished;
            host::await([&] { return board->finished == 2; });
            require(shown_path(sender) == "direct NONE" || shown_path(sender) == "engine BUDGET",
                    shown_path(sender));
        });
        QueuePair& qp = qps.emplace_back(target.make_qp());
        meeting.meet(1, {qp.endpoint(), {}}, qp);
    }
    for (host::Child& child : children)
        CHECK(child.wait() == 0);
    // Each needs 8 bytes for a page, and a little more.
    CHECK(board->mapped == std::min<std::size_t>(limit / 8 / (size / host::page * 8) - 1, 12));
    std::filesystem::remove(group);
}

TEST_CASE("mappings are evicted for keys in use when the process has its share of them") {
    auto& budget = detail::MappingBudget::instance();
    budget.most_count = 10;
    Pair pair;
    std::vector<MemoryRegion> regions;
    for (int i = 0; i < 20; ++i)
        regions.emplace_back(pair.target.pd, pair.target.pages.data() + 8 * i, 8, Access::all);
    // The first ones again at the end, long after their eviction.
    for (std::size_t i = 0; i < regions.size() + 5; ++i) {
        const MemoryRegion& region = regions[i % regions.size()];
        std::memcpy(pair.sender.pages.data(), &i, sizeof(i));
        do
            std::memset(region.data(), 0xff, 8);
        while (!pair.sender.writes_directly(region.remote()));
        REQUIRE(std::memcmp(region.data(), pair.sender.pages.data(), 8) == 0);
    }
    // The set's tables are a mapping too.
    CHECK(mappings() == 9);
}

TEST_CASE("each of 6,000 sending QPs in a process is direct, and is shown so", "[.slow]") {
    Pair pair({.hca = "softhca0", .map_after = std::nullopt});
    std::vector<std::pair<QueuePair, QueuePair>> lanes;
    while (lanes.size() < 6000)
        lanes.push_back(pair.add_lane());
    for (auto& [from, to] : lanes) {
        std::swap(pair.sender.qp, from);
        REQUIRE(pair.sender.writes_directly(pair.target.mr.remote()));
        std::swap(pair.sender.qp, from);
    }
    const std::string shown = host::read_file("/sys/class/infiniband/softhca0/device/qps");
    std::size_t direct = 0;
    for (std::size_t at = 0; (at = shown.find(" direct ", at)) != std::string::npos; ++at)
        ++direct;
    CHECK(direct == lanes.size());
}

TEST_CASE("a mapping's descriptor is mapped once, since it is charged once") {
    Pair pair;
    REQUIRE(pair.sender.reaches_lane(pair.target.mr.remote()));
    detail::Driver& driver = *detail::Internals::state(pair.sender.device)->driver;
    softhca_new_set set{};
    detail::Mapping header, first, second;
    REQUIRE(driver.new_set(set, header) == 0);

    softhca_attach wanted{};
    wanted.qp_num = pair.sender.qp.number();
    wanted.kind = SOFTHCA_WINDOW_REMOTE_KEY;
    wanted.key = pair.target.mr.rkey();
    wanted.set = set.number;
    std::int32_t fd = -1;
    std::array attributes{detail::output_attribute(SOFTHCA_ATTR_OPEN_QUEUE_FILE_FD, fd)};
    REQUIRE(driver.method(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_OPEN_QUEUE_FILE, attributes) == 0);
    const detail::Fd queue_file(fd);
    const detail::Fd file(::ioctl(queue_file.get(), SOFTHCA_IOCTL_ATTACH, &wanted));
    CHECK(first.map(file.get(), 0, wanted.mmap_size, true) == 0);
    CHECK(second.map(file.get(), 0, wanted.mmap_size, true) == EBUSY);
}
