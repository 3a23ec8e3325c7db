// SPDX-License-Identifier: MIT
// Queue pairs of every transport.
#pragma once

#include <softhca/batch.hpp>
#include <softhca/detail/qp_state.hpp>

namespace softhca {

/// For making a QueuePair.
struct QpOptions {
    QpType type = QpType::rc;           ///< Its transport service.
    CompletionQueue* send_cq = nullptr; ///< Required.
    /// By default the send CQ.
    CompletionQueue* receive_cq = nullptr;
    SharedReceiveQueue* srq = nullptr; ///< In place of a receive queue of its own.
    QpCapacity capacity{};             ///< The least that it needs.
    bool signal_all = false;           ///< Every request gives a completion, with an id or without.
    /// Verbs' creation flags, which the module checks.
    std::uint32_t create_flags = 0;
    /// Drops this QP's locks: only one thread at a time may use it.
    bool single_threaded = false;
    /// What its events carry; by default a value unique to it.
    std::optional<std::uint64_t> cookie{};
};

/// For QueuePair::connect(). The timers are in InfiniBand's encodings.
struct PathOptions {
    Access access = Access::remote; ///< What the peer may do through this QP.
    Mtu mtu = Mtu::bytes_4096;      ///< Lowered to that of either port, if libibverbs drives it.
    std::uint16_t pkey_index = 0;   ///< The partition.
    std::uint8_t sl = 0;            ///< The service level.
    /// How many reads and atomics may be outstanding, each way.
    std::uint8_t rd_atomic = SOFTHCA_MAX_RD_ATOMIC;
    std::uint8_t min_rnr_timer = 12; ///< 0.64 ms
    std::uint8_t timeout = 14;       ///< 67 ms
    std::uint8_t retry_count = 7;    ///< How often to send again after a timeout, up to 7.
    std::uint8_t rnr_retry = 7;      ///< 7 is for ever.
    std::uint8_t port = 1;           ///< The local port.
    /// On RoCE, the source GID. By default the one that best matches the peer's.
    std::optional<std::uint8_t> gid_index{};
};

/// Threads: any number may post and call the rest at once, unless it is single-threaded.
class QueuePair : public SendOperations<QueuePair>, public ReceiveOperations<QueuePair> {
public:
    /// An empty one.
    QueuePair() = default;

    /// Any type but xrc_receive. It starts in the reset state.
    QueuePair(const ProtectionDomain& pd, const QpOptions& options)
        : QueuePair(detail::Internals::object(pd), options.type, options.cookie,
                    !options.single_threaded) {
        constexpr std::string_view action = "create a QP";
        const auto& context = state_->context;
        if (options.type == QpType::xrc_receive)
            context->refuse(EINVAL, action, "an XRC receive QP is made from its domain");
        if (!options.send_cq)
            context->refuse(EINVAL, action, "it needs a send CQ");

        ib_uverbs_ex_create_qp request{};
        request.pd_handle = pd.handle();
        request.sq_sig_all = options.signal_all;
        request.create_flags = options.create_flags;
        state_->send_cq = detail::Internals::state(*options.send_cq);
        if (options.type != QpType::xrc_send) {
            state_->receive_cq = detail::Internals::state(options.receive_cq ? *options.receive_cq
                                                                             : *options.send_cq);
            if (options.srq)
                state_->srq = detail::Internals::state(*options.srq);
        }
        state_->create(request, options.capacity);
    }

    /// An XRC receive QP. It has no queues: messages go to the domain's SRQs.
    explicit QueuePair(const XrcDomain& domain, std::optional<std::uint64_t> cookie = {})
        : QueuePair(detail::Internals::object(domain), QpType::xrc_receive, cookie) {
        ib_uverbs_ex_create_qp request{};
        request.pd_handle = domain.handle();
        state_->create(request, {0, 0, 0, 0, 0});
    }

    /// Another reference to an XRC receive QP, which lasts until the last one goes.
    static QueuePair open(const XrcDomain& domain, std::uint32_t number,
                          std::optional<std::uint64_t> cookie = {}) {
        QueuePair qp(detail::Internals::object(domain), QpType::xrc_receive, cookie);
        qp.state_->open(domain.handle(), number);
        return qp;
    }

    /// False if it is empty.
    explicit operator bool() const noexcept { return state_ != nullptr; }
    /// Its name within its context.
    std::uint32_t handle() const noexcept { return state_->object.handle(); }
    /// What its events carry.
    std::uint64_t cookie() const noexcept { return state_->cookie; }
    /// Its name on the wire, and in completions.
    std::uint32_t number() const noexcept { return state_->number; }
    /// As it was made.
    QpType type() const noexcept { return state_->type; }
    /// What was granted, which is at least what was asked for.
    const QpCapacity& capacity() const noexcept { return state_->capacity; }

    /// A move to reset drops the QP's requests, and its completions that have not been polled.
    void modify(const QpAttributes& attributes) {
        if (const int error = state_->modify(detail::encode_attributes(attributes)))
            state_->refuse_modification(error, attributes);
    }

    /// Its attributes, as of now.
    QpAttributes query() const { return detail::decode_attributes(state_->query()); }
    /// Its state, as of now.
    QpState state() const { return static_cast<QpState>(state_->query().qp_state); }

