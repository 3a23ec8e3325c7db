// SPDX-License-Identifier: MIT
// The coroutine loop and what can be awaited on it.
#include "looped.hpp"
#include "support/allocations.hpp"

#include <thread>

using namespace cm_test;
using coro::Link;
using coro::Task;

namespace {

Task<> add_one(Looped& looped, int rounds) {
    (co_await looped.server->receive(looped.word(1))).check();
    for (int round = 1; round < rounds; ++round) {
        looped.words[2] = looped.words[1] + 1;
        coro::Operation next = looped.server->receive(looped.word(1));
        (co_await looped.server->send(looped.word(2))).check();
        (co_await next).check();
    }
    looped.words[2] = looped.words[1] + 1;
    (co_await looped.server->send(looped.word(2))).check();
}

/// Returns the allocations made once it is warm.
Task<std::size_t> ping(Looped& looped, int rounds, std::stop_token stop = {}) {
    std::size_t before = 0;
    for (int round = 0; round < rounds; ++round) {
        if (round == rounds / 2)
            before = allocations;
        coro::Operation answer = looped.client->receive(looped.word(0));
        (co_await looped.client->send(looped.word(0))).check();
        (co_await answer.within(patience).until(stop)).check();
    }
    co_return allocations - before;
}

/// Streams numbers through windows of operations. Returns the allocations made once it is warm.
Task<std::size_t> stream(Looped& looped, std::uint64_t count) {
    std::array<coro::Operation, 4> receives, sends;
    for (std::size_t slot = 0; slot < receives.size(); ++slot)
        receives[slot] = looped.server->receive(looped.word(slot));
    std::size_t before = 0;
    for (std::uint64_t first = 0; first < count; first += sends.size()) {
        if (first == count / 2)
            before = allocations;
        for (std::uint64_t slot = 0, value = first; slot < sends.size(); ++slot, ++value)
            sends[slot] = looped.client->send(inline_data(&value, sizeof(value)));
        for (std::size_t slot = 0; slot < receives.size(); ++slot) {
            const std::size_t ended = co_await coro::when_any(receives[slot]);
            const bool was_sent = co_await sends[slot].wait_for(patience);
            if (ended != 0 || !was_sent || looped.words[slot] != first + slot)
                host::fail(EILSEQ, "a number is out of place");
            receives[slot] = looped.server->receive(looped.word(slot));
        }
    }
    co_return allocations - before;
}

Task<> note_after(coro::Loop& loop, int delay, std::vector<int>& notes) {
    co_await loop.sleep(std::chrono::milliseconds{delay});
    notes.push_back(delay);
}

Task<int> identity(int value) {
    co_return value;
}

Task<int> count_to(int limit) {
    int count = 0;
    while (count < limit)
        count = co_await identity(count + 1);
    co_return count;
}

Task<> throw_soon(coro::Loop& loop) {
    co_await loop.sleep(1ms);
    host::fail(EDOM, "on purpose");
}

Task<> run_inside(coro::Loop& loop) {
    loop.run();
    co_return;
}

Task<> receive_for_ever(Link& link) {
    static_cast<void>(co_await link.receive({}));
}

} // namespace

TEST_CASE_METHOD(Looped, "Each operation can be awaited", "[any][immediate]") {
    words = {5, 0, 0, 0};
    coro::Operation arrival = server->receive(word(1));
    CHECK(await(client->send(word(0), {.immediate = 9})));
    const Completion received = await(arrival).check();
    CHECK(received.length == 8);
    CHECK(received.immediate == 9);
    CHECK(await(client->write(word(1), memory.remote(16))));
    CHECK(await(client->fetch_add(word(0), memory.remote(16), 2)));
    CHECK(await(client->compare_swap(word(1), memory.remote(16), 7, 11)));
    CHECK(await(client->read(word(3), memory.remote(16))));
    CHECK(words == std::array<std::uint64_t, 4>{5, 7, 11, 11});

    const coro::Result failed = await(client->read(word(0), {.address = 8, .rkey = 0x123400}));
    CHECK(failed.error == std::errc::io_error);
    CHECK_THAT(FAILURE_OF(failed.check()).message,
               Contains(to_string(Status::remote_access_error)));
}

TEST_CASE_METHOD(Looped, "Awaiting an operation allocates nothing, and needs no thread", "[any]") {
    const std::stop_source stop;
    loop.spawn(add_one(*this, 1000));
    CHECK(loop.run(ping(*this, 1000, stop.get_token())) == 0);
    loop.run();
    CHECK(words[0] == 1000);
    CHECK((client->qp().direct_requests() > 500) == (device.mode() == Mode::direct));
    CHECK_THAT(host::read_file("/proc/self/status"), Contains("Threads:\t1\n"));
}

TEST_CASE_METHOD(Looped, "A window of operations allocates nothing", "[any]") {
    CHECK(loop.run(stream(*this, 400)) == 0);
}

