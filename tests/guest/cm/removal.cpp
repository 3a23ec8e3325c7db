// SPDX-License-Identifier: MIT
// Removing an HCA that is in use. cm_load_order.sh runs these again, in each order of the modules.
#include "support.hpp"

#include <softhca/mad_agent.hpp>

#include <future>

using namespace cm_test;

namespace {

struct Doomed : Subnet {
    host::SpareHca spare;
    Device doomed = Device::open(spare.name);
    Listener doomed_listener = listen(doomed, service);
};

/// Runs `wait` in a thread, and returns once that is asleep in poll().
std::future<int> blocked_in(const std::function<void()>& wait) {
    const auto id = std::make_shared<std::atomic<pid_t>>(0);
    auto result = std::async(std::launch::async, [id, wait] {
        *id = gettid();
        return host::failure_of(wait).error;
    });
    REQUIRE(host::eventually([&] {
        return *id != 0 &&
               host::read_file(fmt::format("/proc/self/task/{}/wchan", id->load())).find("poll") !=
                   std::string::npos;
    }));
    return result;
}

} // namespace

TEST_CASE_METHOD(Doomed, "Removal ends ids in every state, and their peers learn of it",
                 "[removal]") {
    const ConnectionOptions patient{.timeout = patience};
    Pair bystander = pair();
    Pair outward = connect_pair(doomed, far, listener);
    Pair inward = connect_pair(near, doomed, doomed_listener);
    Pair looped = connect_pair(doomed, doomed, doomed_listener);

    Connection taken = begin_connect(near, doomed, service, patient);
    Request unanswered = next_request(doomed_listener);
    Pair replied{begin_connect(near, doomed, service, patient), {}};
    replied.server = next_request(doomed_listener).begin_accept(patient);
    replied.server.update();
    REQUIRE(host::readable(replied.client.fd(), patience));
    Connection queued = begin_connect(near, doomed, service, patient);
    REQUIRE(host::readable(doomed_listener.fd(), patience));
    Connection asking = begin_connect(doomed, far, service, patient);
    Request asked = next_request(listener);

    MadAgent agent(doomed, MadClass::vendor);
    const MadAgent mute(far, MadClass::vendor, {.serves = {MadMethod::get}});
    for (int count = 0; count < 8; ++count)
        agent.post(agent.create({.lid = far.query_port().lid, .timeout = 1h}, MadMethod::get, 1));
    Connection starting = begin_connect(doomed, near, service, patient);

    const Peer gone = doomed;
    spare.remove();

    for (Connection* local : {&outward.client, &inward.server, &looped.client, &looped.server})
        CHECK(ERRNO_OF(local->wait(patience)) == ENODEV);
    for (Connection* local : {&replied.server, &asking})
        CHECK(ERRNO_OF(local->finish_handshake()) == ENODEV);
    CHECK(ERRNO_OF(starting.finish_handshake()) != 0);
    CHECK(ERRNO_OF(unanswered.reject()) == ENODEV);
    CHECK(ERRNO_OF(doomed_listener.next_request(patience)) == ENODEV);
    CHECK(ERRNO_OF(listen(doomed, service + 1)) == ENODEV);
    CHECK(ERRNO_OF(agent.next(patience)) == ENODEV);

    CHECK(outward.server.wait_for_disconnect(patience));
    CHECK(inward.client.wait_for_disconnect(patience));
    CHECK(ERRNO_OF(taken.finish_handshake()) == ECONNREFUSED);
    CHECK(ERRNO_OF(queued.finish_handshake()) == ECONNREFUSED);
    CHECK(ERRNO_OF(asked.accept(patient)) == ECONNREFUSED);
    // It has the reply already, so it may be established first.
    const int error = ERRNO_OF(replied.client.wait_for_disconnect(patience));
    CHECK((error == 0 || error == ECONNREFUSED));
    CHECK(replied.client.state() == ConnectionState::closed);

    CHECK(ERRNO_OF(connect(near, gone, service)) == EHOSTUNREACH);
    CHECK(works(bystander));
    CHECK(pair().client);
}

TEST_CASE_METHOD(Doomed, "Removal tells more peers than QP1 has room for", "[removal]") {
    std::vector<Pair> pairs(160);
    for (Pair& link : pairs)
        link = connect_pair(doomed, far, listener);
    spare.remove();
    for (Pair& link : pairs)
        REQUIRE(link.server.wait_for_disconnect(patience));
}

TEST_CASE_METHOD(Doomed, "Removal wakes threads that wait for CQ, CM and MAD events", "[removal]") {
    Pair link = connect_pair(doomed, far, listener);
    const CompletionChannel channel(doomed);
    CompletionQueue cq(doomed, {.channel = channel.fd()});
    REQUIRE(cq.arm() == std::errc{});
    MadAgent agent(doomed, MadClass::vendor, {.serves = {MadMethod::get}});

    auto on_cq = blocked_in([&] { channel.next_event(patience); });
    std::array others{blocked_in([&] { link.client.wait(patience); }),
                      blocked_in([&] { doomed_listener.next_request(patience); }),
                      blocked_in([&] { connect(doomed, far, service, {.timeout = patience}); }),
                      blocked_in([&] { agent.next(patience); })};
    spare.remove();
    CHECK(on_cq.get() != 0);
    for (auto& waiter : others)
        CHECK(waiter.get() == ENODEV);
}

TEST_CASE_METHOD(Subnet, "Removal races with connecting and closing", "[removal]") {
    for (int round = 0; round < 3; ++round) {
        const host::SpareHca spare;
        const auto doomed = Device::open(spare.name);
        std::atomic<int> made{0};
        const auto churn = [&](const Device& from, const Device& to) {
            return std::async(std::launch::async, [&, peer = Peer(to)] {
                return host::failure_of([&] {
                    for (const Listener own = listen(to, any_service);; ++made) {
                        Pair both{
                            begin_connect(from, peer, own.service(), {.timeout = patience / 4}),
                            {}};
                        // If the client fails first, no request comes.
                        while (!host::readable(own.fd(), 10ms))
                            both.client.update();
                        if (Request request = own.next_request({})) {
                            both.server = request.begin_accept({.timeout = patience / 4});
                            finish(both);
                        }
                    }
                });
            });
        };
        std::array threads{churn(doomed, far), churn(near, doomed), churn(doomed, doomed)};
        CHECK(host::eventually([&] { return made > 3 + round; }));
        spare.remove();
        for (auto& thread : threads)
            CHECK(thread.get().error != 0);
    }
    Pair both = pair();
    CHECK(works(both));
}
