// SPDX-License-Identifier: MIT
// Usage: fragile BUG FILE
//
// Sends the numbers from 1 to 16 from softhca0 to softhca1, by RDMA writes or in datagrams, and
// writes those that arrive to FILE as a line. Every BUG but "none" is a mistake in handling some
// failure, so the program works as long as nothing goes wrong.
#include <fcntl.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>

namespace {

using namespace std::literals;

enum class Bug {
    none,
    unchecked_region,
    unchecked_qp,
    ignored_status,
    ignored_poll_error,
    early_release,
    trusted_datagrams,
};

constexpr std::uint32_t count = 16;
constexpr std::uint32_t qkey = 1;
using Numbers = std::array<std::uint32_t, count>;

struct Datagram {
    ibv_grh header;
    std::uint32_t number;
};

void expect(bool condition, const char* complaint) {
    if (!condition)
        throw std::runtime_error(complaint);
}

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

template <class Object>
Owned<Object> own(Object* object, int (*destroy)(Object*), bool checked = true) {
    expect(object != nullptr || !checked, "cannot create an object");
    return {object, destroy};
}

ibv_context* open_hca(std::string_view name) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_context* context = nullptr;
    for (ibv_device** device = devices; device != nullptr && *device != nullptr; ++device)
        if (ibv_get_device_name(*device) == name)
            context = ibv_open_device(*device);
    ibv_free_device_list(devices);
    return context;
}

struct End {
    End(const char* name, ibv_qp_type type, Bug planted)
        : bug(planted), context(own(open_hca(name), ibv_close_device)),
          pd(own(ibv_alloc_pd(context.get()), ibv_dealloc_pd)),
          cq(own(ibv_create_cq(context.get(), 4 * count, nullptr, nullptr, 0), ibv_destroy_cq)),
          region(own(ibv_reg_mr(pd.get(), &memory, sizeof(memory),
                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
                     ibv_dereg_mr, bug != Bug::unchecked_region)),
          qp(own(create_qp(type), ibv_destroy_qp, bug != Bug::unchecked_qp)), number(qp->qp_num),
          lkey(region->lkey), rkey(region->rkey) {
        ibv_port_attr port{};
        expect(ibv_query_port(context.get(), 1, &port) == 0, "cannot query the port");
        address = {};
        address.dlid = port.lid;
        address.port_num = 1;
        fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
    }

    ibv_qp* create_qp(ibv_qp_type type) const {
        ibv_qp_init_attr wanted{};
        wanted.send_cq = wanted.recv_cq = cq.get();
        wanted.cap = {count, 2 * count, 1, 1, 0};
        wanted.qp_type = type;
        wanted.sq_sig_all = 1;
        return ibv_create_qp(pd.get(), &wanted);
    }

    void connect(const End& peer) const {
        ibv_qp_attr path{};
        path.port_num = 1;
        path.qkey = qkey;
        path.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        path.path_mtu = IBV_MTU_1024;
        path.dest_qp_num = peer.number;
        path.ah_attr = peer.address;
        path.timeout = 14;
        path.retry_cnt = 7;
        const auto enter = [&](ibv_qp_state state, int reliable, int datagram) {
            path.qp_state = state;
            const int mask = IBV_QP_STATE | (qp->qp_type == IBV_QPT_RC ? reliable : datagram);
            expect(ibv_modify_qp(qp.get(), &path, mask) == 0, "cannot connect");
        };
        constexpr int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        enter(IBV_QPS_INIT, place | IBV_QP_ACCESS_FLAGS, place | IBV_QP_QKEY);
        enter(IBV_QPS_RTR,
              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
              0);
        enter(IBV_QPS_RTS,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                  IBV_QP_MAX_QP_RD_ATOMIC,
              IBV_QP_SQ_PSN);
    }

    /// Sends one number, and waits for its completion.
    void send(ibv_send_wr request, std::uint32_t index) {
        memory.numbers.at(index) = index + 1;
        ibv_sge data{reinterpret_cast<std::uintptr_t>(&memory.numbers.at(index)),
                     sizeof(std::uint32_t), lkey};
        request.sg_list = &data;
        request.num_sge = 1;
        ibv_send_wr* refused = nullptr;
        expect(ibv_post_send(qp.get(), &request, &refused) == 0, "cannot post");
        next_completion();
    }

    ibv_wc next_completion() {
        const auto deadline = std::chrono::steady_clock::now() + 2s;
        for (;; std::this_thread::sleep_for(200us)) {
            ibv_wc done{};
            const int found = ibv_poll_cq(cq.get(), 1, &done);
            if (found > 0) {
                expect(done.status == IBV_WC_SUCCESS || bug == Bug::ignored_status,
                       ibv_wc_status_str(done.status));
                return done;
            }
            if (bug == Bug::ignored_poll_error)
                continue;
            expect(found == 0, "the CQ has failed");
            expect(std::chrono::steady_clock::now() < deadline, "nothing came");
            heed_port();
        }
    }

    void heed_port() {
        ibv_async_event event{};
        if (ibv_get_async_event(context.get(), &event) != 0)
            return;
        ibv_ack_async_event(&event);
        // The request still uses the region, until the QP is destroyed.
        if (event.event_type == IBV_EVENT_PORT_ERR && bug == Bug::early_release)
            region.reset();
        expect(event.event_type != IBV_EVENT_PORT_ERR, "the link is down");
    }

    Bug bug;
    struct {
        Numbers numbers;
        std::array<Datagram, 2 * count> inbox;
    } memory{};
    Owned<ibv_context> context;
    Owned<ibv_pd> pd;
    Owned<ibv_cq> cq;
    Owned<ibv_mr> region;
    Owned<ibv_qp> qp;
    std::uint32_t number;
    std::uint32_t lkey;
    std::uint32_t rkey;
    ibv_ah_attr address;
};

struct Pair {
    Pair(ibv_qp_type type, Bug bug) : sender("softhca0", type, bug), target("softhca1", type, bug) {
        sender.connect(target);
        target.connect(sender);
    }

