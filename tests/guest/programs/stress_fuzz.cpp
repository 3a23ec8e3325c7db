// SPDX-License-Identifier: MIT
// An unprivileged user who gets everything slightly wrong, from two threads at once: commands and
// their driver data, queue-file ioctls, mappings, and the contents of rings and windows.
//
//   stress_fuzz run SEED STEPS
//
// Most of what it does is valid, so that the rest meets QPs that are busy. It checks what it can
// see for itself; the kernel's log and a bystander tell the rest.
#include <support/stress/raw.hpp>

#include <sys/resource.h>

#include <mutex>
#include <optional>
#include <thread>

namespace {

using namespace stress;
using namespace stress::raw;

constexpr std::size_t arena_size = 160 * kib;
constexpr std::uint8_t sealed_byte = 0x5e;
constexpr std::uint32_t multicast_qp = 0xffffff;

/// Each thread's own, so that commands can be spoiled wherever they are issued.
thread_local Random dice(0);
thread_local bool spoiling = false;

/// Runs a command, now and then with driver data of another length or with a field changed.
int execute_oddly(Driver& driver, const Command& command) {
    if (!spoiling || !dice.one_in(16))
        return driver.execute(command);

    constexpr std::uint8_t guard = 0xa5;
    std::array<std::uint8_t, 96> request{};
    std::array<std::uint8_t, 96> response{};
    Command spoiled = command;
    spoiled.driver_request = {request.data(), dice.below(request.size())};
    spoiled.driver_response = {response.data(), dice.below(response.size())};
    if (command.driver_request.size != 0)
        std::memcpy(request.data(), command.driver_request.data, command.driver_request.size);
    if (dice.one_in(2))
        dice.mutate(request.data(), spoiled.driver_request.size);
    if (dice.one_in(8))
        (dice.one_in(2) ? spoiled.driver_request : spoiled.driver_response) = {nullptr, 64};
    response.fill(guard);

    const int error = driver.execute(spoiled);
    const std::size_t wanted = command.driver_response.size;
    expect(is_all(std::span(response).subspan(spoiled.driver_response.size), guard),
           "command {} wrote beyond its response", command.number);
    if (error == 0 && wanted != 0 && spoiled.driver_response.size >= wanted)
        std::memcpy(command.driver_response.data, response.data(), wanted);
    return error;
}

/// Objects that both threads use, replace and destroy. A copy may be stale by the time it is used.
template <class T, std::size_t Size>
class Pool {
public:
    T any() {
        const std::lock_guard guard(lock_);
        return items_[dice.below(Size)];
    }

    /// Puts `item` in the place given, or the next in turn, and returns what was there.
    T replace(T item, std::optional<std::size_t> place = {}) {
        const std::lock_guard guard(lock_);
        return std::exchange(items_[place.value_or(next_++) % Size], std::move(item));
    }

private:
    std::mutex lock_;
    std::array<T, Size> items_{};
    std::size_t next_ = 0;
};

struct Site : Context {
    Site(const std::string& hca, std::uint64_t features)
        : Context(hca, features, execute_oddly), pd(alloc_pd()), other_pd(alloc_pd()),
          xrcd(open_xrcd()) {}

    bool maps_rings() const { return (terms().features & SOFTHCA_FEATURE_MAPPED_RINGS) != 0; }

    std::uint32_t pd;
    std::uint32_t other_pd;
    std::uint32_t xrcd;
    Pool<Region, 6> regions;
    Pool<Region, 2> windows;
};

struct Side {
    Site* site = nullptr;
    Queue cq{};
    Queue srq{};
    Qp qp{};
};

struct Link {
    std::size_t place = 0;
    Side near{};
    Side far{};
};

struct Tally {
    std::atomic<unsigned> successes{0};
    std::atomic<unsigned> failures{0};
    std::atomic<unsigned> refusals{0};
    std::atomic<unsigned> lanes{0};
    std::atomic<unsigned> windows{0};
};

class Fuzzer {
public:
    Fuzzer() {
        sealed_.fill(sealed_byte);
        sealed_.make_read_only();
        for (Site& site : sites_) {
            for (int i = 0; i < 6; ++i)
                site.regions.replace(site.reg_mr(site.pd, arena_.span()));
        }
        for (std::size_t place = 0; place < 6; ++place)
            replace_link({.place = place});
    }

