// SPDX-License-Identifier: MIT
// The same seeded operations, bad ones included, on the direct path and on the engine.
#include "support/verbs/rig.hpp"

#include <fmt/format.h>
#include <softhca/causes.h>

#include <algorithm>
#include <mutex>
#include <random>
#include <set>
#include <thread>

using namespace verbs;

namespace {

constexpr std::size_t largest = 3000;
constexpr std::size_t longest_list = 4;
// Each request of a list has a local area of its own, since the engine may read one's source after
// a later one has stored its result. Remote accesses and receives overlap freely.
constexpr std::size_t local_area = 4096;
constexpr std::size_t memory_size = longest_list * local_area;

constexpr std::array qp_types{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND};

/// Plays the operations of one seed on one pair.
class Player {
public:
    Player(const Setting& setting, unsigned seed, ibv_qp_type type)
        : pair(setting, {.node = {.memory = memory_size},
                         .qp = {.type = type == IBV_QPT_XRC_SEND ? IBV_QPT_RC : type},
                         .a = {.rnr_retry = 0},
                         .b = {.rnr_retry = 0},
                         .srq = seed % 2 ? std::optional{SrqSpec{32, 4}} : std::nullopt,
                         .warm = false}),
          type_(type), random_(seed), sides_{{pair.a}, {pair.b}} {
        if (type == IBV_QPT_XRC_SEND)
            turn_to_xrc();
        for (int side = 0; side < 2 && type == IBV_QPT_UD; ++side)
            make_routes(sides_[side], sides_[1 - side].end);
        pair.a.store(0, pattern(memory_size, seed));
        pair.b.store(0, pattern(memory_size, ~seed));
        for (auto& side : sides_)
            replace_region(side);
    }

    Player(const Player&) = delete;
    ~Player() {
        pair.b.qp.reset();
        pair.b.srq.reset();
    }

    /// Posts one list, and returns a record of it and of all its completions.
    std::string step() {
        record_.clear();
        const auto sender = xrcd_ ? 0 : below(2);
        auto& from = sides_[sender];
        auto& to = sides_[1 - sender];
        if (one_in(30))
            replace_region(sides_[below(2)]);
        if (one_in(10))
            to.end.recv_cq->arm(one_in(2));
        from.end.store(below(memory_size - 64), pattern(64, below(1000)));

        const auto list = make_list(from, to);
        const auto consumed = static_cast<std::size_t>(std::count_if(
            list.begin(), list.end(), [](const Request& request) { return consumes(request); }));
        while (to.receives < consumed + below(3) && !one_in(150))
            post_receive(to);

        from.end.post(list);
        if (await_list(from, list.back().id) && take_messages(to, consumed)) {
            record_ += to.end.asleep() || !to.end.woken() ? "" : "woken\n";
        } else {
            recover();
        }
        return record_;
    }

    Pair pair;
    std::set<ibv_wc_status> statuses;

private:
    struct Side {
        const End& end;
        std::size_t receives = 0;
        Owner<Mr> region{}; ///< A second one over the same memory, replaced now and then.
        std::uint32_t stale_key = unknown_key;
        std::vector<Owner<Ah>> routes{}; ///< UD: to the other side.
    };

    bool is_reliable() const { return type_ != IBV_QPT_UD && type_ != IBV_QPT_UC; }

    void turn_to_xrc() {
        End& b = pair.b;
        xrcd_ = b.context->open_xrcd(-1, O_CREAT);
        pair.a.qp = pair.a.make_qp({.type = IBV_QPT_XRC_SEND, .cap = {32, 0, 4, 0, 64}});
        b.qp = b.make_qp({.type = IBV_QPT_XRC_RECV, .cap = {}, .xrcd = xrcd_.get()});
        b.srq = b.pd->create_srq({32, 4, xrcd_.get(), b.recv_cq.get()});
        reconnect();
    }

    void reconnect() {
        if (!xrcd_)
            return pair.reconnect();
        move_to(*pair.a.qp, IBV_QPS_RESET);
        move_to(*pair.b.qp, IBV_QPS_RESET);
        bring_up(*pair.a.qp, IBV_QPT_XRC_SEND, pair.b.address(), pair.spec.a);
        bring_up(*pair.b.qp, IBV_QPT_XRC_RECV, pair.a.address(), pair.spec.b);
    }

    static void make_routes(Side& from, const End& to) {
        auto route = route_to(to.lid);
        from.routes.push_back(from.end.pd->create_ah(route));
        route.sl = 3;
        route.is_global = 1;
        route.grh = {to.context->gid(), 0x12345, 0, 9, 0x67};
        from.routes.push_back(from.end.pd->create_ah(route));
    }

