// SPDX-License-Identifier: MIT
// Each verbs object is libibverbs' struct followed by the runtime's owner. Here are those types,
// and the conventions by which the ops report errors.
#pragma once

#include <cerrno>
#include <memory>
#include <optional>
#include <span>

#include <softhca/address_handle.hpp>
#include <softhca/detail/libibverbs/translation.hpp>
#include <softhca/device_memory.hpp>
#include <softhca/queue_pair.hpp>
#include <softhca/shared_receive_queue.hpp>

#include "library.hpp"

namespace softhca::provider {

std::span<const Implementation> memory_ops() noexcept;
std::span<const Implementation> region_ops() noexcept;
std::span<const Implementation> cq_ops() noexcept;
std::span<const Implementation> queue_ops() noexcept;
std::span<const Implementation> post_ops() noexcept;

/// Fills in the functions behind ibv_wr_*(). Returns the send_ops_flags that libibverbs lacks.
std::uint64_t set_work_request_functions(abi::Qp& qp) noexcept;

/// The context and the handle that an object was created with. Other providers give the kernel the
/// public copies of these, so it answers ENOENT once a program has overwritten either.
struct Identity {
    const ibv_context* context;
    std::uint32_t handle;
};

struct Pd : ibv_pd {
    Identity identity;
    /// A parent domain shares that of the PD that it was made from.
    std::shared_ptr<ProtectionDomain> owner;
    bool is_parent_domain;
    /// The parent domain has a thread domain, so its queues need no locks.
    bool single_threaded;
};

struct Mr : abi::Mr {
    Identity identity;
    MemoryRegion owner;
};

struct Dm : ibv_dm {
    Identity identity;
    DeviceMemory owner;
};

struct Mw : ibv_mw {
    Identity identity;
    MemoryWindow owner;
};

struct Ah : ibv_ah {
    Identity identity;
    AddressHandle owner;
};

struct Xrcd : ibv_xrcd {
    XrcDomain owner;
};

/// An ibv_cq_ex starts with the fields of an ibv_cq.
struct Cq : ibv_cq_ex {
    Identity identity;
    CompletionQueue owner;
    /// From ibv_start_poll() to ibv_end_poll(). Only the thread that holds it touches these two.
    std::optional<CompletionQueue::Poller> poller;
    Completion current;
};

struct Srq : ibv_srq {
    Identity identity;
    SharedReceiveQueue owner;
};

struct Qp : abi::Qp {
    Identity identity;
    QueuePair owner;
    /// From ibv_wr_start() to its end. Only the thread that holds it touches these two.
    std::optional<Batch> batch;
    int batch_error;
};

// clang-format off
inline Pd& outer(ibv_pd* pd) noexcept { return *static_cast<Pd*>(pd); }
inline Mr& outer(abi::Mr* mr) noexcept { return *static_cast<Mr*>(mr); }
inline Dm& outer(ibv_dm* dm) noexcept { return *static_cast<Dm*>(dm); }
inline Mw& outer(ibv_mw* mw) noexcept { return *static_cast<Mw*>(mw); }
inline Ah& outer(ibv_ah* ah) noexcept { return *static_cast<Ah*>(ah); }
inline Xrcd& outer(ibv_xrcd* xrcd) noexcept { return *static_cast<Xrcd*>(xrcd); }
inline Cq& outer(ibv_cq_ex* cq) noexcept { return *static_cast<Cq*>(cq); }
inline Cq& outer(ibv_cq* cq) noexcept { return outer(reinterpret_cast<ibv_cq_ex*>(cq)); }
inline Srq& outer(ibv_srq* srq) noexcept { return *static_cast<Srq*>(srq); }
inline Qp& outer(ibv_qp_ex* qp) noexcept { return *static_cast<Qp*>(qp); }
inline Qp& outer(ibv_qp* qp) noexcept { return outer(reinterpret_cast<ibv_qp_ex*>(qp)); }
// clang-format on

/// Gives a new object its context and its handle.
template <class Handle>
void set_identity(Handle* object, ibv_context* context, std::uint32_t handle) noexcept {
    object->context = context;
    object->handle = handle;
    outer(object).identity = {context, handle};
}

template <class Handle>
bool is_intact(Handle* object) noexcept {
    const Identity& identity = outer(object).identity;
    return object->context == identity.context && object->handle == identity.handle;
}

/// An XRC domain has no public handle.
inline bool is_intact(ibv_xrcd* /*domain*/) noexcept {
    return true;
}

/// outer(), for a command. Posting and polling do not look at handles, here or on hardware.
template <class Handle>
auto& checked(Handle* object) {
    if (!is_intact(object))
        detail::fail(ENOENT, "an object's handle or context has been overwritten");
    return outer(object);
}

/// The pointer that follows each context. It owns the device.
inline Device*& device_of(ibv_context* context) noexcept {
    return *reinterpret_cast<Device**>(context + 1);
}

/// The runtime's owner behind a handle that may be null.
template <class Handle>
auto* owner_or_null(Handle* handle) noexcept {
    return handle != nullptr ? &outer(handle).owner : nullptr;
}

/// An op that returns an errno also leaves it in errno, where many callers look.
inline int report(int error) noexcept {
    if (error != 0)
        errno = error;
    return error;
}

/// Runs an op that returns an errno. SOFTHCA_DEBUG=error shows the text of what it threw.
template <class Action>
int to_errno(Action&& action) noexcept {
    return report(attempt(action).value());
}

/// Runs an op that returns a new, zeroed Object once `fill` has set it up, or else null.
template <class Object, class Fill>
Object* create(Fill&& fill) noexcept {
    Object* result = nullptr;
    to_errno([&] {
        auto object = std::make_unique<Object>();
        fill(*object);
        result = object.release();
    });
    return result;
}

/// Destroys an object that has no queue.
template <class Handle>
int destroy_plain(Handle* handle) noexcept {
    if (!is_intact(handle))
        return report(ENOENT);
    auto& object = outer(handle);
    if (const auto error = object.owner.destroy())
        return report(error.value());
    delete &object;
    return 0;
}

/// Lets go of an imported object, which stays in the kernel.
template <class Handle>
void unimport(Handle* handle) noexcept {
    delete &outer(handle);
}

/// Bits that verbs does not define give EINVAL, and those that softhca lacks EOPNOTSUPP.
inline void check_bits(std::string_view field, std::uint64_t bits, std::uint64_t supported,
                       std::uint64_t unsupported = 0) {
    if (const auto unknown = bits & ~(supported | unsupported))
        detail::fail(EINVAL, "{} has the unknown bits {:#x}", field, unknown);
    if (const auto refused = bits & unsupported)
        detail::fail(EOPNOTSUPP, "{} has the bits {:#x}, which are not supported", field, refused);
}

/// An object is freed only after the application has acknowledged every event that points to it.
template <class Handle>
void await_acknowledgments(Handle& handle, const std::uint32_t& acknowledged,
                           std::uint32_t delivered) noexcept {
    // After the HCA's removal the number delivered is unknown, and given as 0.
    if (delivered == 0)
        return;
    const detail::NoCancellation guard;
    pthread_mutex_lock(&handle.mutex);
    while (static_cast<std::int32_t>(delivered - acknowledged) > 0)
        pthread_cond_wait(&handle.cond, &handle.mutex);
    pthread_mutex_unlock(&handle.mutex);
}

using detail::ibv::to_address;
using detail::ibv::to_gid;

} // namespace softhca::provider
