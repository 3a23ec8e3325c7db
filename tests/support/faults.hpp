// SPDX-License-Identifier: MIT
// For the tests of faults and captures: rules for a scope, and two QPs on two HCAs.
#pragma once

#include "support/host.hpp"

#include <softhca/softhca.hpp>

#include <algorithm>
#include <random>
#include <vector>

namespace faults {

inline std::string control_file(const std::string& hca, const std::string& name) {
    return "/sys/class/infiniband/" + hca + "/device/" + name;
}

inline void control(const std::string& hca, const std::string& name, const std::string& text) {
    host::write_file(control_file(hca, name), text);
}

inline void expect(bool condition, const std::string& what) {
    if (!condition)
        throw std::runtime_error("expected that " + what);
}

class Rules {
public:
    explicit Rules(const std::string& text, std::string hca = "softhca0") : hca_(std::move(hca)) {
        control(hca_, "faults", text);
    }
    Rules(const Rules&) = delete;
    ~Rules() { FAILURE_OF(clear()); }

    void clear() const { control(hca_, "faults", "clear"); }
    /// These two are of the first rule.
    std::uint64_t matched() const { return field(" matched="); }
    std::uint64_t hits() const { return field(" hits="); }

private:
    std::uint64_t field(const std::string& key) const {
        const auto text = host::read_file(control_file(hca_, "faults"));
        return std::stoull(text.substr(text.find(key) + key.size()));
    }

    std::string hca_;
};

struct Setup {
    softhca::QpType type = softhca::QpType::rc;
    softhca::Mtu mtu = softhca::Mtu::bytes_256;
    std::uint8_t timeout = 11; // 8 ms
    std::uint8_t retry_count = 7;
    std::uint32_t depth = 256;
    std::size_t memory = 256 << 10;
    std::uint8_t reads = 4;
    softhca::Access access = softhca::Access::all | softhca::Access::mw_bind;
    bool global = false;
    std::string near = "softhca0";
    std::string far = "softhca1";
};

/// Sixteen packets before PSNs wrap.
constexpr std::uint32_t first_psn = 0xfffff0;

struct End {
    End(const std::string& hca, const Setup& setup)
        : device(softhca::Device::open(hca)), cq(device, {.entries = 2 * setup.depth}),
          memory(setup.memory), region(pd.register_memory(memory.span(), setup.access)) {
        renew_qp(setup);
    }

    void renew_qp(const Setup& setup) {
        qp = {pd,
              {.type = setup.type,
               .send_cq = &cq,
               .capacity = {.max_send_wr = setup.depth, .max_recv_wr = setup.depth}}};
    }

    void connect(const End& peer, const Setup& setup) {
        using softhca::QpState;
        const auto if_rc = [&](std::uint8_t value) {
            return setup.type == softhca::QpType::rc ? std::optional(value) : std::nullopt;
        };
        softhca::Address address{.dlid = peer.device.query_port().lid};
        if (setup.global)
            address.global = {.dgid = peer.device.gid(), .flow_label = 0x12345, .hop_limit = 9};

        qp.modify({.state = QpState::reset});
        qp.modify({.state = QpState::init,
                   .pkey_index = 0,
                   .port = 1,
                   .access = softhca::Access::remote | softhca::Access::flush_global});
        qp.modify({.state = QpState::rtr,
                   .address = address,
                   .path_mtu = setup.mtu,
                   .dest_qp_number = peer.qp.number(),
                   .rq_psn = first_psn,
                   .max_dest_rd_atomic = if_rc(setup.reads),
                   .min_rnr_timer = if_rc(12)});
        qp.modify({.state = QpState::rts,
                   .sq_psn = first_psn,
                   .timeout = if_rc(setup.timeout),
                   .retry_count = if_rc(setup.retry_count),
                   .rnr_retry = if_rc(7),
                   .max_rd_atomic = if_rc(setup.reads)});
    }