    static bool consumes(const Request& request) {
        return request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM ||
               request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }

    unsigned below(std::size_t limit) { return static_cast<unsigned>(random_() % limit); }
    bool one_in(unsigned odds) { return below(odds) == 0; }

    void replace_region(Side& side) {
        if (side.region)
            side.stale_key = side.region->rkey();
        const unsigned access = one_in(8) ? unsigned{IBV_ACCESS_REMOTE_READ} : full_access;
        side.region = side.end.pd->register_memory(side.end.memory.data(), memory_size, access);
    }

    std::uint32_t pick_key(const Side& side) {
        if (one_in(300))
            return side.stale_key;
        return one_in(6) ? side.region->rkey() : side.end.mr->rkey();
    }

    Remote pick_place(const Side& side, std::size_t offset) {
        if (one_in(300))
            offset = memory_size - 8 * below(2);
        return {side.end.remote(offset).addr, pick_key(side)};
    }

    /// Cuts @p length bytes from @p offset into pieces with gaps between them.
    Sges pick_sges(const Side& side, std::size_t offset, std::size_t length) {
        Sges list;
        for (auto pieces = 1 + (one_in(3) ? below(4) : 0); pieces; --pieces) {
            const auto size = pieces == 1 ? length : below(length + 1);
            const auto [addr, key] = pick_place(side, offset);
            list.push_back({addr, static_cast<std::uint32_t>(size), key});
            offset += size + below(100);
            length -= size;
        }
        return list;
    }

    void post_receive(Side& side) {
        const auto length = one_in(60) ? below(largest) : largest + grh_size;
        side.end.receive(++id_, pick_sges(side, below(memory_size - local_area), length));
        ++side.receives;
    }

    Request make_request(const Side& from, const Side& to, std::size_t area) {
        const auto kind = below(is_reliable() ? 7 : type_ == IBV_QPT_UC ? 4 : 2);
        if (kind >= 5) {
            const auto offset = 8 * below(4) + (one_in(60) ? 4 : 0);
            const auto [addr, key] = pick_place(from, area + below(64));
            const auto remote = pick_place(to, offset);
            const auto compare = one_in(2) ? to.end.word(offset & ~7U) : 0;
            return kind == 5 ? add_wr(++id_, {addr, 8, key}, remote, random_())
                             : swap_wr(++id_, {addr, 8, key}, remote, compare, random_());
        }

        const std::size_t length = below(one_in(2) ? 65 : largest + 1);
        const bool is_inline = kind != 4 && length <= 64 && one_in(2);
        auto local = pick_sges(from, area + below(64), length);
        for (std::size_t i = 0; is_inline && i < local.size(); ++i)
            local[i] = from.end.at(area + 70 * i, local[i].length);
        const auto remote = pick_place(to, below(memory_size - largest));
        if (kind == 4)
            return read_wr(++id_, local, remote);
        auto request = kind < 2 ? send_wr(++id_, local) : write_wr(++id_, local, remote);
        if (kind % 2)
            request = with_imm(request, below(UINT32_MAX));
        return with_flags(request,
                          (is_inline ? IBV_SEND_INLINE : 0) | (one_in(4) ? IBV_SEND_SOLICITED : 0));
    }

    std::vector<Request> make_list(const Side& from, const Side& to) {
        std::vector<Request> list;
        bool fetched = false;
        for (std::size_t count = 1 + below(longest_list), i = 0; i < count; ++i) {
            auto request = make_request(from, to, i * local_area);
            if (xrcd_)
                request.srq_num = to.end.srq->number() + (one_in(300) ? 1000 : 0);
            if (!from.routes.empty())
                request.to = {from.routes[one_in(4)].get(), to.end.qp->number(),
                              default_qkey + one_in(50)};
            // Without a fence, a request may change what an earlier READ is still fetching.
            if (fetched)
                request = with_flags(request, IBV_SEND_FENCE);
            fetched |= request.opcode >= IBV_WR_RDMA_READ;
            if (i + 1 < count && one_in(2))
                request = unsignalled(request);
            record_ += fmt::format("post {}: opcode {}, flags {:#x}, {} SGEs\n", request.id,
                                   +request.opcode, request.flags, request.local.size());
            list.push_back(request);
        }
        return list;
    }

