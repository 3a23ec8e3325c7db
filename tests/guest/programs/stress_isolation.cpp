// SPDX-License-Identifier: MIT
// What the module keeps from a process that bypasses the runtime, and what it charges it for.
// Each case first shows that the same request works where it is allowed.
#include <support/stress/raw.hpp>

#include <sys/resource.h>

namespace {

using namespace stress;
using namespace stress::raw;

constexpr std::uint8_t mark = 0x77;

void expect_status(const softhca_send_entry& entry, ibv_wc_status wanted, std::string_view what) {
    expect(entry.status == wanted, "{} completed with status {}, not {}", what, entry.status,
           static_cast<int>(wanted));
}

int window_refusal(const End& end, softhca_window_kind kind, std::uint32_t key) {
    return refusal_of([&] { end.map_window(end.qp, kind, key); });
}

int mapping_refusal(int file, const softhca_ring_info& info, bool writable) {
    return refusal_of([&] { Context::map(file, info, writable); });
}

int make_writable(const Ring& ring) {
    const std::span bytes = ring.bytes();
    return ::mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE) < 0 ? errno : 0;
}

/// Tries to write from the near end to `target`, through a window and through the engine.
void expect_unwritable(Pair& pair, const Region& target, std::string_view what) {
    pair.reconnect();
    pair.open_lane();
    expect_errno(window_refusal(pair.near, SOFTHCA_WINDOW_REMOTE_KEY, target.key), ENOKEY, what);
    expect_errno(window_refusal(pair.near, SOFTHCA_WINDOW_RECV_KEY, target.key), ENOKEY, what);
    const Request write = make_request(SOFTHCA_OP_WRITE, pair.near.region.whole(), target);
    expect_status(pair.near.perform(pair.near.qp, write), IBV_WC_REM_ACCESS_ERR, what);
    expect(is_all(pair.far.memory.span(), 0), "{} let data in", what);
}

void keys(const Arguments&) {
    Pair pair;
    End& near = pair.near;
    End& far = pair.far;
    near.memory.fill(mark);

    expect_unwritable(pair, far.reg_mr(far.alloc_pd(), far.memory.span()), "a key of another PD");
    Context stranger("softhca1");
    expect_unwritable(pair, stranger.reg_mr(stranger.alloc_pd(), far.memory.span()),
                      "a key of another context");
    const Region stale = far.reg_mr(far.pd, far.memory.span());
    far.destroy(IB_USER_VERBS_CMD_DEREG_MR, stale.handle);
    Region fresh = far.reg_mr(far.pd, far.memory.span());
    expect_unwritable(pair, stale, "a stale key");
    fresh.key ^= 1;
    expect_unwritable(pair, fresh, "a key with the wrong tag");

    pair.reconnect();
    pair.open_lane();
    const Region foreign = near.reg_mr(near.alloc_pd(), near.memory.span());
    expect_errno(window_refusal(near, SOFTHCA_WINDOW_LOCAL_KEY, foreign.key), ENOKEY,
                 "a local key of another PD");
    expect_errno(window_refusal(near, SOFTHCA_WINDOW_REMOTE_KEY, far.region.key), 0, "a good key");
    expect_status(
        near.perform(near.qp, make_request(SOFTHCA_OP_WRITE, near.region.whole(), far.region)),
        IBV_WC_SUCCESS, "a good write");
    expect(is_all(far.memory.span(), mark), "a good write did not land");
    expect_status(
        near.perform(near.qp, make_request(SOFTHCA_OP_WRITE, foreign.whole(), far.region)),
        IBV_WC_LOC_PROT_ERR, "a local key of another PD");
}

