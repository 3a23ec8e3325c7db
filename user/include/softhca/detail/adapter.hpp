// SPDX-License-Identifier: MIT
// What the runtime needs of a device that libibverbs drives. The implementation is in libibverbs/.
//
// Set-up speaks the uverbs commands to both back ends, so the classes have one way to make their
// objects. No type here depends on SOFTHCA_LIBIBVERBS, and so no class's layout does.
#pragma once

#include <softhca/attributes.hpp>
#include <softhca/detail/ring.hpp>

#include <mutex>
#include <unordered_set>

namespace softhca::detail {

class Adapter;

/// A queue's own pointer to its libibverbs object, so that posting and polling look nothing up. It
/// is empty for a native queue, and once the device has been closed.
class Shortcut {
public:
    Shortcut() = default;
    Shortcut(const Shortcut&) = delete;
    Shortcut& operator=(const Shortcut&) = delete;
    ~Shortcut();

    void bind(Adapter& adapter, std::uint32_t handle);

    /// Changes only what differs, since a QP may be modified while other threads post to it.
    void allow(std::uint32_t connected, std::uint32_t datagram = 0) noexcept {
        if (object && (opcodes != connected || datagram_opcodes != datagram)) {
            opcodes = connected;
            datagram_opcodes = datagram;
        }
    }

    void* object = nullptr;
    /// What may be posted at once: a set of opcodes for a send queue, and 1 for a receive queue.
    std::uint32_t opcodes = 0;
    /// The same for requests that have a destination.
    std::uint32_t datagram_opcodes = 0;

private:
    Adapter* adapter_ = nullptr;
};

struct GidEntry {
    Gid gid;
    std::uint8_t index;
    bool is_routable; ///< RoCE v2.
};

/// Functions that return an int return 0 or an errno.
class Adapter : public Driver {
public:
    /// In place of a command: the kernel's channel ends with its descriptor.
    static constexpr std::uint32_t destroy_channel = ~1U;

    using Driver::Driver;

    /// The libibverbs object behind a handle, or null.
    virtual void* object(std::uint32_t handle) noexcept = 0;

    virtual int query_port(std::uint8_t port, PortAttributes& attributes) noexcept = 0;
    virtual int query_gids(std::uint8_t port, std::vector<GidEntry>& entries) = 0;
    virtual int prefetch(std::uint32_t pd, std::uint32_t advice, bool wait,
                         std::span<const Sge> ranges) noexcept = 0;

    // These two do not wait, and acknowledge the event.
    virtual int read_async_event(ib_uverbs_async_event_desc& event) = 0;
    virtual int read_completion_event(std::uint32_t channel, std::uint64_t& cookie) = 0;

    /// Posts entries of a private ring.
    virtual PostResult post(const Shortcut& qp, QpType type, const SendRing& ring,
                            std::uint32_t first, std::uint32_t count) noexcept = 0;
    virtual int receive(const Shortcut& queue, bool shared,
                        const ReceiveRequest& request) noexcept = 0;
    virtual PollResult poll(const Shortcut& cq, std::span<Completion> completions) noexcept = 0;

protected:
    void clear_shortcuts() noexcept {
        const std::lock_guard guard(shortcuts_lock_);
        for (Shortcut* shortcut : shortcuts_) {
            shortcut->allow(0);
            shortcut->object = nullptr;
        }
    }

    Birthplace birthplace_;

private:
    std::mutex shortcuts_lock_;
    std::unordered_set<Shortcut*> shortcuts_;

    friend class Shortcut;
};

inline void Shortcut::bind(Adapter& adapter, std::uint32_t handle) {
    const std::lock_guard guard(adapter.shortcuts_lock_);
    adapter.shortcuts_.insert(this);
    adapter_ = &adapter;
    object = adapter.object(handle);
}

inline Shortcut::~Shortcut() {
    if (!adapter_ || !adapter_->birthplace_.is_here())
        return;
    const std::lock_guard guard(adapter_->shortcuts_lock_);
    adapter_->shortcuts_.erase(this);
}

[[gnu::cold]] inline PostResult refused_by_adapter(int error, std::uint32_t posted) noexcept {
    PostResult result = refused_by_module(error, posted);
    if (error == ENOTCONN)
        result.cause = "the QP is not connected";
    else if (error != EIO && error != ENODEV && error != EBADF && error != ENOMEM)
        result.cause = "the adapter's driver refused the request";
    return result;
}

struct Context;

/// Set before main() in a program that has the libibverbs back end.
struct AdapterFinder {
    std::vector<std::string> (*list)() = nullptr;
    /// Null if there is no such device.
    std::shared_ptr<Context> (*open)(std::string_view name) = nullptr;
};

inline AdapterFinder adapter_finder;

inline constexpr std::string_view no_libibverbs =
    "this program was built without SOFTHCA_LIBIBVERBS; link it with softhca::libibverbs";

} // namespace softhca::detail