    void note(const Completion& done) {
        statuses.insert(done.status);
        record_ += fmt::format("{}: {}", done.wr_id, Catch::Detail::stringify(done.status));
        if (done.status == success)
            record_ += fmt::format(
                ", opcode {}, {} bytes, flags {:#x}, imm {:#x}, from LID {}, SL {}\n", +done.opcode,
                done.byte_len, done.wc_flags, done.wc_flags & IBV_WC_WITH_IMM ? done.imm_data : 0,
                done.opcode & IBV_WC_RECV ? done.slid : 0, done.opcode & IBV_WC_RECV ? done.sl : 0);
        else
            record_ += fmt::format(", cause {}\n", SOFTHCA_CAUSE(done.vendor_err));
    }

    bool await_list(const Side& side, std::uint64_t last) {
        for (;;) {
            const auto done = side.end.sent();
            note(done);
            if (done.wr_id == last)
                return done.status == success;
        }
    }

    void take_receives(Side& side, std::size_t count) {
        for (; count; --count, --side.receives)
            note(side.end.received());
    }

    /// False if the target has failed. What is unreliable may be dropped, but one doorbell runs
    /// both QPs, so the rest has arrived.
    bool take_messages(Side& side, std::size_t count) {
        if (is_reliable()) {
            take_receives(side, count);
            return true;
        }
        for (; const auto done = side.end.recv_cq->poll(); --side.receives)
            note(*done);
        return state_of(*side.end.qp) == IBV_QPS_RTS;
    }

    void recover() {
        for (auto& side : sides_) {
            move_to(*side.end.qp, IBV_QPS_ERR);
            if (side.end.srq) {
                while (side.end.event().type != IBV_EVENT_QP_LAST_WQE_REACHED) {
                }
                for (; const auto done = side.end.recv_cq->poll(); --side.receives)
                    note(*done);
            } else {
                take_receives(side, side.receives);
            }
        }
        reconnect();
    }

    ibv_qp_type type_;
    Owner<Xrcd> xrcd_;
    std::mt19937 random_;
    Side sides_[2];
    std::uint64_t id_ = 0;
    std::string record_;
};

void check_agreement(const Setting& setting, unsigned seeds, unsigned steps, ibv_qp_type type) {
    INFO("QP type " << type);
    std::set<ibv_wc_status> statuses;
    const host::Counter direct{setting.first, "direct_requests"};

    for (unsigned seed = 1; seed <= seeds; ++seed) {
        Player lane{setting, seed, type};
        Player engine{{setting.api, seed % 4 < 2 ? Mode::doorbell : Mode::kernel, setting.first,
                       setting.second},
                      seed,
                      type};
        for (unsigned step = 0; step < steps; ++step) {
            const auto on_lane = lane.step();
            const auto on_engine = engine.step();
            const auto same = [&](End Pair::*end) {
                return (lane.pair.*end).holds(0, {(engine.pair.*end).memory.data(), memory_size});
            };
            if (on_lane != on_engine || !same(&Pair::a) || !same(&Pair::b))
                FAIL("seed " << seed << ", step " << step << ", memory alike: " << same(&Pair::a)
                             << same(&Pair::b) << "\ndirect:\n"
                             << on_lane << "engine:\n"
                             << on_engine);
        }
        statuses.merge(lane.statuses);
    }

    INFO("the operations reached the lanes and each kind of error");
    CHECK(direct() > seeds * steps / 4);
    // It takes a WRITE with immediate and a bad rkey, which a short run may not draw.
    statuses.erase(IBV_WC_LOC_ACCESS_ERR);
    std::set expected{success, flushed, IBV_WC_LOC_PROT_ERR};
    if (type != IBV_QPT_UD)
        expected.insert(IBV_WC_LOC_LEN_ERR);
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
        expected.insert({IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR,
                         IBV_WC_RNR_RETRY_EXC_ERR});
    CHECK(statuses == expected);
}

/// Looks at the target of one WRITE at a time, from another thread. Before it, every byte is the
/// round's number, and it writes the next number.
class Watcher {
public:
    struct Round {
        const char* data;
        std::size_t length;
        char old;
    };

    /// Returns once the thread has looked.
    void start(const Round& round) {
        round_ = round;
        const unsigned before = looks_;
        watching_ = true;
        host::await([&] { return looks_ != before; });
    }

    /// What was wrong, if anything.
    std::string stop() {
        watching_ = false;
        const std::lock_guard guard(looking_);
        look();
        return std::exchange(fault_, {});
    }

private:
    template <class Word>
    static std::string load_ending(const char* end) {
        const Word word = __atomic_load_n(reinterpret_cast<const Word*>(end) - 1, __ATOMIC_ACQUIRE);
        return {reinterpret_cast<const char*>(&word), sizeof(word)};
    }