void contexts(const Arguments&) {
    Pair pair;
    End& owner = pair.near;
    pair.open_lane();
    Context stranger("softhca0");

    for (const unsigned long command :
         {SOFTHCA_IOCTL_DOORBELL, SOFTHCA_IOCTL_WAKE_SEND_CQ, SOFTHCA_IOCTL_WAKE_PEER_CQ,
          SOFTHCA_IOCTL_SETTLE, SOFTHCA_IOCTL_RELEASE}) {
        for (const std::uint32_t number : {0U, 1U, owner.qp.number})
            expect_errno(stranger.control(command, number), ENOENT, "an ioctl on another's QP");
    }
    Request entry;
    softhca_post post{owner.qp.number, sizeof(entry), address_of(&entry)};
    softhca_publish publish{owner.qp.number, 0};
    expect_errno(stranger.control(SOFTHCA_IOCTL_POST, address_of(&post)), ENOENT, "a post");
    expect_errno(stranger.control(SOFTHCA_IOCTL_PUBLISH, address_of(&publish)), ENOENT, "a token");
    expect_errno(refusal_of([&] { stranger.grant(owner.qp); }), ENOENT, "a lane for another's QP");
    expect_errno(refusal_of([&] { stranger.map_window(owner.qp, SOFTHCA_WINDOW_PEER_RQ); }), ENOENT,
                 "a window on another's lane");

    expect(refusal_of([&] { stranger.move(owner.qp, IBV_QPS_ERR); }) != 0 &&
               refusal_of([&] { stranger.flush_pd(owner.pd); }) != 0 &&
               refusal_of([&] { stranger.reg_mr(owner.pd, owner.memory.span()); }) != 0,
           "a handle of another context was accepted");
    for (const Ring* ring : {&owner.cq.ring, &owner.qp.sq, &owner.qp.rq}) {
        expect_errno(mapping_refusal(owner.queue_file(), ring->info, true), 0, "an own ring");
        expect_errno(mapping_refusal(stranger.queue_file(), ring->info, false), EINVAL,
                     "mapping another's ring");
    }

    // The lane is still there. Its windows are for the process that attached them.
    softhca_attach window = owner.wish(owner.qp, SOFTHCA_WINDOW_PEER_RQ);
    const Fd file = owner.attach(window);
    const softhca_ring_info whole{0, static_cast<__u32>(window.mmap_size), 0, 0, 0};
    const Ring mapped = Context::map(file.get(), whole, true);
    Child([&] {
        for (const Ring* ring : {&mapped, &std::as_const(owner.qp.sq)})
            expect_errno(make_writable(*ring), ENOMEM, "a mapping of the parent");
        expect_errno(mapping_refusal(file.get(), whole, false), EPERM, "an inherited window");
        expect(owner.grant(owner.qp).refusal == SOFTHCA_REFUSAL_FOREIGN, "a child got a lane");
        expect_errno(owner.control(SOFTHCA_IOCTL_RESUME_SET, owner.set()), ENOENT,
                     "resuming the parent's set");
    }).join();
}

/// Another user, who knows the QP number, the PSN and the key, speaks in a connection.
void intruder(const Arguments&) {
    Pair pair;
    const Request write = make_request(SOFTHCA_OP_WRITE, pair.near.region.whole(), pair.far.region);
    Child([&] {
        become(unruly_user);
        End end("softhca0");
        end.memory.fill(0xee);
        end.connect(end.qp, {pair.far.lid(), pair.far.qp.number});
        const Request forged = make_request(SOFTHCA_OP_WRITE, end.region.whole(), pair.far.region);
        expect_status(end.perform(end.qp, forged), IBV_WC_RETRY_EXC_ERR, "the intruder's write");
    }).join();
    expect(is_all(pair.far.memory.span(), 0), "the intruder's data landed");

    pair.near.memory.fill(mark);
    expect_status(pair.near.perform(pair.near.qp, write), IBV_WC_SUCCESS, "the owner's write");
    expect(is_all(pair.far.memory.span(), mark), "the owner's data did not land");
}

/// Whether this process itself runs the receiving QP, which `user` has made, when it sends to it.
bool runs_receiver(uid_t user, const std::string& tracer) {
    End sender("softhca0");
    must(::seteuid(user), "seteuid");
    End receiver("softhca1");
    must(::seteuid(0), "seteuid");
    sender.connect(sender.qp, {receiver.lid(), receiver.qp.number});
    receiver.connect(receiver.qp, {sender.lid(), sender.qp.number});

    const std::string event = tracer + "/events/softhca/softhca_packet_in/";
    write_file(event + "filter",
               fmt::format(R"(common_pid == {} && hca == "softhca1")", ::getpid()));
    write_file(event + "enable", "1");
    const char* statistic = "entries-in-buffer/entries-written:";
    const std::int64_t before = read_field(tracer + "/trace", statistic);
    const Request write = make_request(SOFTHCA_OP_WRITE, sender.region.whole(), receiver.region);
    expect_status(sender.perform(sender.qp, write), IBV_WC_SUCCESS, "a write");
    return read_field(tracer + "/trace", statistic) > before;
}

/// Otherwise a process that seldom gets the CPU would hold up the QPs that it sends to.
void scheduling(const Arguments& arguments) {
    expect(runs_receiver(0, arguments.at(0)), "a doorbell left its own user's QP to a worker");
    expect(!runs_receiver(innocent_user, arguments.at(0)), "a doorbell ran another user's QP");
}

