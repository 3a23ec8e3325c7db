// SPDX-License-Identifier: MIT
// The module's ABI with none of the runtime's checks, so that anything can be asked of it.
// Objects are plain values, and last until they are destroyed by hand or their context closes.
#pragma once

#include <support/stress/harness.hpp>

#include <softhca/causes.h>
#include <softhca/detail/discovery.hpp>
#include <softhca/detail/driver.hpp>

#include <infiniband/verbs.h>

namespace stress::raw {

using softhca::detail::Command;
using softhca::detail::Driver;
using softhca::detail::Mapping;

inline constexpr std::uint64_t all_features = ~std::uint64_t{0};
inline constexpr std::uint32_t remote_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t all_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | remote_access;
inline constexpr std::uint32_t none = ~0U;
inline constexpr std::uint32_t qkey = 0x1234;

inline void check(int error, const char* what) {
    if (error != 0)
        throw std::system_error(error, std::generic_category(), what);
}

/// The errno with which `action` is refused, or 0.
inline int refusal_of(const std::function<void()>& action) {
    try {
        action();
        return 0;
    } catch (const std::system_error& error) {
        return error.code().value();
    }
}

template <class T>
std::atomic_ref<T> shared(T& field) {
    return std::atomic_ref<T>(field);
}

/// A ring or a window, if it is mapped.
struct Ring {
    softhca_ring_info info{};
    std::shared_ptr<Mapping> mapping{};

    explicit operator bool() const { return mapping != nullptr; }

    template <class T>
    T& header() const {
        return *reinterpret_cast<T*>(mapping->get());
    }

    template <class T>
    T& entry(std::uint64_t position) const {
        return *reinterpret_cast<T*>(mapping->get() + info.first_entry +
                                     position % info.entries * info.stride);
    }

    std::span<std::uint8_t> bytes() const { return {&header<std::uint8_t>(), info.mmap_size}; }
};

struct Region {
    std::uint32_t handle = none;
    std::uint32_t key = 0;
    std::uint64_t address = 0;
    std::uint32_t length = 0;

    softhca_sge whole() const { return {address, length, key}; }
};

/// A CQ or an SRQ.
struct Queue {
    std::uint32_t handle = none;
    std::uint32_t number = 0;
    Ring ring{};
};

struct Qp {
    std::uint32_t handle = none;
    std::uint32_t number = 0;
    ibv_qp_type type = IBV_QPT_RC;
    Ring sq{};
    Ring rq{};
};

struct QpShape {
    ibv_qp_type type = IBV_QPT_RC;
    std::uint32_t depth = 16;
    std::uint32_t sges = 1;
    std::uint32_t inline_bytes = 0;
    std::uint32_t srq = none;
};

struct Path {
    std::uint16_t lid = 0;
    std::uint32_t qp_number = 0;
    std::uint32_t psn = 0;
    std::uint8_t mtu = IBV_MTU_4096;
    std::uint8_t timeout = 10;
    std::uint8_t rnr_retry = 7;
};

/// A send entry, with room for the longest that can follow it.
struct Request {
    softhca_send_entry entry{};
    std::array<softhca_sge, SOFTHCA_MAX_INLINE / sizeof(softhca_sge)> sges{};
};

inline Request make_request(softhca_opcode opcode, const softhca_sge& local,
                            const Region& remote = {}) {
    Request request;
    request.entry.opcode = static_cast<__u8>(opcode);
    request.entry.flags = SOFTHCA_SEND_SIGNALED;
    request.entry.num_sge = 1;
    request.entry.rc.remote.addr = remote.address;
    request.entry.rc.remote.rkey = remote.key;
    request.sges[0] = local;
    return request;
}

class Context {
public:
    /// Stands between each command and the driver.
    using Executor = std::function<int(Driver&, const Command&)>;

