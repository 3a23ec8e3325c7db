// SPDX-License-Identifier: MIT
// The parts that queues are made of, each against a plain model.
#include "unit/fixture/link.hpp"

#include <catch2/catch.hpp>

#include <deque>
#include <random>
#include <thread>

using namespace softhca;
using namespace softhca::detail;

namespace {

/// A CQ ring just below the wrap of 32 bits. Each view has a cursor of its own, as a process has.
struct SharedCq {
    explicit SharedCq(std::uint32_t entries) { cq.make_ring(entries, UINT32_MAX - 5, {}); }
    TokenRing view() const { return TokenRing({Mapping(cq.ring.memory.get(), 0), cq.ring.info}); }

    fixture::Cq cq;
};

__u64 token(std::uint32_t number, std::uint32_t position) {
    return SOFTHCA_TOKEN(SOFTHCA_TOKEN_RECV, number, position);
}

/// Takes the oldest entry if it is a token, and gives it either way.
__u64 pop(TokenRing& poller) {
    const TokenRing::Head head = poller.head();
    const __u64 found = TokenRing::peek(head);
    if (SOFTHCA_IS_TOKEN(found))
        poller.drop(head);
    return found;
}

} // namespace

TEST_CASE("a token ring is a bounded queue under pushes, pops and purges") {
    const std::uint32_t entries = GENERATE(1U, 2U, 16U);
    SharedCq ring(entries);
    TokenRing poller = ring.view();
    std::array producers{ring.view(), ring.view(), ring.view()};
    std::deque<__u64> model;
    std::mt19937 random(entries);

    for (std::uint32_t step = 0; step < 20'000; ++step) {
        const auto number = static_cast<std::uint32_t>(random() % 3);
        const auto choice = random() % 21;
        if (choice < 11) {
            // The last producer is seldom used, so its cursor falls laps behind.
            TokenRing& producer = producers[random() % 50 == 0 ? 2 : number % 2];
            const bool has_room = model.size() < entries;
            REQUIRE(producer.push(producer.view(), token(number, step)) == has_room);
            if (has_room)
                model.push_back(token(number, step));
        } else if (choice == 20) {
            const auto discard = [&](__u64 held) { return SOFTHCA_TOKEN_NUMBER(held) == number; };
            poller.purge(discard);
            std::erase_if(model, discard);
        } else if (model.empty()) {
            REQUIRE(!SOFTHCA_IS_TOKEN(pop(poller)));
        } else {
            REQUIRE(pop(poller) == model.front());
            model.pop_front();
        }
        const __u64 sought = token(number, step - static_cast<std::uint32_t>(random() % 8));
        REQUIRE(softhca_cq_ring_holds(ring.cq.ring.view(), sought) ==
                (std::ranges::count(model, sought) != 0));
    }
}

