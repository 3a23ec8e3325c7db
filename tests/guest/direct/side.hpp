// SPDX-License-Identifier: MIT
// One end of a connection, for tests of the direct path. Include it before any runtime header.
#pragma once

#define SOFTHCA_TEST_HOOKS

#include "support/host.hpp"

#include <catch2/catch.hpp>
#include <softhca/softhca.hpp>

#include <iterator>
#include <map>
#include <sstream>
#include <thread>

namespace direct {

using namespace softhca;

struct Shape {
    std::string hca;
    Mode mode = Mode::direct;
    std::size_t bytes = 4 * host::page;
    bool srq = false;
    /// Most tests are not about the wait for a mapping. Without a value, it is the runtime's own.
    std::optional<std::uint8_t> map_after = 1;
    QpType type = QpType::rc;
};

inline constexpr std::uint32_t qkey = 0x600d;
inline constexpr std::size_t grh = 40;

inline Device open_device(const Shape& shape) {
    Device device = Device::open(shape.hca, {.mode = shape.mode});
    if (shape.map_after)
        detail::Internals::state(device)->map_after = *shape.map_after;
    return device;
}

/// What one process tells another about its side.
struct Card {
    Endpoint endpoint;
    RemoteAddress memory;
    std::uint32_t srq_number = 0;
};

struct Side {
    explicit Side(const Shape& shape)
        : type(shape.type), shares(shape.srq || type == QpType::xrc_receive),
          device(open_device(shape)), pages(shape.bytes) {}

    MemoryRegion register_pages(const RegionOptions& options = {}) const {
        return pd.register_memory(pages.span(), Access::all, options);
    }

    SharedReceiveQueue make_srq() {
        const bool xrc = type == QpType::xrc_receive;
        return shares ? SharedReceiveQueue(pd, {8, 2, xrc ? &domain : nullptr, xrc ? &cq : nullptr})
                      : SharedReceiveQueue();
    }

    QueuePair make_qp() { return make_qp(type); }

    QueuePair make_qp(QpType wanted) {
        if (wanted == QpType::xrc_receive)
            return QueuePair(domain);
        QueuePair made(pd, {.type = wanted,
                            .send_cq = &cq,
                            .srq = srq && !domain ? &srq : nullptr,
                            .capacity = {64, 64, 2, 2, 16}});
        if (wanted == QpType::ud)
            made.activate(qkey);
        return made;
    }

    Card card() const { return {qp.endpoint(), mr.remote(), domain ? srq.number() : 0}; }

    /// Says where post() sends to, as far as the connection does not.
    void aim(const Card& peer) {
        srq_number = peer.srq_number;
        if (type == QpType::ud) {
            handle = AddressHandle(pd, {.dlid = peer.endpoint.lid});
            destination = {&handle, peer.endpoint.qp_number, qkey};
        }
    }

    void post(SendRequest request) {
        request.destination = destination;
        request.srq_number = srq_number;
        qp.post(request).check();
    }

    bool is_reliable() const { return type != QpType::ud && type != QpType::uc; }
    /// Of a message in its receive.
    std::size_t data_offset() const { return type == QpType::ud ? grh : 0; }
    std::string contents() const { return {pages.data(), pages.size()}; }

    PostResult receive(const Buffers& into, std::uint64_t id = 0) {
        return srq ? srq.receive(into, id) : qp.receive(into, id);
    }

    /// Throws unless a completion comes.
    Completion next() {
        Completion done{};
        host::await([&] { return cq.poll({&done, 1}).count == 1; });
        return done;
    }

    /// Throws unless that is a success.
    Completion succeed() {
        const Completion done = next();
        if (!done.ok())
            throw std::runtime_error(to_string(done));
        return done;
    }

    /// Writes 8 bytes and waits for that. True if it took the lane.
    bool writes_directly(RemoteAddress to) {
        const std::uint64_t before = qp.direct_requests();
        qp.write(mr.slice(0, 8), to, {.id = 0, .srq_number = srq_number}).check();
        succeed();
        return qp.direct_requests() != before;
    }

