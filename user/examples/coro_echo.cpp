// SPDX-License-Identifier: MIT
// An echo server with a coroutine for each connection, all in one thread. Its client makes a
// connection for each word, and the server ends after a word "quit".
#include <softhca/coro.hpp>

namespace coro = softhca::coro;
using namespace std::chrono_literals;

constexpr softhca::ServiceId service = 0x5005;
constexpr std::uint32_t max_message = 1024;

coro::Task<> echo(coro::Loop& loop, softhca::Request request, std::stop_source stop) try {
    coro::Link link = coro::begin_accept(loop, std::move(request));
    std::array<char, 2 * max_message> buffer{};
    const auto memory = loop.pd().register_memory(std::span{buffer}, softhca::Access::local_write);
    std::optional<softhca::Sge> reply;
    for (std::uint32_t offset = 0;; offset = max_message - offset) {
        // An operation is posted when it is made. So the next receive is in place before the client
        // hears from us, and its message is never retried.
        coro::Operation arrival = link.receive(memory.slice(offset, max_message));
        if (reply)
            static_cast<void>(co_await link.send(*reply)); // If it fails, so does the receive.
        else
            co_await link.finish_handshake();
        const coro::Result got = co_await arrival.within(60s);
        if (!got)
            break; // The client has gone, or has been idle for too long.
        reply = memory.slice(offset, got.completion.length);
        if (std::string_view(&buffer[offset], got.completion.length) == "quit")
            stop.request_stop();
    }
} catch (const std::system_error& error) {
    fmt::print(stderr, "{}\n", error.what());
}

coro::Task<> serve(coro::Loop& loop) {
    const auto listener = softhca::listen(loop.device(), service);
    fmt::print(stderr, "listening on {}\n", loop.device().name());
    const std::stop_source stop;
    try {
        for (;;) {
            auto request =
                co_await coro::next_request(loop, listener, softhca::forever, stop.get_token());
            loop.spawn(echo(loop, std::move(request), stop));
        }
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::operation_canceled)
            throw;
    }
}

coro::Task<> say(coro::Loop& loop, softhca::Peer peer, std::string_view word) {
    if (word.size() > max_message)
        throw std::length_error(fmt::format("a word may have up to {} bytes", max_message));
    coro::Link link = co_await coro::connect(loop, peer, service);
    std::array<char, 2 * max_message> buffer{};
    const auto memory = loop.pd().register_memory(std::span{buffer}, softhca::Access::local_write);
    const auto length = static_cast<std::uint32_t>(word.copy(buffer.data(), max_message));

    coro::Operation answer = link.receive(memory.slice(max_message, max_message));
    (co_await link.send(memory.slice(0, length))).check();
    const softhca::Completion done = (co_await answer.within(10s)).check();
    fmt::print("{}\n", std::string_view(&buffer[max_message], done.length));
}

int main(int argc, char** argv) try {
    if (argc != 2 && argc < 4)
        throw std::invalid_argument(
            "usage: coro_echo HCA (the server), or coro_echo HCA PEER WORD...");
    const auto hca = softhca::Device::open(argv[1]);
    coro::Loop loop(hca);
    if (argc == 2)
        loop.spawn(serve(loop));
    for (int index = 3; index < argc; ++index)
        loop.spawn(say(loop, argv[2], argv[index]));
    loop.run();
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
