// SPDX-License-Identifier: MIT
// Counts the instructions of the same calls of libibverbs, made by the runtime and by hand.
//
//   over_libibverbs HCA write|send
//
// prints the two counts for posting 8 bytes and polling the completion; a send posts its receive
// too. They include the provider's instructions, but not the kernel's. No poll is in vain, and the
// code by hand sets only the fields that the request uses. It counts by single steps, since
// valgrind is too slow in an emulated guest.
#define SOFTHCA_LIBIBVERBS
#include <softhca/softhca.hpp>

#include <csignal>
#include <sys/ptrace.h>
#include <sys/wait.h>

namespace {

using namespace softhca;

void require(bool condition) {
    if (!condition) [[unlikely]] {
        std::fputs("over_libibverbs: a request was refused, failed or was late\n", stderr);
        std::exit(1);
    }
}

template <class T, class Owner>
T* verbs_object(const Device& device, const Owner& owner) {
    return static_cast<T*>(detail::Internals::state(device)->adapter->object(owner.handle()));
}

/// A QP that is connected to itself, under both sets of names.
struct Rig {
    explicit Rig(const char* name) : device(Device::open(name, {.mode = Mode::libibverbs})) {
        qp.connect(qp.endpoint());
    }

    /// Sleeps for far longer than a request takes. To arm the CQ would lengthen the post.
    static void await_completion() { ::poll(nullptr, 0, 50); }

    void complete() {
        while (cq.poll().empty()) {
        }
    }

    Device device;
    ProtectionDomain pd{device};
    CompletionQueue cq{device};
    QueuePair qp{pd, {.send_cq = &cq}};
    std::array<std::uint64_t, 2> words{};
    MemoryRegion memory = pd.register_memory(std::span{words}, Access::all);
    Sge source = memory.slice(0, 8);
    Sge sink = memory.slice(8, 8);
    RemoteAddress target = memory.remote(8);
    ibv_qp* verbs_qp = verbs_object<ibv_qp>(device, qp);
    ibv_cq* verbs_cq = verbs_object<ibv_cq>(device, cq);
};

namespace runtime {

[[gnu::noinline]] void do_write(Rig& rig) {
    require(bool(rig.qp.write(rig.source, rig.target, {.id = 1})));
}

[[gnu::noinline]] void do_send(Rig& rig) {
    require(bool(rig.qp.receive(rig.sink, 1)));
    require(bool(rig.qp.send(rig.source)));
}

[[gnu::noinline]] void do_poll(Rig& rig) {
    const auto check = [](const Completion& done) { require(done.ok() && done.id == 1); };
    require(rig.cq.poll(1, check).count == 1);
}

} // namespace runtime

namespace hand {

[[gnu::always_inline]] inline void post(Rig& rig, ibv_send_wr& wr, std::uint64_t id,
                                        ibv_wr_opcode opcode, unsigned flags) {
    ibv_sge sge{rig.source.address, rig.source.length, rig.source.lkey};
    ibv_send_wr* refused;
    wr.wr_id = id;
    wr.next = nullptr;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = opcode;
    wr.send_flags = flags;
    require(ibv_post_send(rig.verbs_qp, &wr, &refused) == 0);
}

[[gnu::noinline]] void do_write(Rig& rig) {
    ibv_send_wr wr;
    wr.wr.rdma.remote_addr = rig.target.address;
    wr.wr.rdma.rkey = rig.target.rkey;
    post(rig, wr, 1, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED);
}

[[gnu::noinline]] void do_send(Rig& rig) {
    ibv_sge sge{rig.sink.address, rig.sink.length, rig.sink.lkey};
    ibv_recv_wr receive{1, nullptr, &sge, 1};
    ibv_recv_wr* refused;
    require(ibv_post_recv(rig.verbs_qp, &receive, &refused) == 0);
    ibv_send_wr wr;
    post(rig, wr, 0, IBV_WR_SEND, 0);
}

[[gnu::noinline]] void do_poll(Rig& rig) {
    ibv_wc done;
    require(ibv_poll_cq(rig.verbs_cq, 1, &done) == 1 && done.status == IBV_WC_SUCCESS &&
            done.wr_id == 1);
}

} // namespace hand

constexpr std::size_t samples = 5;

[[gnu::noinline]] void do_nothing(Rig&) {
    asm volatile("");
}

/// The tracer counts from the first signal to the second.
[[gnu::noinline]] void counted(void (*work)(Rig&), Rig& rig) {
    ::raise(SIGUSR1);
    work(rig);
    ::raise(SIGUSR2);
}

/// Each sample is five counts: nothing, and then the post and the poll of each subject.
void run_traced(const char* device, bool sends) {
    Rig rig(device);
    // A provider may do its set-up at the first uses of a QP or a key.
    for (int round = 0; round < 100; ++round) {
        runtime::do_send(rig);
        rig.complete();
        runtime::do_write(rig);
        rig.complete();
    }
    require(::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0);
    for (std::size_t sample = 0; sample < samples; ++sample) {
        counted(do_nothing, rig);
        counted(sends ? runtime::do_send : runtime::do_write, rig);
        Rig::await_completion();
        counted(runtime::do_poll, rig);
        counted(sends ? hand::do_send : hand::do_write, rig);
        Rig::await_completion();
        counted(hand::do_poll, rig);
    }
}

/// The steps between each pair of signals, until the child ends.
std::vector<long> trace(pid_t child) {
    std::vector<long> counts;
    int status = 0;
    while (::waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        if (WSTOPSIG(status) == SIGUSR1)
            counts.push_back(0);
        else if (WSTOPSIG(status) == SIGTRAP)
            ++counts.back();
        else
            require(WSTOPSIG(status) == SIGUSR2);
        const bool counting = WSTOPSIG(status) != SIGUSR2;
        ::ptrace(counting ? PTRACE_SINGLESTEP : PTRACE_CONT, child, nullptr, nullptr);
    }
    if (status != 0)
        std::exit(1);
    return counts;
}

} // namespace

int main(int argc, char** argv) try {
    const std::string_view what = argc == 3 ? argv[2] : "";
    if (what != "write" && what != "send")
        throw std::invalid_argument("usage: over_libibverbs HCA write|send");
    const pid_t child = ::fork();
    require(child >= 0);
    if (child == 0) {
        run_traced(argv[1], what == "send");
        return 0;
    }

    const std::vector<long> counts = trace(child);
    const auto median = [&](std::size_t post) {
        std::array<long, samples> sums{};
        for (std::size_t sample = 0; sample < samples; ++sample) {
            const long* const five = &counts.at(5 * sample);
            sums[sample] = five[post] + five[post + 1] - 2 * five[0];
        }
        std::ranges::sort(sums);
        return sums[samples / 2];
    };
    fmt::print("{} {}\n", median(1), median(3));
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