    void step() {
        using Action = void (Fuzzer::*)(const Link&);
        static constexpr std::pair<Action, std::uint32_t> actions[] = {
            {&Fuzzer::exchange, 55},       {&Fuzzer::scribble, 6},  {&Fuzzer::use_lane, 10},
            {&Fuzzer::call_queue_file, 8}, {&Fuzzer::map_oddly, 4}, {&Fuzzer::change_keys, 6},
            {&Fuzzer::change_queues, 5},   {&Fuzzer::reconnect, 3}, {&Fuzzer::replace_link, 2},
            {&Fuzzer::open_and_close, 1},
        };
        Link link = links_.any();
        if (link.near.qp.type != IBV_QPT_XRC_SEND && dice.one_in(2))
            std::swap(link.near, link.far);
        const auto* action = std::begin(actions);
        for (std::uint32_t left = dice.below(100); left >= action->second; ++action)
            left -= action->second;
        if (refusal_of([&] { (this->*action->first)(link); }) != 0)
            ++tally_.refusals;
        if (!dice.one_in(4))
            refusal_of([&] { repair(link); });
    }

    bool got_far() const {
        return tally_.successes && tally_.failures && tally_.refusals && tally_.lanes &&
               tally_.windows;
    }

    void judge() const {
        fmt::print("{} successes, {} failures, {} refusals, {} lanes, {} windows\n",
                   tally_.successes.load(), tally_.failures.load(), tally_.refusals.load(),
                   tally_.lanes.load(), tally_.windows.load());
        expect(is_all(sealed_.span(), sealed_byte), "read-only memory was written");
        expect(got_far(), "the run did not get far enough to mean anything");
    }

private:
    template <class T>
    static T mostly(T usual, unsigned odds = 32) {
        return spoiling && dice.one_in(odds) ? dice.odd(usual) : usual;
    }

    Site& any_site() { return sites_[dice.pick<std::size_t>({0, 0, 0, 1, 1, 1, 2})]; }

    static void discard(Site& site, ib_uverbs_write_cmds destroyer, std::uint32_t handle) {
        if (handle != none)
            refusal_of([&] { site.destroy(destroyer, handle); });
    }

    static void discard(const Side& side) {
        if (!side.site)
            return;
        if (side.qp.type == IBV_QPT_UD)
            refusal_of([&] { side.site->multicast(IB_USER_VERBS_CMD_DETACH_MCAST, side.qp, 0); });
        discard(*side.site, IB_USER_VERBS_CMD_DESTROY_QP, side.qp.handle);
        discard(*side.site, IB_USER_VERBS_CMD_DESTROY_SRQ, side.srq.handle);
        discard(*side.site, IB_USER_VERBS_CMD_DESTROY_CQ, side.cq.handle);
    }

    void build(Side& side, ibv_qp_type type) {
        Site& site = *(side.site = &any_site());
        const bool xrc = type == IBV_QPT_XRC_RECV;
        side.cq = site.create_cq(mostly(dice.one_in(8) ? 2U : 64U));
        if (xrc || (type != IBV_QPT_XRC_SEND && dice.one_in(4)))
            side.srq = site.create_srq(site.pd, mostly(8U), xrc ? site.xrcd : none, side.cq.handle);
        side.qp = site.create_qp(xrc ? site.xrcd : site.pd, side.cq.handle,
                                 {mostly(type, 64), mostly(dice.pick({4U, 16U})),
                                  mostly(dice.pick({2U, 32U})), mostly(dice.pick({64U, 1024U})),
                                  xrc ? none : side.srq.handle});
        if (type == IBV_QPT_UD)
            site.multicast(IB_USER_VERBS_CMD_ATTACH_MCAST, side.qp, 0);
    }

    void replace_link(const Link& old) {
        const ibv_qp_type type = dice.pick({IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC,
                                            IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND});
        Link link{.place = old.place};
        try {
            build(link.near, type);
            build(link.far, type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : type);
            reconnect(link);
            link = links_.replace(link, link.place);
        } catch (const std::system_error&) {
            if (!spoiling)
                throw;
        }
        discard(link.near);
        discard(link.far);
    }