void explanations(const Arguments&) {
    Pair pair;
    End& end = pair.near;
    softhca_sge beyond = end.region.whole();
    ++beyond.length;
    softhca_explain record{end.perform(end.qp, make_request(SOFTHCA_OP_SEND, beyond)).vendor_err, 0,
                           0};
    Child([&] {
        become(unruly_user);
        expect_errno(Context("softhca0").control(SOFTHCA_IOCTL_EXPLAIN, address_of(&record)),
                     ENOENT, "explaining another user's error");
    }).join();
    check(end.control(SOFTHCA_IOCTL_EXPLAIN, address_of(&record)), "explain");
    expect(record.key == end.region.key && record.amount == 1, "the explanation is wrong");
}

void read_only(const Arguments&) {
    Pair pair;
    End& near = pair.near;
    End& far = pair.far;
    const Pages sealed(8 * kib);
    sealed.fill(mark);
    sealed.make_read_only();
    const Region region = far.reg_mr(far.pd, sealed.span(), IBV_ACCESS_REMOTE_READ);

    expect_errno(refusal_of([&] { far.reg_mr(far.pd, sealed.span()); }), EFAULT, "reg_mr");
    expect_errno(
        refusal_of([&] { far.rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, far.pd, all_access); }),
        EFAULT, "rereg_mr");

    pair.open_lane();
    const Ring window = near.map_window(near.qp, SOFTHCA_WINDOW_REMOTE_KEY, region.key);
    expect(is_all(window.bytes(), mark), "the window does not show the region");
    expect_errno(make_writable(window), EACCES, "mprotect of a read-only window");
    const Fd memory(must(::open("/proc/self/mem", O_RDWR), "open"));
    expect(::pwrite(memory.get(), "x", 1, static_cast<off_t>(address_of(window.bytes().data()))) <
               0,
           "a read-only window was written through /proc");
    expect_errno(refusal_of([&] { near.reg_mr(near.pd, window.bytes(), 0); }), EFAULT,
                 "pinning a window");
    softhca_attach request = near.wish(near.qp, SOFTHCA_WINDOW_REMOTE_KEY, region.key);
    expect_errno(mapping_refusal(near.attach(request).get(), window.info, true), EPERM,
                 "a writable mapping of a read-only window");
    expect_errno(window_refusal(near, SOFTHCA_WINDOW_RECV_KEY, region.key), ENOKEY, "a receive");

    const softhca_ring_info page{near.terms().device_page_offset, near.terms().device_page_size, 0,
                                 0, 0};
    expect_errno(mapping_refusal(near.queue_file(), page, true), EPERM, "the device page");
    expect_errno(make_writable(Context::map(near.queue_file(), page, false)), EACCES,
                 "mprotect of the device page");

    const softhca_sge word{near.region.address, 8, near.region.key};
    for (const softhca_opcode opcode : {SOFTHCA_OP_WRITE, SOFTHCA_OP_FETCH_ADD}) {
        expect_status(near.perform(near.qp, make_request(opcode, word, region)),
                      IBV_WC_REM_ACCESS_ERR, "a change to a read-only region");
        pair.reconnect();
    }
    expect_status(far.perform(far.qp, make_request(SOFTHCA_OP_READ, region.whole(), near.region)),
                  IBV_WC_LOC_PROT_ERR, "a READ into a read-only region");
    expect(is_all(sealed.span(), mark), "read-only memory was written");
}

/// Gives each command more room for its response than it needs, and checks that the rest is zero.
int execute_with_room(Driver& driver, const Command& command) {
    const std::size_t size = command.driver_response.size;
    if (size == 0)
        return driver.execute(command);
    std::array<std::uint8_t, 256> room{};
    room.fill(mark);
    Command roomy = command;
    roomy.driver_response = room;
    const int error = driver.execute(roomy);
    expect(is_all(std::span(room).subspan(size), 0), "command {} left a tail", command.number);
    std::memcpy(command.driver_response.data, room.data(), size);
    return error;
}

