// SPDX-License-Identifier: MIT
// Senders that outrun their receivers wait, and pollers that hold every CPU stall nothing.
#include "queries.hpp"
#include "support/faults.hpp"

#include <sched.h>

#include <atomic>
#include <deque>

using namespace subnet;

namespace {

struct DatagramEnd : faults::End {
    DatagramEnd(const std::string& hca, std::uint32_t depth)
        : End(hca, {.type = softhca::QpType::ud, .depth = depth, .memory = 4096}) {
        qp.activate(test_qkey);
    }
};

// Runs `work(0)`, `work(1)` and so on, each on a CPU of its own at the highest real-time priority.
// None begins before all are there, and none leaves its CPU before all have finished.
void hold_every_cpu(const std::function<void(int)>& work) {
    cpu_set_t allowed;
    REQUIRE(::sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    const int count = CPU_COUNT(&allowed);
    std::atomic<int> started = 0, finished = 0, refused = 0;
    std::atomic<bool> go = false;
    std::vector<std::jthread> threads;

    for (std::size_t cpu = 0; std::ssize(threads) < count; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        threads.emplace_back([&, cpu] {
            const sched_param highest{::sched_get_priority_max(SCHED_FIFO)};
            cpu_set_t one{};
            CPU_SET(cpu, &one);
            if (::sched_setaffinity(0, sizeof(one), &one) != 0 ||
                ::sched_setscheduler(0, SCHED_FIFO, &highest) != 0)
                ++refused;
            go.wait(false);
            const int index = started++;
            while (started < count) {
            }
            work(index);
            for (++finished; finished < count;) {
            }
        });
    }
    go = true;
    go.notify_all();
    threads.clear();
    REQUIRE(refused == 0);
}

// Linux otherwise gives ordinary tasks a twentieth of each second, which would turn a stall into
// a matter of timing.
class NoRealTimeLimit {
public:
    NoRealTimeLimit() { REQUIRE(write_line(setting, "-1")); }
    NoRealTimeLimit(const NoRealTimeLimit&) = delete;
    NoRealTimeLimit& operator=(const NoRealTimeLimit&) = delete;
    ~NoRealTimeLimit() { write_line(setting, usual_); }

private:
    static constexpr const char* setting = "/proc/sys/kernel/sched_rt_runtime_us";
    std::string usual_ = read_line(setting);
};

} // namespace

TEST_CASE("a multicast flood reaches every receive that is posted") {
    constexpr std::uint32_t sender_count = 8, messages = 4096, total = sender_count * messages;
    constexpr std::uint16_t flooded_lid = 0xc001;
    const softhca::Gid group{{0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9}};

    std::deque<DatagramEnd> receivers, senders;
    for (const char* hca : {"softhca0", "softhca1", "softhca1", "softhca1"}) {
        DatagramEnd& end = receivers.emplace_back(hca, total);
        end.qp.attach_multicast(group, flooded_lid);
        for (std::uint32_t i = 0; i < total; ++i)
            end.qp.receive(end.region.slice(0, 64)).check();
    }
    for (std::uint32_t i = 0; i < sender_count; ++i)
        senders.emplace_back("softhca0", messages);

    std::vector<std::jthread> threads;
    for (DatagramEnd& end : senders) {
        threads.emplace_back([&] {
            const softhca::AddressHandle all(end.pd, {.dlid = flooded_lid, .global = {{group}}});
            const softhca::Sge data = end.region.slice(0, 8);
            const std::vector<softhca::SendRequest> requests(
                messages, {.opcode = softhca::Opcode::send,
                           .sges = {&data, 1},
                           .destination = {&all, 0xffffff, test_qkey}});
            end.qp.post(requests).check();
        });
    }
    threads.clear();

    for (DatagramEnd& end : receivers) {
        std::uint32_t received = 0;
        eventually([&] {
            std::ignore = end.cq.poll(
                total, [&](const softhca::Completion& done) { received += done.ok() ? 1U : 0U; });
            return received == total;
        });
        CHECK(received == total);
        end.qp.detach_multicast(group, flooded_lid);
    }
}

TEST_CASE("the SA answers every query of a flood") {
    constexpr std::uint32_t queries = 8192;
    const auto dropped = mad_counter("dropped_overload");
    DatagramEnd client("softhca0", queries);
    client.qp.modify({.qkey = UMAD_QKEY});

    const Mad get = query(UMAD_ATTR_CLASS_PORT_INFO);
    std::memcpy(client.memory.data(), get.bytes.data(), get.bytes.size());
    for (std::uint32_t i = 0; i < queries; ++i)
        client.qp.receive(client.region.slice(1024, 1024)).check();

    const softhca::AddressHandle sa(client.pd, {.dlid = client.device.query_port().sm_lid});
    const softhca::Sge data = client.region.slice(0, 256);
    const std::vector<softhca::SendRequest> requests(
        queries,
        {.opcode = softhca::Opcode::send, .sges = {&data, 1}, .destination = {&sa, 1, UMAD_QKEY}});
    client.qp.post(requests).check();

    std::uint32_t answers = 0;
    eventually([&] {
        answers += client.cq.poll(queries, [](const softhca::Completion&) {}).count;
        return answers == queries;
    });
    CHECK(answers == queries);
    CHECK(mad_counter("dropped_overload") == dropped);
}

TEST_CASE("real-time pollers on every CPU do not stall the engine") {
    // More than a doorbell moves by itself.
    constexpr std::uint32_t size = 12 << 20;
    REQUIRE(::setenv("SOFTHCA_DIRECT", "0", 1) == 0);
    faults::Pair pair({.mtu = softhca::Mtu::bytes_4096, .timeout = 18, .memory = size});
    const NoRealTimeLimit unlimited;
    bool written = false, retried = false;

    const auto succeeds = [patience = host::patience()](faults::End& end) {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        softhca::Completion done{};
        while (end.cq.poll({&done, 1}).count == 0) {
            if (std::chrono::steady_clock::now() > deadline)
                return false;
        }
        return done.ok();
    };
    hold_every_cpu([&](int index) {
        if (index != 0)
            return;
        faults::End &near = pair.near, &far = pair.far;
        written = near.qp.write(near.region.slice(0, size), far.region.remote(), {.id = 1}) &&
                  succeeds(near);
        // The send finds no receive, so it is the RNR timer that sends it again.
        retried = written && near.qp.send(near.region.slice(0, 8), {.id = 2}) &&
                  far.qp.receive(far.region.slice(0, 8)) && succeeds(near) && succeeds(far);
    });
    CHECK(written);
    CHECK(retried);
}