    /// An odd QP number may well be the bystander's. The core logs a PSN of over 24 bits.
    void reconnect(const Link& link) {
        Path path{.psn = dice.pick({0U, 0xfffffeU, dice.below(1 << 24)}),
                  .mtu = dice.pick<std::uint8_t>({IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096}),
                  .timeout = dice.pick<std::uint8_t>({0, 1, 8}),
                  .rnr_retry = dice.pick<std::uint8_t>({0, 2, 7})};
        for (const auto& [own, peer] :
             {std::pair(&link.near, &link.far), {&link.far, &link.near}}) {
            path.lid = mostly(peer->site->lid(), 128);
            path.qp_number = mostly(peer->qp.number, 128);
            path.psn = mostly(path.psn, 128) & 0xffffff;
            path.mtu = mostly(path.mtu, 128);
            own->site->move(own->qp, IBV_QPS_RESET);
            own->site->connect(own->qp, path);
        }
    }

    /// Otherwise nearly every request would merely be flushed.
    void repair(const Link& link) {
        for (const Side* side : {&link.near, &link.far}) {
            if (side->cq.ring && side->cq.ring.header<softhca_cq_header>().error != 0)
                return replace_link(link);
            if (side->qp.sq && side->qp.sq.header<softhca_sq_header>().state != IBV_QPS_RTS)
                return reconnect(link);
        }
    }

    static softhca_sge some_of(const Region& region, std::uint32_t length) {
        length = std::min(length, region.length);
        const std::uint32_t offset = dice.below(region.length - length + 1) & ~7U;
        return {region.address + offset, length, region.key};
    }

    static void address(softhca_send_entry& entry, const Link& link, std::uint32_t length) {
        Site& site = *link.near.site;
        if (link.near.qp.type == IBV_QPT_UD) {
            const bool group = dice.one_in(4);
            entry.ud.av.dlid = group ? 0xc001 : link.far.site->lid();
            entry.ud.av.is_global = group;
            entry.ud.av.dgid[0] = 0xff;
            entry.ud.qp_num = group ? multicast_qp : link.far.qp.number;
            entry.ud.qkey = qkey;
        } else if (entry.opcode == SOFTHCA_OP_BIND_MW) {
            const softhca_sge part = some_of(site.regions.any(), length);
            entry.bind = {part.addr, part.length,   site.windows.any().key,
                          part.lkey, remote_access, 0};
        } else {
            const softhca_sge part = some_of(link.far.site->regions.any(), length);
            entry.rc.remote.addr = part.addr;
            entry.rc.remote.rkey = dice.one_in(32) ? link.far.site->windows.any().key : part.lkey;
            entry.rc.srq_num = link.far.srq.number;
            entry.imm =
                (entry.opcode == SOFTHCA_OP_LOCAL_INV ? site : *link.far.site).windows.any().key;
        }
    }

    static Request invent(const Link& link) {
        const ibv_qp_type type = link.near.qp.type;
        const auto opcode =
            static_cast<softhca_opcode>(dice.one_in(16)      ? dice.below(SOFTHCA_OP_COUNT)
                                        : type == IBV_QPT_UD ? SOFTHCA_OP_SEND + dice.below(2)
                                        : type == IBV_QPT_UC ? dice.below(SOFTHCA_OP_READ)
                                                             : dice.below(SOFTHCA_OP_LOCAL_INV));
        const bool atomic = opcode == SOFTHCA_OP_CMP_SWAP || opcode == SOFTHCA_OP_FETCH_ADD;
        const std::uint32_t length =
            atomic ? 8 : dice.below(dice.pick<std::size_t>({64, 2 * kib, 2 * kib, 70 * kib}));
        Request request = make_request(opcode, some_of(link.near.site->regions.any(), length));
        if (!atomic && dice.one_in(4))
            request.sges[request.entry.num_sge++] = some_of(link.near.site->regions.any(), 100);
        if (opcode < SOFTHCA_OP_READ && length < 64) {
            request.entry.flags |= SOFTHCA_SEND_INLINE;
            request.entry.inline_length = length;
        }
        address(request.entry, link, length + 100);
        if (dice.one_in(8))
            dice.mutate(&request, sizeof(request.entry) + sizeof(softhca_sge));
        return request;
    }

    static void post_receive(const Side& side) {
        Site& site = *side.site;
        const bool shares = side.srq.handle != none;
        const softhca_sge sge = site.regions.any().whole();
        if (const Ring& ring = shares ? side.srq.ring : side.qp.rq)
            return Context::post_receive(ring, sge);

        struct {
            __u64 response;
            __u32 handle, wr_count, sge_count, wqe_size;
            ib_uverbs_recv_wr wr;
            softhca_sge sge;
        } request{
            0, shares ? side.srq.handle : side.qp.handle, 1, 1, sizeof(request.wr), {0, 1, 0}, sge};
        ib_uverbs_post_recv_resp response{};
        const auto command = shares ? IB_USER_VERBS_CMD_POST_SRQ_RECV : IB_USER_VERBS_CMD_POST_RECV;
        refusal_of([&] { site.run({command, request, response}, "post_recv"); });
    }

