// SPDX-License-Identifier: MIT
// On-demand memory when its page faults are slow, and when its pages change under traffic.
#include "support/faults.hpp"

#include <catch2/catch.hpp>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/swap.h>
#include <sys/syscall.h>

#include <cstring>
#include <future>
#include <thread>

using namespace faults;
using namespace softhca;

namespace {

const Setup paged{.timeout = 21, .access = Access::all | Access::on_demand};

/// Holds up every fault on one page.
class SlowPage {
public:
    explicit SlowPage(char* page) : range_{reinterpret_cast<std::uintptr_t>(page), host::page} {
        uffdio_api api{UFFD_API, 0, 0};
        uffdio_register wanted{range_, UFFDIO_REGISTER_MODE_MISSING, 0};
        if (ioctl(fd_.get(), UFFDIO_API, &api) || ioctl(fd_.get(), UFFDIO_REGISTER, &wanted))
            host::fail(errno, "userfaultfd");
    }

    bool is_awaited() const { return host::readable(fd_.get(), host::patience()); }
    void release() const {
        uffdio_zeropage zeros{range_, 0, 0};
        if (ioctl(fd_.get(), UFFDIO_ZEROPAGE, &zeros))
            host::fail(errno, "UFFDIO_ZEROPAGE");
    }

private:
    uffdio_range range_;
    detail::Fd fd_{static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK))};
};

/// Two more QPs between the same regions.
struct Second {
    explicit Second(Pair& pair)
        : cq(pair.near.device), far_cq(pair.far.device), near(pair.near.pd, {.send_cq = &cq}),
          far(pair.far.pd, {.send_cq = &far_cq}) {
        connect();
    }

    void connect() {
        for (auto* qp : {&near, &far})
            qp->modify({.state = QpState::reset});
        near.connect(far.endpoint(), {.timeout = 21});
        far.connect(near.endpoint(), {.timeout = 21});
    }

    Completion next() {
        Completion done{};
        host::await([&] { return cq.poll({&done, 1}).count == 1; });
        return done;
    }

    CompletionQueue cq, far_cq;
    QueuePair near, far;
};

/// Swap space in a RAM disk.
struct Swap {
    Swap() {
        // NOLINTNEXTLINE(cert-env33-c)
        REQUIRE(std::system("modprobe brd rd_nr=1 rd_size=16384 && mkswap -q /dev/ram0") == 0);
        REQUIRE(swapon("/dev/ram0", 0) == 0);
    }
    Swap(const Swap&) = delete;
    ~Swap() { swapoff("/dev/ram0"); }
};

std::uint64_t region_counter(const std::string& name) {
    // Some releases of rdma give each counter a line.
    const std::string command =
        "rdma statistic show mr | xargs | grep -o 'softhca1 .*' | grep -o '" + name + " .*'";
    // NOLINTNEXTLINE(cert-env33-c)
    const std::unique_ptr<FILE, int (*)(FILE*)> output{popen(command.c_str(), "r"), pclose};
    char line[200]{};
    REQUIRE(std::fgets(line, sizeof line, output.get()));
    return std::stoull(line + name.size());
}

/// Pages of a region that a thread keeps replacing. Each one that leaves is kept, and filled with
/// poison: a stale READ would bring that back, and a stale WRITE would spoil it.
class Shifting {
public:
    static constexpr std::size_t slots = 16, changes = 400;
    static constexpr char poison = '\xdd';

    /// It lies far below the other mappings, so that none of them takes one of its holes.
    char* const arena = map(reinterpret_cast<char*>(1ULL << 36), slots, MAP_FIXED_NOREPLACE);