    explicit Context(const std::string& hca, std::uint64_t features = all_features,
                     Executor executor = &Driver::execute)
        : Context(softhca::detail::open_uverbs(hca), features, std::move(executor)) {}

    Context(Fd file, std::uint64_t features, Executor executor = &Driver::execute)
        : file_(std::move(file)), driver_(file_.get(), Fd()), executor_(std::move(executor)) {
        ib_uverbs_get_context request{};
        ib_uverbs_get_context_resp response{};
        softhca_context_req offer{SOFTHCA_ABI_MAJOR, SOFTHCA_ABI_MINOR, 0, features};
        run({IB_USER_VERBS_CMD_GET_CONTEXT, request, response, offer, terms_}, "get_context");
        events_ = Fd(static_cast<int>(response.async_fd));

        std::int32_t fd = -1;
        std::array attributes{
            softhca::detail::output_attribute(SOFTHCA_ATTR_OPEN_QUEUE_FILE_FD, fd)};
        call(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_OPEN_QUEUE_FILE, attributes);
        queue_file_ = Fd(fd);

        ib_uverbs_query_port query{};
        ib_uverbs_query_port_resp port{};
        query.port_num = 1;
        run({IB_USER_VERBS_CMD_QUERY_PORT, query, port}, "query_port");
        lid_ = port.lid;
    }

    const softhca_context_resp& terms() const { return terms_; }
    std::uint16_t lid() const { return lid_; }
    int uverbs_file() const { return file_.get(); }
    int queue_file() const { return queue_file_.get(); }

    void run(const Command& command, const char* what) { check(executor_(driver_, command), what); }

    void call(unsigned object, unsigned method, std::span<ib_uverbs_attr> attributes) const {
        check(driver_.method(object, method, attributes), "a method");
    }

    /// An ioctl of the queue file. Returns an errno.
    int control(unsigned long request, std::uint64_t argument) const {
        return ::ioctl(queue_file(), request, argument) < 0 ? errno : 0;
    }

    void destroy(ib_uverbs_write_cmds destroyer, std::uint32_t handle) {
        ib_uverbs_destroy_cq request{0, handle, 0};
        ib_uverbs_destroy_cq_resp events{};
        if (destroyer == IB_USER_VERBS_CMD_DESTROY_CQ ||
            destroyer == IB_USER_VERBS_CMD_DESTROY_QP || destroyer == IB_USER_VERBS_CMD_DESTROY_SRQ)
            run({destroyer, request, events}, "destroy");
        else
            run({destroyer, handle}, "destroy");
    }

    std::uint32_t alloc_pd() {
        ib_uverbs_alloc_pd request{};
        ib_uverbs_alloc_pd_resp response{};
        run({IB_USER_VERBS_CMD_ALLOC_PD, request, response}, "alloc_pd");
        return response.pd_handle;
    }

    void flush_pd(std::uint32_t pd) {
        std::array attributes{softhca::detail::handle_attribute(SOFTHCA_ATTR_FLUSH_PD_HANDLE, pd)};
        call(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_FLUSH_PD, attributes);
    }

    std::uint32_t open_xrcd() {
        ib_uverbs_open_xrcd request{0, none, O_CREAT};
        ib_uverbs_open_xrcd_resp response{};
        run({IB_USER_VERBS_CMD_OPEN_XRCD, request, response}, "open_xrcd");
        return response.xrcd_handle;
    }

    std::uint32_t create_ah(std::uint32_t pd) {
        ib_uverbs_create_ah request{};
        ib_uverbs_create_ah_resp response{};
        request.pd_handle = pd;
        request.attr.dlid = lid_;
        request.attr.port_num = 1;
        run({IB_USER_VERBS_CMD_CREATE_AH, request, response}, "create_ah");
        return response.ah_handle;
    }