    void drain(const Side& side) {
        if (!side.cq.ring) {
            ib_uverbs_poll_cq request{0, side.cq.handle, 16};
            std::array<std::uint64_t, 1 + 16 * sizeof(ib_uverbs_wc) / 8> response{};
            refusal_of([&] { side.site->run({IB_USER_VERBS_CMD_POLL_CQ, request, response}, ""); });
            return;
        }
        const Ring& ring = side.cq.ring;
        auto& header = ring.header<softhca_cq_header>();
        for (int left = 64; left != 0; --left) {
            const __u64 head = shared(header.head);
            const __u64 token = shared(ring.entry<__u64>(head));
            if (!SOFTHCA_IS_TOKEN(token))
                break;
            if (SOFTHCA_TOKEN_KIND(token) == SOFTHCA_TOKEN_SEND && side.qp.sq) {
                const auto& entry =
                    side.qp.sq.entry<softhca_send_entry>(SOFTHCA_TOKEN_POSITION(token));
                ++(entry.status == IBV_WC_SUCCESS ? tally_.successes : tally_.failures);
            }
            shared(ring.entry<__u64>(head)) = SOFTHCA_CQ_EMPTY(head + ring.info.entries);
            shared(header.head) = head + 1;
        }
        shared(header.arm) |= dice.below(4);
    }

    void exchange(const Link& link) {
        const Qp& qp = link.near.qp;
        for (std::uint32_t left = 1 + dice.below(3); left != 0; --left) {
            if (!dice.one_in(8))
                post_receive(link.far);
            const Request request = invent(link);
            if (qp.sq) {
                Context::enqueue(qp, request);
            } else {
                softhca_post post{qp.number, mostly<__u32>(sizeof(request)), address_of(&request)};
                link.near.site->control(SOFTHCA_IOCTL_POST, address_of(&post));
            }
        }
        link.near.site->control(SOFTHCA_IOCTL_DOORBELL, qp.number);
        drain(link.near);
        drain(link.far);
    }

    /// Mostly in the header and the first entries, where the kernel looks.
    static void scribble_on(const Ring& ring) {
        if (!ring)
            return;
        const std::size_t reach = dice.pick<std::size_t>({192, 1024, ring.info.mmap_size});
        for (std::uint32_t left = 1 + dice.below(32); left != 0; --left)
            dice.mutate(ring.bytes().data(), reach);
    }

    void scribble(const Link& link) {
        const Side& side = link.near;
        scribble_on(
            *dice.pick({&side.qp.sq, &side.qp.sq, &side.qp.rq, &side.cq.ring, &side.srq.ring}));
        scribble_on(writable_windows_.any());
    }

    /// Stops somewhere in a lane's protocol for taking a receive, or strays from it.
    static void claim_receive(const Link& link, const softhca_grant& grant, Ring peer) {
        peer.info = grant.rq;
        const std::uint32_t position = mostly(peer.header<softhca_rq_header>().head);
        shared(link.near.qp.sq.header<softhca_sq_header>().claim) =
            SOFTHCA_CLAIM(position) | SOFTHCA_CLAIM_BY(mostly(grant.lane)) |
            (dice.one_in(2) ? SOFTHCA_CLAIM_WON : 0);
        shared(peer.entry<softhca_recv_entry>(position).slot) =
            dice.one_in(2) ? SOFTHCA_SLOT(position, grant.ticket, SOFTHCA_PHASE_HELD)
                           : SOFTHCA_SLOT(position, grant.peer_qp_num, dice.below(4));
    }