    End sender;
    End target;
};

Numbers by_writes(Bug bug) {
    Pair pair(IBV_QPT_RC, bug);
    Numbers& arrived = pair.target.memory.numbers;
    for (std::uint32_t index = 0; index < count; ++index) {
        ibv_send_wr request{};
        request.opcode = IBV_WR_RDMA_WRITE;
        request.wr.rdma = {reinterpret_cast<std::uintptr_t>(&arrived.at(index)), pair.target.rkey};
        pair.sender.send(request, index);
    }
    return arrived;
}

Numbers by_datagrams(Bug bug) {
    Pair pair(IBV_QPT_UD, bug);
    auto& inbox = pair.target.memory.inbox;
    for (std::size_t slot = 0; slot < inbox.size(); ++slot) {
        ibv_sge room{reinterpret_cast<std::uintptr_t>(&inbox.at(slot)), sizeof(Datagram),
                     pair.target.lkey};
        ibv_recv_wr request{slot, nullptr, &room, 1};
        ibv_recv_wr* refused = nullptr;
        expect(ibv_post_recv(pair.target.qp.get(), &request, &refused) == 0, "cannot post");
    }
    const auto path =
        own(ibv_create_ah(pair.sender.pd.get(), &pair.target.address), ibv_destroy_ah);
    for (std::uint32_t index = 0; index < count; ++index) {
        ibv_send_wr request{};
        request.opcode = IBV_WR_SEND;
        request.wr.ud = {path.get(), pair.target.number, qkey};
        pair.sender.send(request, index);
    }

    Numbers arrived{};
    for (std::size_t heard = 0; std::ranges::count(arrived, 0) != 0; ++heard) {
        const std::uint32_t number = inbox.at(pair.target.next_completion().wr_id).number;
        arrived.at(bug == Bug::trusted_datagrams ? heard : number - 1) = number;
    }
    return arrived;
}

void write_line(std::ostream& file, const Numbers& numbers) {
    for (const std::uint32_t& number : numbers)
        file << number << (&number == &numbers.back() ? '\n' : ' ');
}

} // namespace

int main(int argc, char** argv) try {
    const std::map<std::string_view, Bug> bugs{
        {"none", Bug::none},
        {"unchecked-region", Bug::unchecked_region},
        {"unchecked-qp", Bug::unchecked_qp},
        {"ignored-status", Bug::ignored_status},
        {"ignored-poll-error", Bug::ignored_poll_error},
        {"early-release", Bug::early_release},
        {"trusted-datagrams", Bug::trusted_datagrams},
    };
    expect(argc == 3 && bugs.contains(argv[1]), "usage: fragile BUG FILE");
    const Bug bug = bugs.at(argv[1]);
    std::ofstream file(argv[2]);
    if (bug != Bug::trusted_datagrams)
        write_line(file, by_writes(bug));
    if (bug == Bug::trusted_datagrams || bug == Bug::none)
        write_line(file, by_datagrams(bug));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "fragile: %s\n", error.what());
    return 1;
}
