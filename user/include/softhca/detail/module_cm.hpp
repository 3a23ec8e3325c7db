// SPDX-License-Identifier: MIT
// Connections through the module's connection manager.
#pragma once

#include <softhca/detail/cm_id.hpp>

namespace softhca::detail {

class ModuleSession final : public CmSession {
public:
    /// The active side.
    ModuleSession(const Device& device, const QueuePair& qp, const Peer& peer, ServiceId service,
                  const Call& call) {
        const PathOptions& path = call.path;
        softhca_cm_connect_req request{};
        request.service_id = service;
        request.pkey_index = path.pkey_index;
        request.timeout_ms = cm_timeout(call.timeout);
        const auto rd_atomic = Internals::state(device)->limits.lower_rd_atomic(path.rd_atomic);
        request.offer = {rd_atomic, rd_atomic, path.retry_count, path.rnr_retry, 0};
        id_ = CmId::connect(device, qp, peer, request, call.data);
        greeting.peer = peer;
    }

    /// The passive side.
    ModuleSession(CmId id, QpType type) : id_(std::move(id)), type_(type) {
        meet(id_.next_event().value());
    }

    int fd() const noexcept override { return id_.fd(); }

    std::optional<CmNews> next(QueuePair& qp, const PathOptions& path) override {
        const auto event = id_.next_event();
        if (!event)
            return std::nullopt;
        if (established_)
            return CmNews{event->type == SOFTHCA_CM_EVENT_REMOVED ? CmNews::removed
                                                                  : CmNews::disconnected,
                          data_of(*event)};
        if (event->type == SOFTHCA_CM_EVENT_REPLY) {
            meet(*event);
            make_ready(qp, path);
            id_.establish();
        } else if (event->type != SOFTHCA_CM_EVENT_ESTABLISHED) {
            id_.refuse(*event);
        }
        established_ = true;
        id_.set_action("disconnect");
        return CmNews{CmNews::established};
    }

    void accept(QueuePair& qp, const PathOptions& path, const PrivateData& data) override {
        id_.set_action(fmt::format("accept a connection from {}", greeting.peer));
        id_.accept(qp, make_ready(qp, path), data);
    }

    void answer(const QueuePair& qp, const PrivateData& data) override { id_.accept(qp, {}, data); }
    void reject(const PrivateData& data) override { id_.reject(type_, data); }
    void disconnect(const PrivateData& data) override { id_.disconnect(data); }
    void time_out() const override { id_.refuse(ETIMEDOUT); }

private:
    void meet(const softhca_cm_event& event) {
        greeting = {peer_of(event), data_of(event), event.port};
        peer_ = event.peer;
    }

    /// Returns what the QP was given.
    softhca_cm_offer make_ready(QueuePair& qp, const PathOptions& path) const {
        const auto rd_atomic =
            Internals::state(qp)->context->limits.lower_rd_atomic(path.rd_atomic);
        const softhca_cm_offer offer{std::min(rd_atomic, peer_.max_rd_atomic),
                                     std::min(rd_atomic, peer_.max_dest_rd_atomic),
                                     path.retry_count, path.rnr_retry, 0};
        const auto if_rc = [&](std::uint8_t value) {
            return qp.type() == QpType::rc ? std::optional(value) : std::nullopt;
        };
        qp.modify({.state = QpState::rtr,
                   .pkey_index = peer_.pkey_index,
                   .address = route_to(peer_, path.port),
                   .path_mtu = static_cast<Mtu>(peer_.mtu),
                   .dest_qp_number = peer_.qp_number,
                   .rq_psn = peer_.rq_psn,
                   .max_dest_rd_atomic = if_rc(offer.max_dest_rd_atomic),
                   .min_rnr_timer = if_rc(path.min_rnr_timer)});
        qp.modify({.state = QpState::rts,
                   .sq_psn = peer_.sq_psn,
                   .timeout = if_rc(path.timeout),
                   .retry_count = if_rc(path.retry_count),
                   .rnr_retry = if_rc(path.rnr_retry),
                   .max_rd_atomic = if_rc(offer.max_rd_atomic)});
        return offer;
    }

    CmId id_;
    softhca_cm_peer peer_{};
    QpType type_ = QpType::rc;
    bool established_ = false;
};

class ModuleListener final : public CmListener {
public:
    ModuleListener(const Device& device, ServiceId wanted, QpType type, std::uint32_t backlog)
        : type_(type) {
        softhca_cm_listen_req request{wanted, backlog, raw(type), {}};
        id_ = CmId::listen(device, request);
        service = request.service_id;
        id_.set_action(fmt::format("take a request for service {:#x}", service));
    }

    int fd() const noexcept override { return id_.fd(); }

    std::unique_ptr<CmSession> take() override {
        CmId id = id_.take();
        return id ? std::make_unique<ModuleSession>(std::move(id), type_) : nullptr;
    }

private:
    CmId id_;
    QpType type_;
};

} // namespace softhca::detail