    void change(std::mt19937& random) {
        const auto slot = random() % slots;
        char* const page = arena + slot * host::page;
        char* const grave = graves_ + buried_ * host::page;
        if (mremap(page, aliased_[slot] ? 0 : host::page, host::page, MREMAP_MAYMOVE | MREMAP_FIXED,
                   grave) != grave)
            host::fail(errno, "mremap");
        if (aliased_[slot] && random() % 2)
            munmap(page, host::page);
        // Otherwise the hole would hardly ever be met.
        if (random() % 8 == 0)
            std::this_thread::yield();
        aliased_[slot] = random() % 2;
        map(page, 1, MAP_FIXED, aliased_[slot] ? MAP_SHARED : MAP_PRIVATE);
        std::memset(grave, poison, host::page);
        ++buried_;
    }

    /// Once fork() has returned, no request may reach the child's private pages.
    bool child_is_left_alone() const {
        return host::Child([&] {
                   const std::string before(arena, slots * host::page);
                   usleep(5000);
                   for (std::size_t slot = 0, at = 0; slot < slots; ++slot, at += host::page)
                       expect(aliased_[slot] || !std::memcmp(arena + at, &before[at], host::page),
                              "the child's page stays as it is");
               }).wait() == 0;
    }

    bool graves_are_whole() const {
        return std::string_view(graves_, buried_ * host::page).find_first_not_of(poison) ==
               std::string_view::npos;
    }

private:
    static char* map(char* at, std::size_t pages, int flags, int sharing = MAP_PRIVATE) {
        void* start = mmap(at, pages * host::page, PROT_READ | PROT_WRITE,
                           flags | sharing | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED)
            host::fail(errno, "mmap");
        return static_cast<char*>(start);
    }

    char* const graves_ = map(nullptr, changes, 0);
    std::size_t buried_ = 0;
    /// A shared page goes to its grave as a second mapping, and a private one is moved there.
    std::array<bool, slots> aliased_{};
};

} // namespace