    Region reg_mr(std::uint32_t pd, std::span<std::uint8_t> memory,
                  std::uint32_t access = all_access, std::uint32_t flags = 0) {
        const std::uint64_t start = address_of(memory.data());
        ib_uverbs_reg_mr request{0, start, memory.size(), start, pd, access};
        ib_uverbs_reg_mr_resp response{};
        softhca_reg_mr_req extra{flags, 0, 0};
        run({IB_USER_VERBS_CMD_REG_MR, request, response, extra}, "reg_mr");
        return {response.mr_handle, response.lkey, start,
                static_cast<std::uint32_t>(memory.size())};
    }

    /// Gives the region the memory that `region` describes, if `flags` says so.
    void rereg_mr(const Region& region, std::uint32_t flags, std::uint32_t pd,
                  std::uint32_t access) {
        ib_uverbs_rereg_mr request{};
        ib_uverbs_rereg_mr_resp response{};
        request.mr_handle = region.handle;
        request.flags = flags;
        request.start = request.hca_va = region.address;
        request.length = region.length;
        request.pd_handle = pd;
        request.access_flags = access;
        run({IB_USER_VERBS_CMD_REREG_MR, request, response}, "rereg_mr");
    }

    Region alloc_mw(std::uint32_t pd, ibv_mw_type type) {
        ib_uverbs_alloc_mw request{};
        ib_uverbs_alloc_mw_resp response{};
        request.pd_handle = pd;
        request.mw_type = static_cast<__u8>(type);
        run({IB_USER_VERBS_CMD_ALLOC_MW, request, response}, "alloc_mw");
        return {response.mw_handle, response.rkey};
    }

    Queue create_cq(std::uint32_t entries) {
        ib_uverbs_create_cq request{};
        ib_uverbs_create_cq_resp response{};
        softhca_cq_resp extra{};
        request.cqe = entries;
        request.comp_channel = -1;
        run({IB_USER_VERBS_CMD_CREATE_CQ, request, response, {}, extra}, "create_cq");
        return {response.cq_handle, 0, map(extra.ring)};
    }

    Queue resize_cq(const Queue& cq, std::uint32_t entries) {
        ib_uverbs_resize_cq request{0, cq.handle, entries};
        ib_uverbs_resize_cq_resp response{};
        softhca_cq_resp extra{};
        run({IB_USER_VERBS_CMD_RESIZE_CQ, request, response, {}, extra}, "resize_cq");
        return {cq.handle, 0, map(extra.ring)};
    }

    Queue create_srq(std::uint32_t pd, std::uint32_t depth, std::uint32_t xrcd = none,
                     std::uint32_t cq = none) {
        ib_uverbs_create_xsrq request{};
        ib_uverbs_create_srq_resp response{};
        softhca_srq_resp extra{};
        request.srq_type = xrcd != none;
        request.pd_handle = pd;
        request.max_wr = depth;
        request.max_sge = 1;
        request.xrcd_handle = xrcd;
        request.cq_handle = cq;
        run({IB_USER_VERBS_CMD_CREATE_XSRQ, request, response, {}, extra}, "create_srq");
        return {response.srq_handle, extra.srq_num, map(extra.ring)};
    }

    /// `domain` is a PD, or for an XRC receive QP an XRC domain.
    Qp create_qp(std::uint32_t domain, std::uint32_t cq, const QpShape& shape = {}) {
        ib_uverbs_create_qp request{};
        ib_uverbs_create_qp_resp response{};
        softhca_qp_resp extra{};
        request.pd_handle = domain;
        request.send_cq_handle = request.recv_cq_handle = cq;
        request.is_srq = shape.srq != none;
        request.srq_handle = shape.srq;
        request.max_send_wr = request.max_recv_wr = shape.depth;
        request.max_send_sge = request.max_recv_sge = shape.sges;
        request.max_inline_data = shape.inline_bytes;
        request.qp_type = static_cast<__u8>(shape.type);
        run({IB_USER_VERBS_CMD_CREATE_QP, request, response, {}, extra}, "create_qp");
        return {response.qp_handle, response.qpn, shape.type, map(extra.sq), map(extra.rq)};
    }