TEST_CASE("concurrent producers lose no token and keep their order while the poller purges") {
    constexpr std::uint32_t each = 4000;
    constexpr std::uint32_t unwanted = 2;
    SharedCq ring(8);
    TokenRing poller = ring.view();
    std::atomic<int> producing{3};
    std::vector<std::jthread> threads;
    for (std::uint32_t number = 0; number < 3; ++number)
        threads.emplace_back([&, number] {
            TokenRing producer = ring.view();
            for (std::uint32_t position = 0; position < each; ++position) {
                while (!producer.push(producer.view(), token(number, position)))
                    std::this_thread::sleep_for(std::chrono::microseconds(1));
            }
            --producing;
        });

    std::array<std::uint32_t, 3> next{};
    std::uint32_t misplaced = 0;
    for (bool last_look = false;;) {
        poller.purge([](__u64 held) { return SOFTHCA_TOKEN_NUMBER(held) == unwanted; });
        const __u64 found = pop(poller);
        if (SOFTHCA_IS_TOKEN(found) && SOFTHCA_TOKEN_NUMBER(found) != unwanted)
            misplaced += SOFTHCA_TOKEN_POSITION(found) != next[SOFTHCA_TOKEN_NUMBER(found)]++;
        if (SOFTHCA_IS_TOKEN(found))
            continue;
        if (std::exchange(last_look, producing == 0))
            break;
        std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
    CHECK(misplaced == 0);
    CHECK(next == std::array{each, each, 0U});
}

TEST_CASE("a ring's error is reported only after its last token") {
    SharedCq ring(4);
    TokenRing poller = ring.view();
    REQUIRE(poller.push(poller.view(), token(2, 0)));
    poller.set_error(EOVERFLOW);
    CHECK(poller.error() == 0);
    CHECK(pop(poller) == token(2, 0));
    CHECK(poller.error() == EOVERFLOW);
}

TEST_CASE("a shared receive ring gives its receives in order, whatever its hint has become") {
    constexpr std::uint32_t entries = 16;
    fixture::Rq queue;
    queue.make_ring(entries, 0);
    const softhca_ring_view ring = queue.ring.view();
    softhca_rq_header& header = queue.ring.header();
    std::deque<std::uint32_t> posted;
    std::vector<std::uint32_t> held;
    __u32 count = header.posted;
    std::mt19937 random(5);

    for (int step = 0; step < 30'000; ++step) {
        const auto choice = random() % 10;
        if (choice < 4) {
            __u32 position = header.tail;
            const bool has_room = posted.size() + held.size() < entries / 2;
            REQUIRE(softhca_rq_ring_reserve(ring, true, count, &position) == has_room);
            if (has_room) {
                softhca_rq_ring_post(ring, true, &count, position);
                posted.push_back(position);
            }
        } else if (choice < 7) {
            REQUIRE(queue.claim(7) == (posted.empty() ? std::nullopt : std::optional(posted[0])));
            if (!posted.empty()) {
                held.push_back(posted[0]);
                posted.pop_front();
            }
        } else if (choice < 9 && !held.empty()) {
            std::swap(held[random() % held.size()], held.back());
            softhca_rq_ring_free(ring, true, held.back());
            held.pop_back();
        } else {
            // What a consumer stores after a stop of any length, well short of 2^32 receives.
            const std::array<__u32, 4> ages{entries, 1U << 31, (1U << 31) + 3, -1000U};
            header.head = header.tail - ages.at(random() % ages.size());
        }
    }
}

TEST_CASE("the tail of a write is its longest ending that is aligned") {
    alignas(8) std::array<std::byte, 32> target{};
    for (std::uint32_t start = 0; start < 8; ++start) {
        for (std::uint32_t length = 1; length <= 24; ++length)
            REQUIRE(softhca_tail_size(&target.at(start), length) ==
                    std::min({std::bit_floor(length), 1U << std::countr_zero(start + length), 8U}));
    }
}

TEST_CASE("queues are found while another thread makes their table grow") {
    QueueTable table;
    std::array<char, 4000> queues{};
    std::atomic<std::uint32_t> added{0};
    const std::jthread adder([&] {
        for (std::uint32_t index = 0; index < queues.size(); added = ++index)
            table.add(index + 1, &queues.at(index));
    });
    int missed = 0;
    for (std::uint32_t count = 0, turn = 0; count != queues.size(); count = added) {
        const std::uint32_t index = ++turn % std::max(count, 1U);
        missed += count != 0 && table.find(index + 1) != &queues.at(index);
    }
    CHECK(missed == 0);
}

TEST_CASE("the table of queues agrees with a map that counts") {
    QueueTable table;
    std::map<std::uint32_t, int> uses;
    std::array<char, 600> queues{};
    std::mt19937 random(1);
    const auto key_of = [](std::size_t index) { return static_cast<__u32>(index << 8 | 3); };

    for (int step = 0; step < 30'000; ++step) {
        const std::size_t index = random() % queues.size();
        int& count = uses[key_of(index)];
        if (random() % 5 < 2) {
            table.add(key_of(index), &queues[index]);
            ++count;
        } else {
            table.remove(key_of(index));
            count -= count != 0;
        }
        const std::size_t other = random() % queues.size();
        const void* expected = uses[key_of(other)] != 0 ? &queues[other] : nullptr;
        REQUIRE(table.find(key_of(other)) == expected);
    }
}

TEST_CASE("copying between any two cuts of a buffer moves its bytes and no others") {
    std::mt19937 random(2);
    for (int round = 0; round < 3000; ++round) {
        const auto length = static_cast<std::uint32_t>(random() % 100);
        std::vector<std::byte> source(length + 2);
        std::ranges::generate(source, [&] { return static_cast<std::byte>(random() % 255 + 1); });
        source.front() = source.back() = {};
        std::vector<std::byte> target(source.size());
        const auto cut = [&](std::vector<std::byte>& buffer) {
            Pieces pieces;
            for (std::uint32_t done = 0, count = 1; done < length; ++count) {
                const auto most = count < SOFTHCA_MAX_SGE ? random() % 24 + 1 : length;
                const auto part = std::min(length - done, static_cast<std::uint32_t>(most));
                pieces.add(&buffer[1 + std::exchange(done, done + part)], part);
            }
            return pieces;
        };
        copy_pieces(cut(target), cut(source));
        REQUIRE((target == source));
    }
}

TEST_CASE("each copy routine is exact at every alignment") {
    using Routine = void (*)(std::byte*, const std::byte*, std::size_t);
    std::vector<Routine> routines{
        [](auto* to, const auto* from, auto length) { copy_bytes(to, from, length); }};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        routines.insert(routines.end(), {copy_vectors<false>, copy_vectors<true>});
#endif
    std::mt19937 random(4);
    std::vector<std::byte> source(8192);
    std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
    for (const Routine routine : routines) {
        for (std::size_t offset = 0; offset < 130; ++offset) {
            const std::size_t length = 64 + random() % (offset % 2 != 0 ? 130 : 5000);
            const std::byte* from = &source[random() % 64];
            std::vector<std::byte> target(source.size());
            std::vector<std::byte> expected(source.size());
            routine(&target[offset], from, length);
            std::memcpy(&expected[offset], from, length);
            REQUIRE((target == expected));
        }
    }
}

TEST_CASE("a lock excludes other threads, and a disabled one does nothing") {
    Lock lock(true);
    long total = 0;
    {
        std::vector<std::jthread> threads;
        for (int i = 0; i < 4; ++i)
            threads.emplace_back([&] {
                for (int round = 0; round < 20'000; ++round) {
                    const std::lock_guard guard(lock);
                    ++total;
                }
            });
    }
    CHECK(total == 80'000);
    CHECK(lock.try_lock());
    CHECK(!lock.try_lock());

    Lock disabled(false);
    disabled.lock();
    CHECK(disabled.try_lock());
}

TEST_CASE("SOFTHCA_DEBUG is a list of categories") {
    const auto bit = [](Log category) { return 1U << static_cast<unsigned>(category); };
    CHECK(parse_log_categories("") == 0);
    CHECK(parse_log_categories("0") == 0);
    CHECK(parse_log_categories("lane") == bit(Log::lane));
    CHECK(parse_log_categories("qp, window,") == (bit(Log::qp) | bit(Log::window)));
    CHECK(parse_log_categories("all") == ~0U);
}