    bool reaches_lane(RemoteAddress to) {
        return host::eventually([&] { return writes_directly(to); });
    }

    QpType type;
    bool shares;
    Device device;
    ProtectionDomain pd{device};
    CompletionQueue cq{device};
    host::Pages pages;
    MemoryRegion mr = register_pages();
    XrcDomain domain = type == QpType::xrc_receive ? XrcDomain(device) : XrcDomain();
    SharedReceiveQueue srq = make_srq();
    QueuePair qp = make_qp();
    AddressHandle handle;
    Destination destination;
    std::uint32_t srq_number = 0;
};

/// An ACK timer gives its QP to a worker, and a request may then find the engine busy.
inline constexpr PathOptions long_timeout{.timeout = 21};

inline void connect(QueuePair& one, QueuePair& other) {
    one.connect(other.endpoint(), long_timeout);
    other.connect(one.endpoint(), long_timeout);
}

/// Two connected sides in one process.
struct Pair {
    explicit Pair(const Shape& from = {"softhca0"}, const Shape& to = {"softhca1"})
        : sender(from), target(to) {
        join();
    }

    /// For QPs that are new.
    void join() {
        if (sender.type != QpType::ud)
            connect(sender.qp, target.qp);
        sender.aim(target.card());
    }

    /// An RC connection between the two, with a lane that has been used. The sides keep theirs.
    std::pair<QueuePair, QueuePair> add_lane(CompletionQueue* target_cq = nullptr) {
        QueuePair from = std::exchange(sender.qp, sender.make_qp(QpType::rc));
        QueuePair to(target.pd, {.send_cq = target_cq ? target_cq : &target.cq});
        connect(sender.qp, to);
        if (!sender.reaches_lane(target.mr.remote(target.pages.size() - 8)))
            throw std::runtime_error("a connection got no lane");
        return {std::exchange(sender.qp, std::move(from)), std::move(to)};
    }

    Side sender;
    Side target;
};

/// Those of the direct path, in this process.
inline std::size_t mappings() {
    const std::string maps = host::read_file("/proc/self/maps");
    std::size_t count = 0;
    for (std::size_t at = 0; (at = maps.find("softhca-window", at)) != std::string::npos; ++at)
        ++count;
    return count;
}

/// The path and the reason that `softhca top` shows for a QP, as in "engine COLD".
inline std::string shown_path(const Side& side, std::uint32_t qp_number) {
    std::istringstream lines(
        host::read_file("/sys/class/infiniband/" + side.device.name() + "/device/qps"));
    for (std::string line; std::getline(lines, line);) {
        std::istringstream columns(line);
        const std::vector<std::string> words(std::istream_iterator<std::string>(columns), {});
        if (std::stoul(words.at(0)) == qp_number)
            return words.at(6) + " " + words.at(7);
    }
    return "absent";
}

/// Where two processes meet. It lives in host::Shared.
struct Meeting {
    /// Connects to the other party, and returns its card once that is connected too.
    Card meet(int party, const Card& own, QueuePair& qp) {
        cards[party] = own;
        pass(2);
        const Card other = cards[1 - party];
        qp.connect(other.endpoint, long_timeout);
        pass(4);
        return other;
    }

    /// Returns when the two have called it `count` times in all.
    void pass(int count) {
        ++arrivals;
        host::await([&] { return arrivals >= count; });
    }

    Card cards[2];
    std::atomic<int> arrivals;
};

/// While it lives, `action(n, step)` runs at the nth step that direct requests reach.
class Hook {
public:
    explicit Hook(std::function<void(int, detail::Step)> action) {
        action_ = std::move(action);
        count_ = 0;
        detail::step_hook = [](detail::Step step) { action_(count_++, step); };
    }
    Hook(const Hook&) = delete;
    ~Hook() { detail::step_hook = nullptr; }

private:
    static inline std::function<void(int, detail::Step)> action_;
    static inline int count_ = 0;
};

} // namespace direct
