// SPDX-License-Identifier: MIT
// Moving operations, waiting for several things at once, and events.
#include "looped.hpp"

using namespace cm_test;
using coro::Operation;
using coro::Task;

namespace {

Task<bool> look(Operation& operation, std::chrono::milliseconds timeout) {
    co_return co_await operation.wait_for(timeout);
}

template <class... Items>
Task<std::size_t> first_of(Items&... items) {
    co_return co_await coro::when_any(items...);
}

Task<int> value_after(coro::Loop& loop, std::chrono::milliseconds delay, int value) {
    co_await loop.sleep(delay);
    if (value < 0)
        host::fail(-value, "on purpose");
    co_return value;
}

Task<> count_when_set(coro::Event& event, int& count) {
    const std::errc error = co_await event.wait();
    count += error == std::errc{} ? 1 : 100;
}

Task<> set(coro::Event& event) {
    event.set();
    co_return;
}

Task<> greet(coro::Loop& loop, const Listener& listener, Sge into, coro::Result& result) {
    Request request = co_await coro::next_request(loop, listener);
    coro::Link link = coro::begin_accept(loop, std::move(request));
    Operation first = link.receive(into);
    co_await link.finish_handshake();
    result = co_await first.within(patience);
    static_cast<void>(co_await link.receive({}));
}

} // namespace

TEST_CASE_METHOD(Looped, "An operation keeps its request and its limits as it moves", "[any]") {
    std::vector<Operation> receives;
    for (std::size_t index = 0; index < 3; ++index) {
        // The vector moves them as it grows.
        // NOLINTNEXTLINE(performance-inefficient-vector-operation)
        receives.push_back(server->receive(word(index)));
    }
    for (std::uint64_t value = 10; value < 13; ++value)
        CHECK(await(client->send(inline_data(&value, sizeof(value)))));
    loop.run(coro::when_all(receives));
    CHECK(words == std::array<std::uint64_t, 4>{10, 11, 12, 0});
    Operation ended = std::move(receives[0]);
    CHECK(await(ended).check().length == 8);
    CHECK(await(receives[0]).error == std::errc::invalid_argument);
    CHECK(ERRNO_OF(receives[0].wait_for(1ms)) == EINVAL);

    const bool by_time = GENERATE(true, false);
    std::stop_source stop;
    Operation limited = server->receive({});
    limited.within(by_time ? 20ms : patience).until(stop.get_token());
    ended = std::move(limited);
    if (!by_time)
        stop.request_stop();
    CHECK(await(ended).error == (by_time ? std::errc::timed_out : std::errc::operation_canceled));
}

TEST_CASE_METHOD(Looped, "wait_for() leaves the request posted", "[any]") {
    Operation arrival = server->receive(word(1));
    for (int beat = 0; beat < 3; ++beat)
        CHECK(!loop.run(look(arrival, 5ms)));
    CHECK(!arrival.has_ended());
    words[0] = 77;
    const Operation sent = client->send(word(0));
    CHECK(loop.run(look(arrival, patience)));
    CHECK(words[1] == 77);
    CHECK_THAT(fmt::format("{}", await(arrival)), Contains("receive") && Contains("8 bytes"));
    CHECK(fmt::format("{}", coro::Result{std::errc::timed_out}) == "Connection timed out");
}

TEST_CASE_METHOD(Looped, "when_any() names the first to end, and leaves the others", "[any]") {
    Operation at_server = server->receive(word(1)), at_client = client->receive(word(2));
    coro::Wait tick = loop.sleep(5ms);
    CHECK(loop.run(first_of(at_server, at_client, tick)) == 2);

    Task<int> slow = value_after(loop, 1h, 1), quick = value_after(loop, 5ms, 2);
    CHECK(loop.run(first_of(slow, at_server, quick)) == 2);
    CHECK(loop.run(std::move(quick)) == 2);

    const Operation question = client->send(word(0));
    CHECK(loop.run(first_of(slow, at_client, at_server)) == 2);
    CHECK(await(at_server));
    CHECK(await(server->send(word(0))));
    CHECK(await(at_client));

    // Both end in one step of the loop, and the coroutine is resumed once.
    std::vector<coro::Wait> ticks;
    CHECK(loop.run(first_of(ticks)) == 0);
    for (const auto delay : {patience, 0ms, 0ms})
        ticks.push_back(loop.sleep(delay));
    CHECK(loop.run(first_of(ticks)) == 1);
}

TEST_CASE_METHOD(Looped, "when_all() runs its tasks together, and yields each result", "[any]") {
    coro::Event event(loop);
    int count = 0;
    Operation arrival = server->receive(word(1));
    const auto [waited, received, sent, setter, value] =
        loop.run(coro::when_all(count_when_set(event, count), arrival, client->send(word(0)),
                                set(event), value_after(loop, 5ms, 7)));
    CHECK(count == 1);
    CHECK(received.completion.length == 8);
    CHECK(sent);
    CHECK(value == 7);

    event.reset();
    CHECK(ERRNO_OF(loop.run(coro::when_all(value_after(loop, 20ms, -EDOM),
                                           value_after(loop, 1ms, -ERANGE)))) == EDOM);
}

TEST_CASE_METHOD(Looped, "An event ends every wait, and stays set until it is reset") {
    auto event = std::make_unique<coro::Event>(loop);
    int count = 0;
    CHECK(await(event->wait().within(5ms)) == std::errc::timed_out);
    for (int waiter = 0; waiter < 3; ++waiter)
        loop.spawn(count_when_set(*event, count));
    event->set();
    CHECK(await(event->wait()) == std::errc{});
    event->reset();
    loop.run();
    CHECK(count == 3);

    loop.spawn(count_when_set(*event, count));
    event.reset();
    loop.run();
    CHECK(count == 103);
}

TEST_CASE_METHOD(Looped, "A link takes receives before its handshake", "[any]") {
    coro::Result result;
    loop.spawn(greet(loop, listener, word(1), result));
    // With no retry, a message that finds no receive fails.
    coro::Link link = coro::begin_connect(loop, peer_at(device), listener.service(),
                                          {.timeout = patience, .path = {.rnr_retry = 0}});
    CHECK(await(link.send({})).error == std::errc::invalid_argument);
    loop.run(link.finish_handshake());
    CHECK(await(link.send(word(0))));
    link.connection().disconnect();
    loop.run();
    CHECK(result.completion.length == 8);
}