TEST_CASE_METHOD(Looped, "An operation that times out or is cancelled fails its QP", "[any]") {
    std::stop_source stop;
    std::jthread stopper;
    coro::Operation bystander = client->receive(word(0));
    SECTION("timed out") {
        const coro::Result result = await(client->receive(word(1)).within(20ms));
        CHECK(result.error == std::errc::timed_out);
        CHECK(result.completion.status == Status::flushed);
    }
    SECTION("cancelled before") {
        stop.request_stop();
        CHECK(await(client->receive(word(1)).until(stop.get_token())).error ==
              std::errc::operation_canceled);
    }
    SECTION("cancelled by another thread") {
        stopper = std::jthread([&] {
            std::this_thread::sleep_for(20ms);
            stop.request_stop();
        });
        CHECK(await(client->receive(word(1)).until(stop.get_token())).error ==
              std::errc::operation_canceled);
    }
    SECTION("dropped") {
        static_cast<void>(client->receive(word(1)));
    }
    CHECK(await(bystander).error == std::errc::not_connected);
    CHECK(client->qp().state() == QpState::error);
    CHECK(await(client->send({})).error == std::errc::not_connected);
}

TEST_CASE_METHOD(Looped, "Operations end when either link is dropped", "[any]") {
    coro::Operation ours = client->receive({}), theirs = server->receive({});
    client.reset();
    CHECK(await(ours).error == std::errc::not_connected);
    CHECK(await(theirs.within(patience)).error == std::errc::not_connected);
    // On iWARP the flush comes ahead of the news.
    if (device.transport() == Transport::iwarp)
        CHECK(server->connection().wait_for_disconnect(patience));
    CHECK(server->connection().state() == ConnectionState::closed);
}

TEST_CASE("An operation that cannot be posted says why, and harms nothing", "[any]") {
    Looped looped(any_device(), {.max_operations = 2});
    const std::array pieces{looped.word(0), looped.word(1), looped.word(2), looped.word(3)};
    CHECK(looped.await(looped.client->receive(pieces)).error == std::errc::invalid_argument);
    coro::Operation first = looped.server->receive({}), second = looped.client->send({});
    CHECK(looped.await(looped.client->send({})).error == std::errc::no_buffer_space);
    CHECK(looped.await(first));
    CHECK(looped.await(second));

    LoneQp foreign(looped.device, QpType::rc);
    CHECK(ERRNO_OF(coro::Queue(looped.loop, foreign.qp)) == EINVAL);
}

TEST_CASE_METHOD(Looped, "Connecting and accepting time out, are cancelled and are rejected",
                 "[any]") {
    const Peer peer = peer_at(device);
    CHECK(!loop.run(coro::next_request(loop, listener, 10ms)));
    CHECK(ERRNO_OF(loop.run(coro::connect(loop, peer, service))) == ECONNREFUSED);
    CHECK(ERRNO_OF(loop.run(coro::connect(loop, peer, listener.service(), {.timeout = 30ms}))) ==
          ETIMEDOUT);

    std::stop_source stop;
    stop.request_stop();
    CHECK(ERRNO_OF(loop.run(coro::accept(loop, listener, {}, stop.get_token()))) == ECANCELED);
    CHECK(ERRNO_OF(loop.run(coro::connect(loop, peer, listener.service(), {}, stop.get_token()))) ==
          ECANCELED);
}

TEST_CASE_METHOD(Looped, "Another event loop drives it through its descriptor", "[any]") {
    std::vector<int> notes;
    loop.spawn(add_one(*this, 1));
    for (const int delay : {1500, 10, 20})
        loop.spawn(note_after(loop, delay, notes));
    coro::Operation answer = client->receive(word(0)), question = client->send(word(0));
    while (loop.has_tasks()) {
        REQUIRE(host::readable(loop.fd(), patience));
        loop.dispatch();
    }
    CHECK(notes == std::vector{10, 20, 1500});
    CHECK(words[0] == 1);

    // With nothing to do, it stops asking.
    CHECK(host::eventually([&] {
        loop.dispatch();
        return !host::readable(loop.fd());
    }));
}

TEST_CASE_METHOD(Looped, "Tasks nest, throw, and are destroyed with their loop", "[any]") {
    CHECK(loop.run(count_to(300'000)) == 300'000);
    CHECK(ERRNO_OF(loop.run(throw_soon(loop))) == EDOM);
    CHECK(ERRNO_OF(loop.run(run_inside(loop))) == EDEADLK);
    loop.spawn(throw_soon(loop));
    CHECK(ERRNO_OF(loop.run()) == EDOM);
    CHECK(!loop.has_tasks());

    std::vector<int> notes;
    {
        coro::Loop brief(device);
        brief.spawn(note_after(brief, 1'000'000, notes));
    }
    CHECK(notes.empty());
    loop.spawn(receive_for_ever(*client));
    CHECK(loop.has_tasks());
}

TEST_CASE("Removing the HCA ends the operations of a loop", "[removal]") {
    const host::SpareHca spare;
    Looped looped(spare.name);
    coro::Operation arrival = looped.client->receive({});
    spare.remove();
    CHECK(looped.await(arrival.within(patience)).error == std::errc::no_such_device);
    CHECK(!looped.await(looped.server->send({})));
    CHECK(ERRNO_OF(looped.loop.run(coro::accept(looped.loop, looped.listener))) == ENODEV);
    CHECK(looped.await(looped.loop.sleep(1ms)) == std::errc{});
}