TEST_CASE("a page fault that waits holds up only its own QP") {
    Pair pair{paged};
    Second second{pair};
    const auto last = paged.memory - host::page;
    End& slow_end = GENERATE(true, false) ? pair.near : pair.far;
    const SlowPage slow{slow_end.memory.data() + last};

    second.near.read(pair.near.region.slice(last, 8), pair.far.region.remote(last), {.id = 0})
        .check();
    REQUIRE(slow.is_awaited());
    pair.exercise(20'000);
    CHECK(second.cq.poll().empty());

    SECTION("and then ends") {
        slow.release();
        CHECK(second.next().ok());
    }
    SECTION("and neither its QP nor its region has to wait for it") {
        second.near.modify({.state = QpState::error});
        CHECK(second.next().status == Status::flushed);
        CHECK_FALSE(second.near.destroy());
        CHECK_FALSE(second.far.destroy());
        CHECK_FALSE(slow_end.region.destroy());
    }
}

TEST_CASE("a rule makes page faults slow, and prefetched pages take none") {
    Pair pair{paged};
    End& far = pair.far;
    const Rules rules{"slow_paging us=60000000", "softhca1"};
    const auto write_at = [&](std::size_t page) {
        pair.near.qp
            .write(pair.near.region.slice(0, 8), far.region.remote(page * host::page), {.id = 0})
            .check();
    };
    const auto prefetch = [&](std::size_t page, Prefetch what, bool wait = true) {
        const Sge range = far.region.slice(page * host::page, 8);
        far.pd.prefetch({&range, 1}, what, wait);
    };

    prefetch(0, Prefetch::write);
    prefetch(1, Prefetch::write, false);
    prefetch(2, Prefetch::no_fault);
    REQUIRE(host::eventually([] { return region_counter("page_prefetch") == 2; }));
    write_at(0);
    write_at(1);
    pair.near.succeed(0);
    pair.near.succeed(0);
    CHECK(rules.matched() == 0);

    write_at(2);
    REQUIRE(host::eventually([&] { return rules.hits() == 1; }));
    CHECK(pair.near.cq.poll().empty());
    rules.clear();
    pair.near.succeed(0);
    CHECK(region_counter("page_faults") == 1);
    REQUIRE(madvise(far.memory.data(), paged.memory, MADV_DONTNEED) == 0);
    CHECK(region_counter("page_invalidations") == 3);

    REQUIRE(munmap(far.memory.data(), host::page) == 0);
    CHECK(ERRNO_OF(prefetch(0, Prefetch::read)) == EFAULT);
    far.region.reregister(
        {.memory = std::as_bytes(far.memory.span().last(host::page)), .access = Access::all});
    CHECK(ERRNO_OF(prefetch(0, Prefetch::read)) == EINVAL);
}

TEST_CASE("on-demand memory survives loss, duplicates and reordering while it is discarded") {
    Setup setup = paged;
    setup.timeout = 11;
    Pair pair{setup};
    const Rules rules{fmt::format("{}\n{}\n{}", pair.own("drop ppm=10000 seed=1"),
                                  pair.own("duplicate ppm=50000 seed=2"),
                                  pair.own("reorder ppm=50000 seed=3"))};
    for (int round = 0; round < 20; ++round) {
        for (const End* end : {&pair.near, &pair.far})
            REQUIRE(madvise(end->memory.data(), setup.memory, MADV_DONTNEED) == 0);
        pair.exercise(5000);
    }
    CHECK(rules.hits() > 0);
}

TEST_CASE("a request that waits for a page counts once against max_dest_rd_atomic") {
    Pair pair{paged};
    const Rules rules{pair.own("duplicate direction=tx")};
    for (std::uint64_t page = 0; page < 8; ++page) {
        pair.far.qp.modify({.state = QpState::sqd});
        pair.far.qp.modify({.max_dest_rd_atomic = 1});
        pair.far.qp.modify({.state = QpState::rts});
        const auto word = pair.far.region.remote(page * host::page);
        pair.near.qp.fetch_add(pair.near.region.slice(0, 8), word, 1, {.id = page}).check();
        pair.near.succeed(page);
        CHECK(pair.far.word(page * host::page) == 1);
    }
}

TEST_CASE("READs behind one that meets page faults end as they would without them") {
    constexpr std::uint32_t size = 5 << 20;
    // With no timeout, a READ that was forgotten would never end.
    Pair pair{{.mtu = Mtu::bytes_4096, .timeout = 0, .memory = 2 * size, .access = paged.access}};
    End& pinned_end = GENERATE(true, false) ? pair.near : pair.far;
    const bool second_is_good = GENERATE(true, false);
    pinned_end.region.reregister({.access = Access::all});
    const auto& here = pair.near.region;
    const auto& there = pair.far.region;

    pair.near.qp.batch()
        .read(here.slice(0, size), there.remote(), {.id = 1})
        .read(here.slice(size, size), there.remote(size + !second_is_good), {.id = 2})
        .submit()
        .check();
    pair.near.succeed(1);
    CHECK(pair.near.next().status ==
          (second_is_good ? Status::success : Status::remote_access_error));
}

TEST_CASE("only its own process can make an on-demand region writable") {
    Pair pair{paged};
    auto region = pair.far.pd.register_address_space(Access::remote_read);
    host::Child child{[&] {
        auto imported = MemoryRegion::import_handle(pair.far.pd, region.handle());
        expect(ERRNO_OF(imported.reregister({.access = paged.access})) == EINVAL, "it is refused");
    }};
    CHECK(child.wait() == 0);
    CHECK(ERRNO_OF(region.reregister({.access = paged.access})) == 0);
}

TEST_CASE("on-demand pages go to swap, and come back for a request") {
    const Swap swap;
    Pair pair{paged};
    End& far = pair.far;
    const auto is_resident = [&] {
        const host::File map{"/proc/self/pagemap", O_RDONLY};
        std::uint64_t entry = 0;
        const auto at = static_cast<off_t>(far.region.iova() / host::page * sizeof entry);
        return pread(map.fd(), &entry, sizeof entry, at) == sizeof entry && entry >> 63;
    };

    for (std::uint64_t round = 0; round < 3; ++round) {
        pair.near.qp.fetch_add(pair.near.region.slice(0, 8), far.region.remote(), 1, {.id = 0})
            .check();
        pair.near.succeed(0);
        CHECK(pair.near.word(0) == round);
        REQUIRE(is_resident());
        REQUIRE(host::eventually([&] {
            // A new page may still be on another CPU's list.
            host::write_file("/proc/sys/vm/compact_memory", "1");
            return madvise(far.memory.data(), host::page, MADV_PAGEOUT) == 0 && !is_resident();
        }));
    }
    CHECK(far.word(0) == 3);
}

TEST_CASE("no request meets a stale page while pages are unmapped, moved, swapped and forked") {
    const unsigned seed = GENERATE(1U, 2U);
    CAPTURE(seed);
    const Swap swap;
    Pair pair{paged};
    End& near = pair.near;
    Shifting pages;
    const std::size_t length = Shifting::slots * host::page;
    const auto size = static_cast<std::uint32_t>(2 * host::page);
    const auto region =
        seed % 2 ? pair.far.pd.register_memory(std::span{pages.arena, length}, paged.access)
                 : pair.far.pd.register_address_space(Access::all);
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(pages.arena) - region.iova();
    std::memset(near.memory.data() + size, 'w', size);

    std::atomic<std::uint64_t> rounds = 0;
    std::atomic<bool> stop = false;
    auto changer = std::async(std::launch::async, [&] {
        std::mt19937 random{seed};
        for (std::size_t step = 0; step < Shifting::changes && !stop; ++step) {
            host::await([&] { return rounds >= step / 4 || stop; });
            pages.change(random);
            if (step % 20 == 0)
                expect(pages.child_is_left_alone(), "a fork is left alone");
            if (step % 30 == 0)
                for (char* memory : {pages.arena, near.memory.data(), pair.far.memory.data()})
                    madvise(memory, length, MADV_PAGEOUT);
            if (step % 100 == 0)
                host::write_file("/proc/sys/vm/compact_memory", "1");
        }
    });
    const std::shared_ptr<void> stops_it{nullptr, [&](void*) { stop = true; }};

    std::array<Second, 3> connections{Second{pair}, Second{pair}, Second{pair}};
    std::mt19937 random{~seed};
    std::uint64_t successes = 0;
    for (; changer.wait_for(std::chrono::seconds{0}) != std::future_status::ready; ++rounds) {
        const auto anywhere = [&] { return region.remote(start + random() % (length - size)); };
        const auto inbox = [&](std::size_t index) { return (2 + index) * size; };
        for (std::size_t index = 0; index < connections.size(); ++index)
            connections[index]
                .near.batch()
                .write(near.region.slice(size, size), anywhere(), {.id = 0})
                .read(near.region.slice(inbox(index), size), anywhere(), {.id = 1})
                .write(near.region.slice(size, 8), anywhere(), {.id = 2})
                .submit()
                .check();
        near.qp.fetch_add(near.region.slice(0, 8), pair.far.region.remote(), 1, {.id = 0}).check();

        for (std::size_t index = 0; index < connections.size(); ++index) {
            Second& connection = connections[index];
            bool failed = false;
            for (std::uint64_t id = 0; id < 3; ++id) {
                const auto done = connection.next();
                REQUIRE(done.id == id);
                if (failed || !done.ok())
                    REQUIRE(done.status ==
                            (failed ? Status::flushed : Status::remote_access_error));
                failed = !done.ok();
                successes += done.ok();
            }
            REQUIRE(connection.cq.poll().empty());
            REQUIRE_FALSE(std::memchr(near.memory.data() + inbox(index), Shifting::poison, size));
            if (failed)
                connection.connect();
        }
        near.succeed(0);
        REQUIRE(near.word(0) == rounds);
    }
    changer.get();
    CHECK(pages.graves_are_whole());
    CHECK(pair.far.word(0) == rounds);
    CHECK(successes > rounds);
    munmap(pages.arena, length);
}