    void use_lane(const Link& link) {
        const Site& site = *link.near.site;
        const bool has_many =
            link.near.qp.type == IBV_QPT_UD || link.near.qp.type == IBV_QPT_XRC_SEND;
        softhca_grant wanted{};
        wanted.lane = mostly(has_many ? dice.below(4) : 0U);
        wanted.srq_num = mostly(link.far.srq.number);
        wanted.ud.av.dlid = link.far.site->lid();
        wanted.ud.qp_num = link.far.qp.number;
        wanted.ud.qkey = qkey;
        if (dice.one_in(8))
            dice.mutate(&wanted.ud, sizeof(wanted.ud));
        const softhca_grant grant = site.grant(link.near.qp, wanted);
        if (grant.refusal != SOFTHCA_REFUSAL_NONE)
            return;
        ++tally_.lanes;
        // As if in the middle of a request, so that a revocation stops the set.
        if (dice.one_in(2))
            shared(site.set_header().header<softhca_set_header>().holder) = link.near.qp.number;
        else if (dice.one_in(4))
            scribble_on(site.set_header());
        if (!dice.one_in(4))
            site.control(SOFTHCA_IOCTL_RESUME_SET, mostly(site.set()));
        for (std::uint32_t kind = 0; kind <= SOFTHCA_WINDOW_RECV_KEY; ++kind) {
            Site& owner = *(kind == SOFTHCA_WINDOW_LOCAL_KEY ? link.near : link.far).site;
            softhca_attach window =
                site.wish(link.near.qp, mostly(kind), mostly(owner.regions.any().key));
            window.index = mostly(window.index);
            window.set = mostly(window.set);
            window.lane = mostly(grant.lane);
            const Fd file = site.attach(window);
            const softhca_ring_info whole{0, static_cast<__u32>(window.mmap_size), 0, 0, 0};
            ++tally_.windows;
            map_file_oddly(file.get(), whole);
            // For a read-only window this must fail; if not, the sealed pages will show it.
            const Ring ring = Context::map(file.get(), whole, true);
            if (window.kind == SOFTHCA_WINDOW_PEER_RQ && link.near.qp.sq &&
                whole.mmap_size == grant.rq.mmap_size)
                claim_receive(link, grant, ring);
            else if (window.kind > SOFTHCA_WINDOW_PEER_CQ)
                scribble_on(ring);
            writable_windows_.replace(ring);
        }
    }

    void call_queue_file(const Link& link) {
        auto command = dice.pick<unsigned long>(
            {SOFTHCA_IOCTL_DOORBELL, SOFTHCA_IOCTL_WAKE_SEND_CQ, SOFTHCA_IOCTL_WAKE_PEER_CQ,
             SOFTHCA_IOCTL_SETTLE, SOFTHCA_IOCTL_RELEASE, SOFTHCA_IOCTL_GRANT, SOFTHCA_IOCTL_ATTACH,
             SOFTHCA_IOCTL_PUBLISH, SOFTHCA_IOCTL_POST, SOFTHCA_IOCTL_EXPLAIN,
             SOFTHCA_IOCTL_NEW_SET, SOFTHCA_IOCTL_RESUME_SET, SOFTHCA_IOCTL_RELEASE_LANE});
        std::array<std::uint32_t, 64> argument{mostly(link.near.qp.number, 8)};
        const bool by_address = _IOC_SIZE(command) != 0;
        if (dice.one_in(2))
            dice.mutate(argument.data(), 32);
        if (dice.one_in(4))
            command = _IOC(_IOC_DIR(command), SOFTHCA_IOCTL_TYPE,
                           mostly(static_cast<std::uint8_t>(_IOC_NR(command)), 4),
                           dice.below(sizeof(argument)));
        const std::uint64_t pointer = dice.one_in(16) ? address_of(sealed_.data()) * dice.below(2)
                                                      : address_of(argument.data());
        const int result = ::ioctl((dice.one_in(8) ? any_site() : *link.near.site).queue_file(),
                                   command, by_address ? pointer : argument[0]);
        if (must(result, "ioctl") > 0)
            ::close(result);
    }

    /// Maps part of a file in some way, and bends the mapping if that worked.
    static void map_file_oddly(int file, const softhca_ring_info& info) {
        const std::size_t page = page_size();
        const std::size_t size = dice.one_in(4) ? page * dice.below(50) : info.mmap_size;
        const std::uint64_t offset = mostly<std::uint64_t>(info.mmap_offset / page, 4) * page;
        void* start = ::mmap(nullptr, size, dice.pick({PROT_READ, PROT_READ | PROT_WRITE}),
                             dice.pick({MAP_SHARED, MAP_SHARED | MAP_POPULATE, MAP_PRIVATE}), file,
                             static_cast<off_t>(offset));
        if (start == MAP_FAILED)
            return;

        auto* last = static_cast<std::uint8_t*>(start) + size - page;
        static_cast<void>(shared(*last).load());
        ::mprotect(last, page, dice.pick({PROT_NONE, PROT_READ | PROT_WRITE}));
        ::madvise(start, size,
                  dice.pick({MADV_DONTNEED, MADV_DOFORK, MADV_REMOVE, MADV_POPULATE_WRITE}));
        expect(::mremap(last, page, 2 * page, MREMAP_MAYMOVE) == MAP_FAILED, "a mapping grew");
        ::munmap(start, size);
    }