    void look() {
        const auto [data, length, old] = round_;
        const char* end = data + length;
        const auto fits = [&, size = length](std::size_t bytes) {
            return size >= bytes && reinterpret_cast<std::uintptr_t>(end) % bytes == 0;
        };
        const std::string tail = fits(8)   ? load_ending<std::uint64_t>(end)
                                 : fits(4) ? load_ending<std::uint32_t>(end)
                                 : fits(2) ? load_ending<std::uint16_t>(end)
                                           : load_ending<std::uint8_t>(end);
        const std::string bytes(data, length);
        const char allowed[] = {old, static_cast<char>(old + 1)};
        if (tail.find_first_not_of(tail[0]) != tail.npos)
            fault_ = "the tail was torn";
        else if (bytes.find_first_not_of(allowed, 0, 2) != bytes.npos)
            fault_ = "a byte was neither old nor new";
        else if (tail[0] != old && bytes.find(old) != bytes.npos)
            fault_ = "the tail landed before the rest";
    }

    Round round_{};
    std::string fault_;
    std::mutex looking_;
    std::atomic<bool> watching_{false};
    std::atomic<unsigned> looks_{0};
    std::jthread thread_{[this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            const std::unique_lock guard(looking_, std::try_to_lock);
            if (guard && watching_) {
                look();
                ++looks_;
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds(200));
            }
        }
    }};
};

} // namespace

TEST_CASE("a watched target shows only old or new bytes, and its tail last, on both paths") {
    constexpr std::size_t size = 256 * 1024;
    const Each setting{Each::mode_only};
    Pair pair{setting, {.node = {.memory = size}}};
    const auto other_lane = pair.add_connection();
    const auto &a = pair.a, &b = pair.b;
    const host::Counter direct{setting.first, "direct_requests"};
    Watcher watcher;
    std::mt19937 random(1);
    const auto below = [&](std::size_t limit) { return random() % limit; };

    for (int round = 0; round < 80; ++round) {
        // Some end just past a packet, or a burst of them.
        const std::array<std::size_t, 3> bases{0, 64 * 1024, below(size / 2)};
        const std::size_t length = bases.at(below(3)) + 1 + below(12);
        const std::size_t offset = 64 + (below(2) != 0 ? -length % 8 : below(8));
        const std::size_t cut = length - below(std::min<std::size_t>(length, 10));
        const auto way = below(6);
        INFO("round " << round << ": " << length << " bytes, cut at " << cut << ", way " << way);

        const auto old = static_cast<char>(1 + round);
        std::memset(b.memory.data() + offset, old, length);
        std::memset(a.memory.data(), old + 1, length);
        auto source = a.pd->register_memory(a.memory.data(), size, 0);
        auto target = b.pd->register_memory(b.memory.data(), size, full_access);
        const auto piece = [&](std::size_t from, std::size_t to) {
            return ibv_sge{a.remote(from).addr, std::uint32_t(to - from), source->lkey()};
        };
        const auto write = write_wr(1, {piece(0, cut), piece(cut, length)},
                                    {b.remote(offset).addr, target->rkey()});
        pair.warm(write_wr(0, {piece(0, 1)}, {b.remote(0).addr, target->rkey()}));

        watcher.start({b.memory.data() + offset, length, old});
        {
            const std::jthread interrupter([&, wait = below(300)] {
                std::this_thread::sleep_for(std::chrono::microseconds(wait));
                if (way == 0)
                    source.reset();
                else if (way == 1)
                    target.reset();
                else if (way == 2)
                    move_to(*b.qp, IBV_QPS_ERR);
            });
            std::this_thread::sleep_for(std::chrono::microseconds(below(100)));
            a.post(write);
        }
        // Rather than wait for its retries to run out.
        if (way == 2)
            move_to(*a.qp, IBV_QPS_ERR);
        const bool landed = a.sent().status == success;
        CHECK_THAT(watcher.stop(), Catch::Equals(""));
        CHECK((landed || way <= 2));
        CHECK((!landed || b.holds(offset, std::string(length, static_cast<char>(old + 1)))));
        if (way <= 2)
            pair.reconnect();
    }
    CHECK((direct() > 100) == (setting.mode == Mode::direct));
}

TEST_CASE("random operations give the same memory and completions on both paths") {
    const Each setting{Each::api_only};
    for (const auto type : qp_types)
        check_agreement(setting, 2, 400, type);
}

TEST_CASE("both paths agree over many seeds", "[.slow]") {
    const Each setting{Each::api_only};
    for (const auto type : qp_types) {
        check_agreement(setting, type == IBV_QPT_RC ? 8 : 4, 1000, type);
        check_agreement(setting.on(setting.first), 4, 500, type);
    }
}
