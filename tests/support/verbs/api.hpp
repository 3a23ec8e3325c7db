// SPDX-License-Identifier: MIT
// Verbs as the scenarios see them, with a back end for each real API. libibverbs lends its structs
// and constants, which needs no linking. A failed command throws std::system_error.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace verbs {

enum class Api { runtime, post_send, wr };
enum class Mode { direct, doorbell, kernel, libibverbs };

/// As SOFTHCA_MODE spells it.
inline const char* name(Mode mode) {
    constexpr const char* names[] = {"direct", "doorbell", "kernel", "libibverbs"};
    return names[static_cast<int>(mode)];
}

template <typename T>
using Owner = std::unique_ptr<T>;

struct Object {
    Object() = default;
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;
    virtual ~Object() = default;
    /// Destroys it ahead of the destructor. After a refusal it is as it was.
    virtual void destroy() = 0;
};

struct Pd;

/// What a re-registration changes.
struct MrChange {
    void* address = nullptr;
    std::size_t length = 0;
    Pd* pd = nullptr;
    std::optional<unsigned> access{};
};

struct Mr : Object {
    virtual std::uint32_t lkey() const = 0;
    virtual std::uint32_t rkey() const = 0;
    virtual void reregister(const MrChange& change) = 0;
};

struct Mw : Object {
    /// As allocated or, for type 1, as last bound.
    virtual std::uint32_t rkey() const = 0;
};

struct Ah : Object {};
struct Xrcd : Object {};

struct Completion : ibv_wc {
    std::uint64_t timestamp;
};

struct Cq : Object {
    virtual unsigned capacity() const = 0;
    /// Throws once the CQ is in error and empty.
    virtual std::optional<Completion> poll() = 0;
    virtual void arm(bool solicited_only) = 0;
    virtual void resize(unsigned entries) = 0;
};

struct Channel : Object {
    virtual int fd() const = 0;
    /// Blocks for an event, and acknowledges it.
    virtual Cq* wait() = 0;
};

struct Remote {
    std::uint64_t addr = 0;
    std::uint32_t rkey = 0;
};

struct Destination {
    Ah* ah = nullptr;
    std::uint32_t qp_num = 0;
    std::uint32_t qkey = 0;
};

struct Binding {
    Mw* mw = nullptr;
    Mr* mr = nullptr;
    std::uint64_t addr = 0;
    std::uint64_t length = 0;
    unsigned access = 0;
};

struct Request {
    std::uint64_t id = 0;
    ibv_wr_opcode opcode = IBV_WR_SEND;
    std::vector<ibv_sge> local{};
    Remote remote{};
    unsigned flags = IBV_SEND_SIGNALED;
    std::uint32_t imm = 0; ///< In network order.
    std::uint32_t key = 0; ///< To invalidate, or to give to a type 2 window.
    std::uint64_t compare_add = 0;
    std::uint64_t swap = 0;
    Destination to{};
    std::uint32_t srq_num = 0;
    Binding binding{};
};

struct Receive {
    std::uint64_t id = 0;
    std::vector<ibv_sge> local{};
};

/// The result of posting a list: an errno, and how many entries were accepted (where bad_wr is).
struct Posted {
    int error = 0;
    std::size_t count = 0;
    bool operator==(const Posted&) const = default;
};

struct ReceiveQueue : Object {
    virtual Posted try_receive(const std::vector<Receive>& list) = 0;
};

struct Srq : ReceiveQueue {
    /// Of an XRC SRQ.
    virtual std::uint32_t number() const = 0;
    virtual ibv_srq_attr query() = 0;
    virtual void set_limit(unsigned limit) = 0;
    virtual void resize(unsigned entries) = 0;
};

struct Qp : ReceiveQueue {
    virtual std::uint32_t number() const = 0;
    /// As granted at creation.
    virtual ibv_qp_cap cap() const = 0;
    virtual ibv_qp_attr query() = 0;
    virtual void modify(const ibv_qp_attr& attr, int mask) = 0;
    virtual Posted try_post(const std::vector<Request>& list) = 0;
    /// Posts a signalled bind of a type 1 window.
    virtual void bind(std::uint64_t id, const Binding& binding) = 0;
    virtual void attach(const ibv_gid& gid, std::uint16_t lid) = 0;
    virtual void detach(const ibv_gid& gid, std::uint16_t lid) = 0;
};

struct CqSpec {
    unsigned entries = 256;
    Channel* channel = nullptr;
    unsigned vector = 0;
    bool timestamps = false;
};

struct SrqSpec {
    unsigned entries = 16;
    unsigned max_sge = 2;
    Xrcd* xrcd = nullptr;
    Cq* cq = nullptr; ///< With xrcd.
};

struct QpSpec {
    ibv_qp_type type = IBV_QPT_RC;
    ibv_qp_cap cap{.max_send_wr = 32,
                   .max_recv_wr = 32,
                   .max_send_sge = 4,
                   .max_recv_sge = 4,
                   .max_inline_data = 64};
    Cq* send_cq = nullptr;
    Cq* recv_cq = nullptr;
    Srq* srq = nullptr;
    Xrcd* xrcd = nullptr;
    bool signal_all = false;
};

struct Pd : Object {
    virtual Owner<Mr> register_memory(void* address, std::size_t length, unsigned access,
                                      std::optional<std::uint64_t> iova = {}) = 0;
    virtual Owner<Mw> create_window(ibv_mw_type type) = 0;
    virtual Owner<Ah> create_ah(const ibv_ah_attr& attr) = 0;
    virtual Owner<Srq> create_srq(const SrqSpec& spec) = 0;
    virtual Owner<Qp> create_qp(const QpSpec& spec) = 0;
};

struct Event {
    ibv_event_type type;
    const Object* object = nullptr;
    bool operator==(const Event&) const = default;
};

struct Context {
    virtual ~Context() = default;
    virtual ibv_device_attr query_device() = 0;
    virtual ibv_port_attr query_port() = 0;
    virtual ibv_gid gid() = 0;
    virtual unsigned vectors() const = 0;
    /// The clock of completion timestamps.
    virtual std::uint64_t clock() = 0;
    virtual int event_fd() const = 0;
    /// Blocks for an asynchronous event, and acknowledges it.
    virtual Event wait_event() = 0;

    virtual Owner<Pd> create_pd() = 0;
    virtual Owner<Channel> create_channel() = 0;
    virtual Owner<Cq> create_cq(const CqSpec& spec) = 0;
    /// The domain of @p fd's inode, or a private one for -1. @p flags are open()'s.
    virtual Owner<Xrcd> open_xrcd(int fd, int flags) = 0;
    virtual Owner<Qp> open_qp(Xrcd& xrcd, std::uint32_t number) = 0;
};

using Opener = Owner<Context> (*)(const std::string& hca, Mode mode);

/// The back ends in this program. Each adds itself before main().
inline std::map<Api, Opener>& back_ends() {
    static std::map<Api, Opener> all;
    return all;
}

} // namespace verbs
