// SPDX-License-Identifier: MIT
// A loop with both ends of a connection, for the tests of coroutines.
#pragma once

#define SOFTHCA_LIBIBVERBS
#include "support.hpp"

#include <softhca/coro.hpp>

namespace cm_test {

template <class Awaitable>
auto outcome(Awaitable& awaitable)
    -> coro::Task<decltype(awaitable.operator co_await().await_resume())> {
    co_return co_await awaitable;
}

struct Looped {
    explicit Looped(const std::string& hca = any_device(), const coro::LoopOptions& options = {})
        : device(Device::open(hca)), loop(device, options) {
        loop.spawn(accept_one());
        client = loop.run(
            coro::connect(loop, peer_at(device), listener.service(), {.timeout = patience}));
        loop.run();
    }

    coro::Task<> accept_one() { server = co_await coro::accept(loop, listener); }

    template <class Awaitable>
    auto await(Awaitable&& awaitable) {
        return loop.run(outcome(awaitable));
    }

    Sge word(std::size_t index) const { return memory.slice(index * 8, 8); }

    Device device;
    coro::Loop loop;
    Listener listener = listen_at(device);
    std::array<std::uint64_t, 4> words{};
    MemoryRegion memory = loop.pd().register_memory(std::span{words}, Access::all);
    std::optional<coro::Link> client, server;
};

} // namespace cm_test