    void move(const Qp& qp, ibv_qp_state state, int mask = 0, const Path& path = {}) {
        ib_uverbs_modify_qp request{};
        request.qp_handle = qp.handle;
        request.attr_mask = static_cast<__u32>(mask | IBV_QP_STATE);
        request.qp_state = static_cast<__u8>(state);
        request.port_num = request.dest.port_num = 1;
        request.dest.dlid = path.lid;
        request.dest_qp_num = path.qp_number;
        request.rq_psn = request.sq_psn = path.psn;
        request.path_mtu = path.mtu;
        request.timeout = path.timeout;
        request.rnr_retry = path.rnr_retry;
        request.retry_cnt = 7;
        request.min_rnr_timer = 12;
        request.max_rd_atomic = request.max_dest_rd_atomic = SOFTHCA_MAX_RD_ATOMIC;
        request.qp_access_flags = remote_access;
        request.qkey = qkey;
        run({IB_USER_VERBS_CMD_MODIFY_QP, request}, "modify_qp");
    }

    /// From RESET to RTS, for every type.
    void connect(const Qp& qp, const Path& path) {
        const auto when = [](bool applies, int mask) { return applies ? mask : 0; };
        const bool connected = qp.type != IBV_QPT_UD;
        const bool responds = qp.type == IBV_QPT_RC || qp.type == IBV_QPT_XRC_RECV;
        const bool requests = qp.type == IBV_QPT_RC || qp.type == IBV_QPT_XRC_SEND;
        move(qp, IBV_QPS_INIT,
             IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));
        move(qp, IBV_QPS_RTR,
             when(connected, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                 when(responds, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
             path);
        move(qp, IBV_QPS_RTS,
             IBV_QP_SQ_PSN | when(responds || requests, IBV_QP_TIMEOUT) |
                 when(requests, IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
             path);
    }

    /// `command` attaches the QP to a multicast group, or detaches it.
    void multicast(ib_uverbs_write_cmds command, const Qp& qp, std::uint8_t group) {
        ib_uverbs_attach_mcast request{{0xff, group}, qp.handle, 0xc001, 0};
        run({command, request}, "multicast");
    }

    /// Writes an entry, as much as fits, whether or not there is room in the ring.
    static std::uint32_t enqueue(const Qp& qp, const Request& request) {
        const auto tail = shared(qp.sq.header<softhca_sq_header>().tail);
        const std::uint32_t position = tail;
        std::memcpy(&qp.sq.entry<softhca_send_entry>(position), &request,
                    std::min<std::size_t>(qp.sq.info.stride, sizeof(request)));
        tail = position + 1;
        return position;
    }

    static const softhca_send_entry& await(const Qp& qp, std::uint32_t position) {
        auto& entry = qp.sq.entry<softhca_send_entry>(position);
        wait_until("a request completes", [&] {
            return shared(entry.slot) == SOFTHCA_SLOT(position, qp.number, SOFTHCA_PHASE_DONE);
        });
        return entry;
    }

    /// Has the engine run one request, and gives its entry with the result.
    const softhca_send_entry& perform(const Qp& qp, const Request& request) const {
        const std::uint32_t position = enqueue(qp, request);
        check(control(SOFTHCA_IOCTL_DOORBELL, qp.number), "doorbell");
        return await(qp, position);
    }

    static void post_receive(const Ring& ring, const softhca_sge& sge) {
        auto& header = ring.header<softhca_rq_header>();
        const std::uint32_t position = shared(header.tail);
        auto& entry = ring.entry<softhca_recv_entry>(position);
        entry.num_sge = 1;
        entry.ordinal = static_cast<__u16>(++shared(header.posted));
        std::memcpy(&entry + 1, &sge, sizeof(sge));
        shared(entry.slot) = SOFTHCA_SLOT(position, 0, SOFTHCA_PHASE_POSTED);
        shared(header.tail) = position + 1;
    }

    /// `answer` has the lane's index and destination.
    softhca_grant grant(const Qp& qp, softhca_grant answer = {}) const {
        answer.qp_num = qp.number;
        check(control(SOFTHCA_IOCTL_GRANT, address_of(&answer)), "grant");
        return answer;
    }

    /// The number of a set of mappings, which is made at the first call.
    std::uint32_t set() const {
        if (!set_header_) {
            softhca_new_set made{};
            const Fd file(must(::ioctl(queue_file(), SOFTHCA_IOCTL_NEW_SET, &made), "new_set"));
            set_header_ = map(file.get(), {0, made.mmap_size, 0, 0, 0}, true);
            set_ = made.number;
        }
        return set_;
    }

    const Ring& set_header() const { return set(), set_header_; }

    /// Asks for a mapping, with an index that has not been used for long.
    softhca_attach wish(const Qp& qp, std::uint32_t kind, std::uint32_t key = 0) const {
        softhca_attach window{};
        window.qp_num = qp.number;
        window.kind = kind;
        window.key = key;
        window.index = next_index_++ % SOFTHCA_SET_MAPPINGS;
        window.set = set();
        return window;
    }

    /// The file of a mapping, which `window` describes before and after.
    Fd attach(softhca_attach& window) const {
        return Fd(must(::ioctl(queue_file(), SOFTHCA_IOCTL_ATTACH, &window), "attach"));
    }

    Ring map_window(const Qp& qp, std::uint32_t kind, std::uint32_t key = 0) const {
        softhca_attach window = wish(qp, kind, key);
        const Fd file = attach(window);
        return map(file.get(), {0, static_cast<__u32>(window.mmap_size), 0, 0, 0},
                   window.writable != 0);
    }

    static Ring map(int file, const softhca_ring_info& info, bool writable) {
        Ring ring{info, std::make_shared<Mapping>()};
        check(ring.mapping->map(file, info.mmap_offset, info.mmap_size, writable), "mmap");
        return ring;
    }

private:
    Ring map(const softhca_ring_info& info) const {
        return info.mmap_offset != 0 ? map(queue_file(), info, true) : Ring{};
    }

    Fd file_;
    Driver driver_;
    Executor executor_;
    Fd events_;
    Fd queue_file_;
    softhca_context_resp terms_{};
    std::uint16_t lid_ = 0;
    mutable Ring set_header_;
    mutable std::uint32_t set_ = 0;
    mutable std::uint32_t next_index_ = 0;
};

/// A context with what one end of an RC connection needs.
struct End : Context {
    explicit End(const std::string& hca, const QpShape& shape = {}, std::size_t size = 8 * kib)
        : Context(hca), memory(size), pd(alloc_pd()), cq(create_cq(4096)),
          region(reg_mr(pd, memory.span())), qp(create_qp(pd, cq.handle, shape)) {}

    Pages memory;
    std::uint32_t pd;
    Queue cq;
    Region region;
    Qp qp;
};

/// Two ends on two HCAs, connected.
struct Pair {
    explicit Pair(const QpShape& shape = {}, std::size_t size = 8 * kib)
        : near("softhca0", shape, size), far("softhca1", shape, size) {
        reconnect();
    }

    void reconnect() {
        near.move(near.qp, IBV_QPS_RESET);
        far.move(far.qp, IBV_QPS_RESET);
        near.connect(near.qp, {far.lid(), far.qp.number});
        far.connect(far.qp, {near.lid(), near.qp.number});
    }

    void open_lane() const {
        const std::uint32_t refusal = near.grant(near.qp).refusal;
        expect(refusal == SOFTHCA_REFUSAL_NONE, "the lane was refused with reason {}", refusal);
    }

    End near;
    End far;
};

} // namespace stress::raw