void fresh_memory(const Arguments&) {
    Context context("softhca0", all_features, execute_with_room);
    expect(context.terms().reserved == 0, "a reserved field is not zero");
    const std::uint32_t pd = context.alloc_pd();
    // Each round gets the pages that the one before it filled.
    for (int round = 0; round < 8; ++round) {
        const Queue cq = context.create_cq(16);
        const Queue srq = context.create_srq(pd, 100);
        const Qp qp = context.create_qp(pd, cq.handle, {.depth = 100});
        for (const Ring* ring : {&cq.ring, &srq.ring, &qp.sq, &qp.rq}) {
            const std::size_t prepared = ring == &cq.ring ? 16 * sizeof(__u64) : 0;
            expect(is_all(ring->bytes().subspan(ring->info.first_entry + prepared), 0),
                   "a new ring is not zeroed");
            std::memset(ring->bytes().data(), mark, ring->info.mmap_size);
        }
        context.destroy(IB_USER_VERBS_CMD_DESTROY_QP, qp.handle);
        context.destroy(IB_USER_VERBS_CMD_DESTROY_SRQ, srq.handle);
        context.destroy(IB_USER_VERBS_CMD_DESTROY_CQ, cq.handle);
    }

    Pair pair;
    pair.far.memory.fill(mark);
    pair.open_lane();
    const Ring window =
        pair.near.map_window(pair.near.qp, SOFTHCA_WINDOW_REMOTE_KEY, pair.far.region.key);
    expect(is_all(window.bytes(), mark), "the window does not show the region");
    pair.far.destroy(IB_USER_VERBS_CMD_DEREG_MR, pair.far.region.handle);
    expect(is_all(window.bytes(), 0), "a revoked window shows something");
    std::memset(window.bytes().data(), 1, window.info.mmap_size);
    expect(is_all(pair.far.memory.span(), mark), "a revoked window still reaches its region");

    // The last lane to a PD takes its mappings along, whatever the sender says that it holds.
    check(pair.near.control(SOFTHCA_IOCTL_RESUME_SET, pair.near.set()), "resume_set");
    const Region again = pair.far.reg_mr(pair.far.pd, pair.far.memory.span());
    const Ring kept = pair.near.map_window(pair.near.qp, SOFTHCA_WINDOW_REMOTE_KEY, again.key);
    expect(is_all(kept.bytes(), mark), "a resumed set does not show the region");
    pair.far.move(pair.far.qp, IBV_QPS_ERR);
    std::memset(kept.bytes().data(), 1, kept.info.mmap_size);
    expect(is_all(pair.far.memory.span(), mark), "a mapping outlived the last lane to its PD");
}

std::size_t pinned_bytes() {
    return static_cast<std::size_t>(read_field("/proc/self/status", "VmPin:")) * kib;
}

void expect_pinned(std::size_t wanted, std::string_view when) {
    expect(pinned_bytes() == wanted, "{} bytes are pinned {}, not {}", pinned_bytes(), when,
           wanted);
}

void memlock(const Arguments&) {
    const rlimit limit{mib, mib};
    must(::setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
    become(unruly_user);
    const Pages memory(2 * mib);
    Context context("softhca0");
    const std::uint32_t pd = context.alloc_pd();
    expect_pinned(0, "at first");

    Queue cq = context.create_cq(32768);
    const std::size_t ring = cq.ring.info.mmap_size;
    const Region region = context.reg_mr(pd, memory.span().first(mib / 2), 0, SOFTHCA_MR_RELAXED);
    expect_pinned(ring + mib / 2, "with a ring and a region");

    const std::pair<const char*, std::function<void()>> excesses[] = {
        {"a region", [&] { context.reg_mr(pd, memory.span().first(mib / 2)); }},
        {"a CQ", [&] { context.create_cq(65536); }},
        {"a larger CQ", [&] { context.resize_cq(cq, 65536); }},
        {"an SRQ", [&] { context.create_srq(pd, 4096); }},
        {"a QP", [&] { context.create_qp(pd, cq.handle, {.depth = 4096}); }},
    };
    for (const auto& [what, create] : excesses) {
        expect_errno(refusal_of(create), ENOMEM, what);
        expect_pinned(ring + mib / 2, "after a refusal");
    }

    context.destroy(IB_USER_VERBS_CMD_DEREG_MR, region.handle);
    context.destroy(IB_USER_VERBS_CMD_DESTROY_CQ, cq.handle);
    expect_pinned(ring + mib / 2, "while the ring is mapped and the PD not flushed");
    context.flush_pd(pd);
    cq = {};
    expect_pinned(0, "at the end");
}

/// The argument is an empty memory cgroup.
void cgroup(const Arguments& arguments) {
    const std::string& group = arguments.at(0);
    const auto charged = [&] { return std::stoull(read_line(group + "/memory.current")); };
    write_file(group + "/cgroup.procs", "0");
    Context context("softhca0");
    const std::uint64_t before = charged();
    const std::uint64_t ring = context.create_cq(SOFTHCA_MAX_CQE).ring.info.mmap_size;
    // The charge is made in batches.
    expect(charged() + mib > before + ring, "a ring of {} bytes cost its cgroup {}", ring,
           charged() - before);
}

} // namespace

int main(int argc, char** argv) {
    return dispatch(argc, argv,
                    {{"keys", keys},
                     {"contexts", contexts},
                     {"intruder", intruder},
                     {"scheduling", scheduling},
                     {"explanations", explanations},
                     {"read-only", read_only},
                     {"fresh-memory", fresh_memory},
                     {"memlock", memlock},
                     {"cgroup", cgroup}});
}