    void map_oddly(const Link& link) {
        const Site& site = dice.one_in(4) ? any_site() : *link.near.site;
        const softhca_ring_info page{site.terms().device_page_offset, site.terms().device_page_size,
                                     0, 0, 0};
        map_file_oddly(dice.one_in(8) ? site.uverbs_file() : site.queue_file(),
                       dice.pick({page, link.near.qp.sq.info, link.near.cq.ring.info}));
    }

    void change_keys(const Link& link) {
        Site& site = *link.near.site;
        const bool read_only = dice.one_in(12);
        const std::span memory = (read_only ? sealed_ : arena_).span().subspan(dice.below(5000));
        const auto access =
            mostly<std::uint32_t>(read_only ? +IBV_ACCESS_REMOTE_READ : all_access, 8);
        const std::uint32_t pd = dice.one_in(16) ? site.other_pd : site.pd;
        if (dice.one_in(4)) {
            const Region window = site.alloc_mw(pd, dice.pick({IBV_MW_TYPE_1, IBV_MW_TYPE_2}));
            discard(site, IB_USER_VERBS_CMD_DEALLOC_MW, site.windows.replace(window).handle);
        } else if (dice.one_in(3)) {
            site.rereg_mr(site.regions.any(), dice.below(8), pd, access);
        } else {
            const Region region = site.reg_mr(pd, memory, access, dice.below(2));
            discard(site, IB_USER_VERBS_CMD_DEREG_MR, site.regions.replace(region).handle);
            if (dice.one_in(2))
                site.flush_pd(pd);
        }
    }

    void change_queues(const Link& link) {
        const Side& side = link.near;
        ib_uverbs_modify_srq limit{side.srq.handle, IBV_SRQ_LIMIT, 0, mostly(4U, 4)};
        if (dice.one_in(4))
            scribble_on(side.site->resize_cq(side.cq, mostly(64U, 4)).ring);
        else if (dice.one_in(4))
            side.site->run({IB_USER_VERBS_CMD_MODIFY_SRQ, limit}, "modify_srq");
        else
            side.site->move(side.qp,
                            dice.pick({IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_RTS, IBV_QPS_ERR}),
                            mostly(0, 8), {.lid = link.far.site->lid()});
    }

    void open_and_close(const Link&) {
        Context context("softhca1", dice.any(), execute_oddly);
        const std::uint32_t pd = context.alloc_pd();
        context.create_ah(pd);
        context.create_qp(pd, context.create_cq(1).handle, {.type = IBV_QPT_UD});
    }

    Pages arena_{arena_size};
    Pages sealed_{arena_size};
    std::array<Site, 3> sites_{{{"softhca0", all_features},
                                {"softhca1", all_features},
                                {"softhca0", all_features ^ SOFTHCA_FEATURE_MAPPED_RINGS}}};
    Pool<Link, 6> links_;
    Pool<Ring, 8> writable_windows_;
    Tally tally_;
};

void run(const Arguments& arguments) {
    const std::uint64_t seed = std::stoull(arguments.at(0));
    const std::uint64_t steps = std::stoull(arguments.at(1));
    const rlimit memlock{32 * mib, 32 * mib};
    must(::setrlimit(RLIMIT_MEMLOCK, &memlock), "setrlimit");
    become(unruly_user);

    dice = Random(seed);
    Fuzzer fuzzer;
    const auto work = [&](std::uint64_t thread_seed) {
        dice = Random(thread_seed);
        spoiling = true;
        return status_of([&] {
            // However fast the machine, whatever runs beside this must have time to meet it.
            const Timer least(std::chrono::seconds(1));
            for (std::uint64_t i = 0; i < steps / 2 || !least.expired(); ++i)
                fuzzer.step();
            for (const Timer most = Timer::patient(); !fuzzer.got_far() && !most.expired();)
                fuzzer.step();
        });
    };
    int other_status = 0;
    std::thread other([&, other_seed = dice.any()] { other_status = work(other_seed); });
    const int status = work(dice.any());
    other.join();
    expect(status == 0 && other_status == 0, "a thread failed");
    fuzzer.judge();
}

} // namespace

int main(int argc, char** argv) {
    return dispatch(argc, argv, {{"run", run}});
}
