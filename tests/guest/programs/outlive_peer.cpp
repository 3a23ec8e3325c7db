// SPDX-License-Identifier: MIT
// Usage: outlive_peer serve HCA
//        outlive_peer load HCA PEER
//
// "load" keeps the send queues of several connections full, and prints "flowing" once each has
// carried traffic. It succeeds if the peer then vanishes and every request ends exactly once, in
// order: with success up to some point, and from there on with an error.
#include "support/stress/harness.hpp"

#include <softhca/listener.hpp>

#include <algorithm>
#include <deque>

using namespace stress;
using softhca::Status;

namespace {

constexpr softhca::ServiceId service = 0x5f01;
constexpr std::size_t connections = 4;
constexpr std::uint64_t depth = 16;
constexpr std::uint64_t warm_up = 4 * depth;
constexpr std::uint32_t length = 16 * kib;
constexpr std::uint64_t receive_ids = std::uint64_t{1} << 63;
constexpr std::chrono::seconds handshake{60};

void announce(std::string_view text) {
    fmt::print("{}\n", text);
    std::fflush(stdout);
}

[[noreturn]] void serve(const softhca::Device& hca) {
    softhca::ProtectionDomain pd(hca);
    const Pages memory(length);
    const auto region = pd.register_memory(memory.span(), softhca::Access::all);
    auto listener = softhca::listen(hca, service);
    announce("listening");

    std::vector<softhca::Connection> links;
    while (links.size() < connections) {
        links.push_back(listener.accept({.private_data = softhca::PrivateData::of(region.remote(0)),
                                         .timeout = handshake,
                                         .pd = &pd}));
        for (std::uint64_t i = 0; i < depth; ++i)
            links.back().qp().receive(region.slice(0, length)).check();
    }
    for (;; nap())
        for (auto& link : links)
            for (const auto& done : link.cq().poll())
                if (done.ok())
                    link.qp().receive(region.slice(0, length)).check();
}

// It never asks the CM for news, so only the transport can end its requests.
class Load {
public:
    Load(const softhca::Device& hca, const softhca::Peer& peer)
        : link_(softhca::connect(hca, peer, service, {.timeout = handshake})) {
        for (std::uint64_t i = 0; i < depth; ++i)
            link_.qp().receive({}, receive_ids + i).check();
    }

    void advance() {
        while (failed_ == 0 && posted_ - ended_ < depth)
            post();
        for (const auto& done : link_.cq().poll()) {
            if (done.id >= receive_ids)
                note_receive(done);
            else
                note_request(done);
        }
    }

    bool is_flowing() const { return ended_ - failed_ >= warm_up; }
    bool has_ended() const { return failed_ != 0 && ended_ == posted_ && flushed_ == depth; }

    // A completion that came twice would be ahead of this request's.
    void finish() {
        post();
        wait_until("a late request is flushed", [&] {
            advance();
            return has_ended();
        });
        expect(link_.cq().poll().empty(), "there is a completion too many");
        fmt::print("{} requests succeeded and {} failed\n", ended_ - failed_, failed_);
    }

private:
    void post() {
        auto& qp = link_.qp();
        const std::uint64_t id = posted_++;
        if (id % 4 == 0)
            qp.write(region_.slice(0, length), remote_, {.id = id}).check();
        else if (id % 4 == 1)
            qp.read(region_.slice(0, length), remote_, {.id = id}).check();
        else if (id % 4 == 2)
            qp.send(region_.slice(0, length), {.id = id}).check();
        else
            qp.fetch_add(region_.slice(0, 8), remote_, 1, {.id = id}).check();
    }

    void note_request(const softhca::Completion& done) {
        expect(done.id == ended_ && ended_ < posted_, "request {} was due, not: {}", ended_, done);
        ++ended_;
        if (failed_ == 0 && done.ok())
            return;
        const Status due = failed_++ == 0 ? Status::retry_exceeded : Status::flushed;
        expect(done.status == due, "wanted '{}', not: {}", due, done);
    }

    void note_receive(const softhca::Completion& done) {
        expect(flushed_ < depth && done.id == receive_ids + flushed_ &&
                   done.status == Status::flushed,
               "receive {} was due to be flushed, not: {}", flushed_, done);
        ++flushed_;
    }

    Pages memory_{length};
    softhca::Connection link_;
    softhca::MemoryRegion region_ =
        link_.pd().register_memory(memory_.span(), softhca::Access::local_write);
    softhca::RemoteAddress remote_ = link_.private_data().as<softhca::RemoteAddress>();
    std::uint64_t posted_ = 0, ended_ = 0, failed_ = 0, flushed_ = 0;
};

void load(const softhca::Device& hca, const softhca::Peer& peer) {
    std::deque<Load> loads;
    while (loads.size() < connections)
        loads.emplace_back(hca, peer);
    const auto advance_until = [&](std::string_view what, bool (Load::*holds)() const) {
        wait_until(what, [&] {
            std::ranges::for_each(loads, &Load::advance);
            return std::ranges::all_of(loads, holds);
        });
    };
    advance_until("traffic flows", &Load::is_flowing);
    expect(std::ranges::none_of(loads, &Load::has_ended), "a connection failed too early");
    announce("flowing");
    advance_until("every request has ended", &Load::has_ended);
    std::ranges::for_each(loads, &Load::finish);
}

} // namespace

int main(int argc, char** argv) {
    const Arguments words(argv + 1, argv + argc);
    return status_of([&] {
        if (words.size() == 2 && words[0] == "serve")
            serve(softhca::Device::open(words[1]));
        expect(words.size() == 3 && words[0] == "load",
               "usage: outlive_peer serve HCA, or outlive_peer load HCA PEER");
        load(softhca::Device::open(words[1]), std::string_view(words[2]));
    });
}