    softhca::Completion next() {
        softhca::Completion done{};
        host::await([&] { return cq.poll({&done, 1}).count == 1; });
        return done;
    }

    /// The next completion, which must be the success of request @p id.
    softhca::Completion succeed(std::uint64_t id) {
        const auto done = next();
        if (!done.ok() || done.id != id)
            throw std::runtime_error(fmt::format("wanted the success of {}, and got {}: {}", id,
                                                 done, device.explain(done.vendor_error)));
        return done;
    }

    /// Whether an event of @p type comes, after any others.
    bool sees(softhca::EventType type) const {
        while (const auto event = device.next_event(host::patience()))
            if (event->type == type)
                return true;
        return false;
    }

    std::uint64_t& word(std::size_t offset) const {
        return *reinterpret_cast<std::uint64_t*>(memory.data() + offset);
    }

    softhca::Device device;
    softhca::ProtectionDomain pd{device};
    softhca::CompletionQueue cq;
    host::Pages memory;
    softhca::MemoryRegion region;
    softhca::QueuePair qp;
};

struct Pair {
    explicit Pair(Setup wanted = {})
        : setup(std::move(wanted)), near(setup.near, setup), far(setup.far, setup) {
        connect();
    }

    /// With new QPs, which no late packet can reach.
    void reconnect() {
        near.renew_qp(setup);
        far.renew_qp(setup);
        connect();
    }

    void connect() {
        near.connect(far, setup);
        far.connect(near, setup);
    }

    /// Keeps a rule away from MADs, which the kernel sends when it likes.
    std::string own(const std::string& rule) const {
        return fmt::format("{} qp={}", rule, near.qp.number());
    }

    /// Posts at once a SEND, a WRITE and two READs of @p size bytes, with atomics between them.
    /// Throws unless each has run exactly once, in order, and moved the right bytes.
    void exercise(std::uint32_t size) {
        const auto place = [&](unsigned index) { return 64 + std::size_t{index} * size; };
        const auto same = [&](unsigned here, unsigned there) {
            return std::equal(near.memory.data() + place(here),
                              near.memory.data() + place(here + 1),
                              far.memory.data() + place(there));
        };
        for (End* end : {&near, &far})
            for (std::size_t at = 0; at < place(4); at += sizeof(std::uint64_t))
                end->word(at) = random();
        const std::uint64_t counter = far.word(0);

        far.qp.receive(far.region.slice(place(0), size), 1).check();
        far.qp.receive({}, 2).check();
        near.qp.batch()
            .send(near.region.slice(place(0), size), {.id = 1})
            .fetch_add(near.region.slice(0, 8), far.region.remote(), 1, {.id = 2})
            .read(near.region.slice(place(2), size), far.region.remote(place(2)), {.id = 3})
            .read(near.region.slice(place(3), size), far.region.remote(place(0)), {.id = 4})
            .fetch_add(near.region.slice(8, 8), far.region.remote(), 1, {.id = 5})
            .write(near.region.slice(place(1), size), far.region.remote(place(1)),
                   {.id = 6, .immediate = size})
            .submit()
            .check();

        for (std::uint64_t id = 1; id <= 6; ++id)
            near.succeed(id);
        expect(far.succeed(1).length == size && far.succeed(2).immediate == size,
               "the receives have the size that was sent");
        expect(near.cq.poll().empty() && far.cq.poll().empty(), "nothing completes twice");
        expect(near.word(0) == counter && near.word(8) == counter + 1 && far.word(0) == counter + 2,
               "each atomic ran once");
        expect(same(0, 0) && same(1, 1) && same(2, 2) && same(3, 0), "the payloads match");
    }

    /// Exercises until a whole round takes the direct path.
    bool goes_direct() {
        return host::eventually([&] {
            const auto before = near.qp.direct_requests();
            exercise(64);
            return near.qp.direct_requests() == before + 6;
        });
    }

    Setup setup;
    End near;
    End far;
    std::mt19937_64 random{1};
};

} // namespace faults
