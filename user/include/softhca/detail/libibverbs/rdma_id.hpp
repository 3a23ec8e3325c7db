// SPDX-License-Identifier: MIT
// An id of librdmacm, with an event channel of its own.
#pragma once

#include <softhca/detail/cm_session.hpp>
#include <softhca/detail/libibverbs/translation.hpp>

#include <rdma/rdma_cma.h>

namespace softhca::detail::ibv {

/// What is left of an event once it has been acknowledged.
struct RdmaEvent {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* id;
    PrivateData data;
    std::uint8_t responder_resources;
    std::uint8_t initiator_depth;
};

class RdmaId {
public:
    RdmaId(std::shared_ptr<Context> owner, std::string what)
        : context(std::move(owner)), action(std::move(what)) {}
    RdmaId(const RdmaId&) = delete;
    RdmaId& operator=(const RdmaId&) = delete;

    /// A child of fork() leaves the id to its parent.
    ~RdmaId() {
        const NoCancellation guard;
        if (id_ && birthplace_.is_here())
            rdma_destroy_id(id_);
        if (channel_)
            rdma_destroy_event_channel(channel_);
    }

    void create() {
        open_channel();
        check(rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP));
    }

    /// Takes a request's id from its listener, even if this throws.
    void adopt(rdma_cm_id* id) {
        id_ = id;
        open_channel();
        check(rdma_migrate_id(id, channel_));
    }

    rdma_cm_id* get() const noexcept { return id_; }
    int fd() const noexcept { return channel_->fd; }

    /// Does not wait.
    std::optional<RdmaEvent> next_event() const {
        const NoCancellation guard;
        rdma_cm_event* event = nullptr;
        if (rdma_get_cm_event(channel_, &event) != 0) {
            if (errno == EAGAIN)
                return std::nullopt;
            refuse(errno);
        }
        const rdma_conn_param& terms = event->param.conn;
        const std::size_t size = terms.private_data ? terms.private_data_len : 0;
        const std::span data(static_cast<const std::byte*>(terms.private_data),
                             std::min<std::size_t>(size, SOFTHCA_CM_MAX_DATA));
        const RdmaEvent copy{
            event->event,         event->status, event->id, data, terms.responder_resources,
            terms.initiator_depth};
        rdma_ack_cm_event(event);
        return copy;
    }

    /// The name of the device that `id` is bound to, if that is not the context's.
    std::optional<std::string> other_device(const rdma_cm_id& id) const {
        if (!id.verbs)
            return std::nullopt;
        std::string name = uverbs_attribute(id.verbs->cmd_fd, "ibdev");
        if (name == uverbs_attribute(context->driver->fd(), "ibdev"))
            return std::nullopt;
        return name;
    }

    /// Throws if the id has been bound to another device.
    void require_own_device(int error) const {
        if (const auto other = other_device(*id_))
            refuse(error, fmt::format("that address goes with the device {}", *other));
    }

    void check(int result) const {
        if (result != 0)
            refuse(errno);
    }

    [[noreturn]] void refuse(int error, std::string_view cause = {}) const {
        context->refuse(error, action, cause.empty() ? diagnose(error) : cause);
    }

    std::shared_ptr<Context> context;
    /// What errors say could not be done.
    std::string action;

private:
    void open_channel() {
        channel_ = rdma_create_event_channel();
        if (!channel_ && (errno == ENODEV || errno == ENOENT))
            refuse(ENOENT, "librdmacm finds no device; run 'modprobe rdma_ucm', and install the "
                           "device's provider for libibverbs");
        check(channel_ ? ::fcntl(channel_->fd, F_SETFL, O_NONBLOCK) : -1);
    }

    static std::string_view diagnose(int error) noexcept {
        switch (error) {
        case EACCES:
            return "a port below 1024 needs privilege";
        case EADDRINUSE:
            return "something listens on that port already";
        case EADDRNOTAVAIL:
            return "no RDMA device of this host has that address";
        case EMFILE:
            return "each connection needs two descriptors; raise the limit with ulimit -n";
        case EHOSTUNREACH:
            return "no RDMA device of this host has a route to that address, or it does not answer";
        case ETIMEDOUT:
            return "no answer came in time";
        default:
            return {};
        }
    }

    rdma_event_channel* channel_ = nullptr;
    rdma_cm_id* id_ = nullptr;
    Birthplace birthplace_;
};

} // namespace softhca::detail::ibv
