// SPDX-License-Identifier: MIT
// What the objects of one open device share, and the ownership of a kernel object.
#pragma once

#include <softhca/detail/adapter.hpp>
#include <softhca/detail/discovery.hpp>
#include <softhca/detail/log.hpp>
#include <softhca/detail/qp_commands.hpp>
#include <softhca/detail/send_entry.hpp>
#include <softhca/detail/sync.hpp>

#include <sys/resource.h>

#include <mutex>

namespace softhca::detail {

inline std::string feature_names(Features features) {
    std::string names;
#define SOFTHCA_APPEND_NAME(id, bit, name, minor)                                                  \
    if ((raw(features) & SOFTHCA_FEATURE_##id) != 0)                                               \
        names += names.empty() ? (name) : " " name;
    SOFTHCA_FEATURE_LIST(SOFTHCA_APPEND_NAME)
#undef SOFTHCA_APPEND_NAME
    return names.empty() ? "none" : names;
}

/// What a failed creation may have unmapped again.
inline constexpr long spare_mappings = 8;

inline long count_mappings() noexcept {
    const NoCancellation guard;
    const Fd file(::open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
    std::array<char, 4096> text{};
    long lines = 0;
    for (ssize_t length = 0; (length = ::read(file.get(), text.data(), text.size())) > 0;)
        lines += std::count(text.begin(), text.begin() + length, '\n');
    return lines;
}

/// Why a queue or a region could not be created, after ENOMEM.
inline std::string memlock_advice() {
    if (const long limit = read_number("/proc/sys/vm/max_map_count", 0);
        limit != 0 && count_mappings() + spare_mappings >= limit)
        return fmt::format("each queue is a mapping, and a process may have {} of them; raise "
                           "that with sysctl vm.max_map_count, or set SOFTHCA_MODE=kernel",
                           limit);
    constexpr rlim64_t kib = 1024;
    rlimit64 limit{};
    if (::getrlimit64(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM64_INFINITY)
        return "memory is short, or the HCA has as many as it allows";
    const bool whole = limit.rlim_cur != 0 && limit.rlim_cur % (kib * kib) == 0;
    return fmt::format("queues and registered memory count against the memlock limit, which is "
                       "{} {}; raise it with ulimit -l",
                       limit.rlim_cur / (whole ? kib * kib : kib), whole ? "MiB" : "KiB");
}

class SetPool;

/// By default softhca's.
struct Limits {
    std::uint32_t max_wr = SOFTHCA_MAX_WR;
    std::uint32_t max_sge = SOFTHCA_MAX_SGE;
    std::uint32_t max_cqe = SOFTHCA_MAX_CQE;
    std::uint32_t max_srq_wr = SOFTHCA_MAX_WR;
    std::uint32_t max_srq_sge = SOFTHCA_MAX_SGE;
    std::uint8_t max_rd_atomic = SOFTHCA_MAX_RD_ATOMIC;

    /// The default fits any adapter. What is more than that is left to be refused.
    std::uint8_t lower_rd_atomic(std::uint8_t wanted) const noexcept {
        return wanted > SOFTHCA_MAX_RD_ATOMIC ? wanted : std::min(wanted, max_rd_atomic);
    }
};

struct Context {
    std::unique_ptr<Driver> driver;
    /// The driver again, if it is that of libibverbs.
    Adapter* adapter = nullptr;
    Transport transport = Transport::infiniband;
    Limits limits;
    /// The driver flushes a QP once, as it fails, and never completes what is posted afterwards.
    bool loses_late_requests = false;
    std::string name;
    Fd async_events;
    Mapping page;
    Features features = Features::none;
    std::uint16_t abi_minor = 0;
    std::uint32_t max_inline = 0;
    std::uint32_t completion_vectors = 0;
    bool locking = true;
    /// How many uses of a key go to the engine before it is mapped.
    std::uint8_t map_after = 0;
    /// From the device page, which a child of fork() does not inherit.
    std::uint64_t clock_offset = 0;
    mutable std::mutex sets_lock;
    mutable std::weak_ptr<SetPool> sets;

    bool maps_rings() const noexcept { return has(features, Features::mapped_rings); }

    const softhca_device_page& device_page() const noexcept {
        return *reinterpret_cast<const softhca_device_page*>(page.get());
    }

    std::uint64_t clock() const noexcept { return monotonic_ns() + clock_offset; }

    bool is_removed() const noexcept {
        if (page && !page.is_inherited())
            return load_relaxed(device_page().removed) != 0;
        ib_uverbs_query_device request{};
        ib_uverbs_query_device_resp response{};
        return driver->execute({IB_USER_VERBS_CMD_QUERY_DEVICE, request, response}) != 0;
    }

    /// What a QP of that type can post here.
    std::uint32_t opcodes(QpType type) const noexcept {
        const std::uint32_t lacking = transport == Transport::iwarp ? immediate_opcodes : 0;
        return opcodes_of(type) & ~opcodes_lacking(features) & ~lacking;
    }

    PortAttributes query_port(std::uint8_t number) const {
        PortAttributes port{};
        const int error =
            adapter ? adapter->query_port(number, port) : query_own_port(number, port);
        if (error != 0)
            refuse(error, "query the port", error == EINVAL ? ports_in_words() : "");
        return port;
    }

    int query_own_port(std::uint64_t number, PortAttributes& port) const noexcept {
        // ib_uverbs_query_port_resp_ex, whose header would hide libibverbs' newer copy of itself.
        struct {
            ib_uverbs_query_port_resp legacy_resp;
            std::uint16_t port_cap_flags2;
            std::array<std::uint8_t, 6> reserved;
        } response{};
        std::array attributes{input_attribute(UVERBS_ATTR_QUERY_PORT_PORT_NUM, number),
                              output_attribute(UVERBS_ATTR_QUERY_PORT_RESP, response)};
        const int error =
            driver->method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, attributes);
        port = decode_port(response.legacy_resp);
        port.capabilities2 = response.port_cap_flags2;
        return error;
    }

    std::uint8_t port_count() const {
        ib_uverbs_query_device request{};
        ib_uverbs_query_device_resp response{};
        execute("query the device", {IB_USER_VERBS_CMD_QUERY_DEVICE, request, response});
        return response.phys_port_cnt;
    }

    /// For a port number that was refused.
    std::string ports_in_words() const {
        const unsigned count = port_count();
        return count == 1 ? "the HCA has only port 1"
                          : fmt::format("the HCA has ports 1 to {}", count);
    }

    /// A file in the HCA's sysfs directory, which follows a rename. Empty once it is removed.
    std::string attribute(std::string_view file) const {
        return read_line(
            fmt::format("{}/{}", hca_directory(uverbs_attribute(driver->fd(), "ibdev")), file));
    }

    /// Throws "NAME: cannot ACTION: CAUSE".
    [[noreturn, gnu::cold]] void refuse(int error, std::string_view action,
                                        std::string_view cause = {}) const {
        if (error == EOPNOTSUPP && adapter && cause.empty())
            cause = "the adapter's driver does not support that";
        else if (error == EIO || error == ENODEV)
            cause = attribute("device/fatal") == "1"
                        ? "the HCA has failed; remove it and add it again"
                        : "the HCA has been removed";
        else if (error == EAGAIN && cause.empty())
            cause = "the limit of this process's rdma cgroup is reached; see its rdma.max";
        else if (error == EBADF && driver->fd() < 0)
            cause = "the device has been closed";
        fail(error, "{}: cannot {}{}{}", name, action, cause.empty() ? "" : ": ", cause);
    }

    /// For commands that fail only for want of a device, of room or of a valid argument.
    void execute(std::string_view action, const Command& command,
                 std::string_view if_invalid = {}) const {
        const int error = driver->execute(command);
        if (error == ENOMEM)
            refuse(error, action, "memory is short, or the HCA has as many as it allows");
        if (error != 0)
            refuse(error, action, error == EINVAL ? if_invalid : "");
    }

    /// For methods that fail only for want of a device or of a valid argument.
    void call(std::string_view action, unsigned object, unsigned method,
              std::span<ib_uverbs_attr> attributes, std::string_view if_invalid = {}) const {
        if (const int error = driver->method(object, method, attributes))
            refuse(error, action, error == EINVAL || error == ENOENT ? if_invalid : "");
    }

    void require(Features needed, std::string_view action) const {
        if (has(features, needed))
            return;
        refuse(EOPNOTSUPP, action,
               fmt::format(
                   "this context lacks the feature '{}'; see {}", feature_names(needed & ~features),
                   adapter ? "Device::features()" : hca_directory(name) + "/device/features"));
    }
};

/// A uverbs object, destroyed with this. One that the kernel refuses to destroy then, because it is
/// in use, lasts until the device is closed.
class Object {
public:
    /// In place of a command: device memory has only a method.
    static constexpr std::uint32_t free_dm = ~0U;

    Object() = default;
    /// One that is `imported` is destroyed only by destroy().
    Object(std::shared_ptr<Context> context, std::uint32_t handle, std::uint32_t destroyer,
           bool imported = false) noexcept
        : context_(std::move(context)), handle_(handle), destroyer_(destroyer),
          imported_(imported) {}
    Object(Object&&) noexcept = default;
    Object& operator=(Object other) noexcept {
        std::swap(context_, other.context_);
        std::swap(handle_, other.handle_);
        std::swap(destroyer_, other.destroyer_);
        std::swap(imported_, other.imported_);
        std::swap(birthplace_, other.birthplace_);
        return *this;
    }
    ~Object() {
        if (const int error = imported_ ? 0 : destroy())
            debug(Log::error, "{}: object {} outlives its owner (errno {})", context_->name,
                  handle_, error);
    }

    /// Returns an errno, and then the object is as it was.
    int destroy(EventCounts* counts = nullptr) noexcept {
        if (!context_)
            return 0;
        const int error = is_inherited() ? 0 : execute_destroyer(counts);
        // Objects go with their HCA, and with their context.
        if (error != 0 && error != EIO && error != EBADF)
            return error;
        context_.reset();
        return 0;
    }

    explicit operator bool() const noexcept { return context_ != nullptr; }
    bool is_inherited() const noexcept { return !birthplace_.is_here(); }
    std::uint32_t handle() const noexcept { return handle_; }

    const std::shared_ptr<Context>& context() const {
        if (!context_)
            fail(EINVAL, "an object that is empty, moved from or destroyed was used");
        return context_;
    }

private:
    int execute_destroyer(EventCounts* counts) noexcept {
        if (destroyer_ == free_dm) {
            std::array attributes{handle_attribute(UVERBS_ATTR_FREE_DM_HANDLE, handle_)};
            return context_->driver->method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, attributes);
        }
        const bool is_cq = destroyer_ == IB_USER_VERBS_CMD_DESTROY_CQ;
        if (!is_cq && destroyer_ != IB_USER_VERBS_CMD_DESTROY_QP &&
            destroyer_ != IB_USER_VERBS_CMD_DESTROY_SRQ)
            return context_->driver->execute({destroyer_, handle_});

        // The three requests are alike. Only a CQ's response has two counts.
        ib_uverbs_destroy_cq request{0, handle_, 0};
        std::array<std::uint32_t, 2> events{};
        const int error = context_->driver->execute({destroyer_, request, events});
        if (counts)
            *counts = is_cq ? EventCounts{events[0], events[1]} : EventCounts{0, events[0]};
        return error;
    }

    std::shared_ptr<Context> context_;
    std::uint32_t handle_ = 0;
    std::uint32_t destroyer_ = 0;
    bool imported_ = false;
    Birthplace birthplace_;
};

/// What the owners of objects with no queue have in common.
class Owner {
public:
    explicit operator bool() const noexcept { return static_cast<bool>(object_); }
    /// The kernel's name for the object within its context.
    std::uint32_t handle() const noexcept { return object_.handle(); }
    /// Leaves this empty. After an error, such as EBUSY, the object is as it was.
    [[nodiscard]] std::error_code destroy() noexcept { return to_code(object_.destroy()); }

protected:
    Object object_;

    friend struct Internals;
};

/// The way in to an owner's state, for the runtime's other parts and the provider.
struct Internals {
    static const Object& object(const Owner& owner) noexcept { return owner.object_; }

    template <class T>
    static auto& state(T& owner) {
        if (!owner.state_)
            fail(EINVAL, "an object that is empty, moved from or destroyed was used");
        return owner.state_;
    }
};

} // namespace softhca::detail