    /// What the peer passes to its connect(), to reach this QP through `port`. On RoCE it has the
    /// GID at `gid_index`, or by default the first of RoCE v2 and IPv4, if there is one.
    Endpoint endpoint(std::uint8_t port = 1, std::optional<std::uint8_t> gid_index = {}) const {
        Endpoint own = detail::endpoint_of(*state_->context, port, gid_index);
        own.qp_number = number();
        own.psn = first_psn();
        return own;
    }

    /// Takes a connected type of QP from reset or init to ready. Both ends must do so before either
    /// sends.
    void connect(const Endpoint& peer, const PathOptions& path = {}) {
        const detail::Context& context = *state_->context;
        if (context.transport == Transport::iwarp)
            context.refuse(EOPNOTSUPP, "connect a QP to an endpoint",
                           "iWARP connects only through rdma_cm; use listen() and connect()");
        Address address = detail::route_to(context, peer, path.port, path.gid_index);
        address.sl = path.sl;
        Mtu mtu = path.mtu;
        const std::uint8_t rd_atomic = context.limits.lower_rd_atomic(path.rd_atomic);
        if (context.adapter)
            mtu = std::min({mtu, peer.mtu, context.query_port(path.port).active_mtu});
        else if (peer.mtu < Mtu::bytes_4096)
            mtu = std::min(mtu, peer.mtu);
        const bool responds = detail::responds(type());
        const bool requests = detail::requests(type());
        const auto only_if = [](bool applies, std::uint8_t value) {
            return applies ? std::optional(value) : std::nullopt;
        };
        modify({.state = QpState::init,
                .pkey_index = path.pkey_index,
                .port = path.port,
                .access = path.access});
        modify({.state = QpState::rtr,
                .address = address,
                .path_mtu = mtu,
                .dest_qp_number = peer.qp_number,
                .rq_psn = peer.psn,
                .max_dest_rd_atomic = only_if(responds, rd_atomic),
                .min_rnr_timer = only_if(responds, path.min_rnr_timer)});
        modify({.state = QpState::rts,
                .sq_psn = first_psn(),
                .timeout = only_if(responds || requests, path.timeout),
                .retry_count = only_if(requests, path.retry_count),
                .rnr_retry = only_if(requests, path.rnr_retry),
                .max_rd_atomic = only_if(requests, rd_atomic)});
    }

    /// Takes a UD QP from reset or init to ready.
    void activate(std::uint32_t qkey, std::uint16_t pkey_index = 0, std::uint8_t port = 1) {
        modify({.state = QpState::init, .pkey_index = pkey_index, .port = port, .qkey = qkey});
        modify({.state = QpState::rtr});
        modify({.state = QpState::rts, .sq_psn = first_psn()});
    }

    /// Makes a UD QP receive the group's messages.
    void attach_multicast(const Gid& group, std::uint16_t lid) { state_->attach({group, lid}); }
    /// Undoes attach_multicast().
    void detach_multicast(const Gid& group, std::uint16_t lid) { state_->detach({group, lid}); }

    /// Posts any one request.
    [[gnu::always_inline]] PostResult post(const SendRequest& request) noexcept {
        return state_->send_queue.post(request);
    }

    /// Posts in order, up to the first that is refused, with at most one doorbell.
    PostResult post(std::span<const SendRequest> requests) noexcept {
        auto next = requests.begin();
        return post_each([&](SendRequest& request) {
            if (next == requests.end())
                return false;
            request = *next++;
            return true;
        });
    }

    /// The same for a list in any form: `next(SendRequest&)` fills in a request, or returns false
    /// at the end. It is given the same object each time, with the fields that it set before.
    template <class Next>
    [[gnu::always_inline]] PostResult post_each(Next&& next) noexcept {
        return state_->send_queue.post_each(next);
    }

    /// Starts a list of requests that take effect together, at its submit().
    Batch batch() noexcept { return Batch(state_->send_queue); }

    /// Why the QP has no lane, in words; or null if it has one.
    const char* lane_refusal() const noexcept { return state_->send_queue.lane_refusal(); }
    /// How many of its requests have taken the direct path.
    std::uint64_t direct_requests() const noexcept { return state_->send_queue.direct_requests(); }

    /// Leaves this empty, and drops the completions that have not been polled. After an error,
    /// such as EBUSY while it is in a multicast group, the QP is as it was.
    [[nodiscard]] std::error_code destroy(EventCounts* counts = nullptr) noexcept {
        return detail::destroy_state(state_, counts);
    }

private:
    static constexpr bool is_shared = false;

    QueuePair(const detail::Object& parent, QpType type, std::optional<std::uint64_t> cookie,
              bool locking = true)
        : state_(std::make_unique<detail::QueuePairState>(parent.context(), type, locking)) {
        state_->cookie = cookie.value_or(detail::address_of(state_.get()));
    }

    /// Differs between QPs, so that a packet meant for another is out of sequence.
    std::uint32_t first_psn() const noexcept { return number() * 0x9e3779U & detail::psn_mask; }

    detail::ReceiveQueue& receive_queue() noexcept { return state_->receive_queue; }

    std::unique_ptr<detail::QueuePairState> state_;

    friend class ReceiveOperations<QueuePair>;
    friend struct detail::Internals;
};

} // namespace softhca
