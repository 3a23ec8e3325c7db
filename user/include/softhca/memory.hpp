// SPDX-License-Identifier: MIT
// Protection domains, memory regions and memory windows.
#pragma once

#include <softhca/device.hpp>
#include <softhca/work.hpp>

namespace softhca {

class MemoryRegion;

/// For registering memory.
struct RegionOptions {
    /// The address by which requests name the first byte; by default its own. The two must have
    /// the same offset within a page.
    std::optional<std::uint64_t> iova{};
    /// Deregistration is quick, and takes effect only at ProtectionDomain::flush().
    bool relaxed = false;
    /// A write becomes visible only after all of the device's earlier writes.
    bool dmasync = false;
};

/// What ProtectionDomain::prefetch() brings in.
enum class Prefetch : std::uint8_t {
    read,     ///< Pages that requests can read.
    write,    ///< Pages that requests can write.
    no_fault, ///< Only the pages that the process has already, for reading.
};

/// Threads: all const functions may be called at once.
class ProtectionDomain : public detail::Owner {
public:
    /// An empty one.
    ProtectionDomain() = default;

    /// A QP can use only the regions and address handles of its own domain.
    explicit ProtectionDomain(const Device& device) {
        const auto& context = detail::Internals::state(device);
        ib_uverbs_alloc_pd request{};
        ib_uverbs_alloc_pd_resp response{};
        context->execute("allocate a protection domain",
                         {IB_USER_VERBS_CMD_ALLOC_PD, request, response});
        object_ = {context, response.pd_handle, IB_USER_VERBS_CMD_DEALLOC_PD};
    }

    /// Gives the memory keys, and pins it unless `access` has on_demand.
    template <class T, std::size_t Extent>
    MemoryRegion register_memory(std::span<T, Extent> memory, Access access,
                                 const RegionOptions& options = {}) const;

    /// A PD that the context's other process made. Dropping the result leaves it to that process.
    static ProtectionDomain import_handle(const Device& device, std::uint32_t handle) {
        const auto& context = detail::Internals::state(device);
        constexpr std::string_view action = "import a protection domain";
        context->require(Features::importing, action);
        std::array attributes{detail::handle_attribute(SOFTHCA_ATTR_CHECK_PD_HANDLE, handle)};
        context->call(action, SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_CHECK_PD, attributes,
                      "the context has none with that handle");
        ProtectionDomain pd;
        pd.object_ = {context, handle, IB_USER_VERBS_CMD_DEALLOC_PD, true};
        return pd;
    }

    /// All that the process maps, now or later, on demand. An offset in it is an address.
    MemoryRegion register_address_space(Access access) const;

    /// Part of a dma-buf, whose first byte requests name by `iova`. The two must have the same
    /// offset within a page. The descriptor may be closed afterwards.
    MemoryRegion register_dmabuf(int fd, std::uint64_t offset, std::size_t length, Access access,
                                 std::uint64_t iova = 0) const;

    /// Brings in pages of on-demand regions ahead of their use. Without `wait`, it is only advice.
    void prefetch(std::span<const Sge> ranges, Prefetch what = Prefetch::write,
                  bool wait = true) const {
        constexpr std::size_t most_at_once = UINT16_MAX / sizeof(Sge);
        constexpr std::string_view action = "prefetch pages";
        const detail::Context& context = *object_.context();
        context.require(Features::odp, action);
        std::uint64_t advice = detail::raw(what);
        std::uint32_t flags = wait ? 1 : 0;
        while (!ranges.empty()) {
            const auto part = ranges.first(std::min(ranges.size(), most_at_once));
            ranges = ranges.subspan(part.size());
            std::array attributes{
                detail::handle_attribute(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, handle()),
                detail::input_attribute(UVERBS_ATTR_ADVISE_MR_ADVICE, advice),
                detail::input_attribute(UVERBS_ATTR_ADVISE_MR_FLAGS, flags),
                detail::input_attribute(UVERBS_ATTR_ADVISE_MR_SGE_LIST,
                                        {const_cast<Sge*>(part.data()), part.size_bytes()})};
            if (const int error =
                    context.adapter
                        ? context.adapter->prefetch(handle(), detail::raw(what), wait, part)
                        : context.driver->method(UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR,
                                                 attributes))
                context.refuse(error, action,
                               error == EFAULT ? "a range is outside its region, or is not mapped"
                               : error == EINVAL || error == ENOENT || error == EPERM
                                   ? "each key must be of an on-demand region in this PD, with "
                                     "local_write if the pages are for writing"
                                   : "");
        }
    }

    /// Ends all access to the relaxed regions that have been deregistered, and unpins them.
    void flush() const {
        const detail::Context& context = *object_.context();
        constexpr std::string_view action = "flush a protection domain";
        context.require(Features::relaxed_mr, action);
        std::array attributes{detail::handle_attribute(SOFTHCA_ATTR_FLUSH_PD_HANDLE, handle())};
        context.call(action, SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_FLUSH_PD, attributes);
    }
};

/// What MemoryRegion::reregister() changes. The rest stays.
struct RegionChanges {
    std::optional<std::span<const std::byte>> memory{}; ///< Other memory.
    std::optional<std::uint64_t> iova{};                ///< Only together with memory.
    const ProtectionDomain* pd = nullptr;               ///< Another domain.
    std::optional<Access> access{};                     ///< Other rights.
};

/// Memory with its keys: pinned, unless its access has on_demand. The memory stays the caller's.
///
/// Threads: all const functions may be called at once.
class MemoryRegion : public detail::Owner {
public:
    /// An empty one.
    MemoryRegion() = default;

    /// The same as ProtectionDomain::register_memory().
    MemoryRegion(const ProtectionDomain& pd, const void* address, std::size_t length, Access access,
                 const RegionOptions& options = {})
        : address_(detail::address_of(address)), iova_(options.iova.value_or(address_)),
          length_(length), access_(access) {
        const auto& context = detail::Internals::object(pd).context();
        if (options.relaxed)
            context->require(Features::relaxed_mr, "register relaxed memory");
        if (options.dmasync)
            context->require(Features::dmasync, "register memory with DMASYNC");
        require_features(*context, access);

        ib_uverbs_reg_mr request{};
        request.start = address_;
        request.length = length;
        request.hca_va = iova_;
        request.pd_handle = pd.handle();
        request.access_flags = detail::raw(access);
        ib_uverbs_reg_mr_resp response{};
        softhca_reg_mr_req extra{};
        extra.flags = options.relaxed ? SOFTHCA_MR_RELAXED : 0;
        extra.attrs = options.dmasync ? SOFTHCA_MR_ATTR_DMASYNC : 0;
        const std::size_t extra_size =
            context->abi_minor >= 1 ? sizeof(extra) : offsetof(softhca_reg_mr_req, attrs);
        if (const int error = context->driver->execute(
                {IB_USER_VERBS_CMD_REG_MR, request, response, {&extra, extra_size}}))
            context->refuse(error, fmt::format("register {} bytes at {}", length, address),
                            diagnose(error, access));
        object_ = {context, response.mr_handle, IB_USER_VERBS_CMD_DEREG_MR};
        lkey_ = response.lkey;
        rkey_ = response.rkey;
    }

    /// A region that the context's other process made. Dropping the result leaves it to that
    /// process. The kernel tells neither its address, nor its access flags.
    static MemoryRegion import_handle(const ProtectionDomain& pd, std::uint32_t handle) {
        const auto& context = detail::Internals::object(pd).context();
        constexpr std::string_view action = "import a memory region";
        context->require(Features::importing, action);
        MemoryRegion region;
        std::uint64_t length = 0;
        std::array attributes{
            detail::handle_attribute(UVERBS_ATTR_QUERY_MR_HANDLE, handle),
            detail::output_attribute(UVERBS_ATTR_QUERY_MR_RESP_LKEY, region.lkey_),
            detail::output_attribute(UVERBS_ATTR_QUERY_MR_RESP_RKEY, region.rkey_),
            detail::output_attribute(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, length),
            detail::output_attribute(UVERBS_ATTR_QUERY_MR_RESP_IOVA, region.iova_)};
        context->call(action, UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR, attributes,
                      "the context has none with that handle");
        region.length_ = static_cast<std::size_t>(std::min<std::uint64_t>(length, SIZE_MAX));
        region.object_ = {context, handle, IB_USER_VERBS_CMD_DEREG_MR, true};
        return region;
    }

    /// The keys may change. After an error the region is as it was.
    void reregister(const RegionChanges& changes) {
        enum : std::uint32_t { translation = 1, domain = 2, rights = 4 };
        const detail::Context& context = *object_.context();
        constexpr std::string_view action = "register memory again";
        context.require(Features::rereg_mr, action);
        if (changes.iova && !changes.memory)
            context.refuse(EINVAL, action, "the iova can change only together with the memory");

        ib_uverbs_rereg_mr request{};
        request.mr_handle = handle();
        request.flags = (changes.memory ? translation : 0U) | (changes.pd ? domain : 0U) |
                        (changes.access ? rights : 0U);
        request.start = changes.memory ? detail::address_of(changes.memory->data()) : address_;
        request.length = changes.memory ? changes.memory->size() : length_;
        request.hca_va = changes.memory ? changes.iova.value_or(request.start) : iova_;
        request.pd_handle = changes.pd ? changes.pd->handle() : 0;
        const Access access = changes.access.value_or(access_);
        require_features(context, access);
        request.access_flags = detail::raw(access);
        ib_uverbs_rereg_mr_resp response{};
        if (const int error =
                context.driver->execute({IB_USER_VERBS_CMD_REREG_MR, request, response}))
            context.refuse(error, action, diagnose(error, access));
        address_ = request.start;
        iova_ = request.hca_va;
        length_ = static_cast<std::size_t>(request.length);
        access_ = access;
        lkey_ = response.lkey;
        rkey_ = response.rkey;
    }

    /// Null if the memory is not this process's.
    std::byte* data() const noexcept { return detail::to_pointer(address_); }
    /// In bytes.
    std::size_t size() const noexcept { return length_; }
    /// The address by which requests name its first byte.
    std::uint64_t iova() const noexcept { return iova_; }
    /// As it was registered.
    Access access() const noexcept { return access_; }
    /// The key for local requests.
    std::uint32_t lkey() const noexcept { return lkey_; }
    /// The key for a peer's requests.
    std::uint32_t rkey() const noexcept { return rkey_; }

    /// The adapter checks the bounds, when a request uses the slice.
    Sge slice(std::uint64_t offset, std::uint32_t length) const noexcept {
        return {iova_ + offset, length, lkey_};
    }

    /// What a peer needs to reach the byte at `offset`.
    RemoteAddress remote(std::uint64_t offset = 0) const noexcept {
        return {iova_ + offset, rkey_};
    }

private:
    static void require_features(const detail::Context& context, Access access) {
        if (has(access, Access::on_demand))
            context.require(Features::odp, "register memory on demand");
        if (has(access, Access::flush_global))
            context.require(Features::flush, "register memory for FLUSH");
    }

    static std::string diagnose(int error, Access access) {
        const bool writes = has(access, Access::remote_write) || has(access, Access::remote_atomic);
        if (error == ENOMEM || error == EPERM)
            return detail::memlock_advice();
        if (error == EFAULT)
            return "the range is not mapped, or is read-only and the access flags allow writing";
        if (error == EBUSY)
            return "a memory window is bound to the region";
        if (error == EINVAL && writes && !has(access, Access::local_write))
            return "remote_write and remote_atomic need local_write too";
        if (error == EINVAL)
            return "the length must be at most 1 TiB, the access flags known, and the "
                   "iova at the same offset in its page as the address";
        return error == EOPNOTSUPP ? "an access flag is not supported" : "";
    }

    std::uint64_t address_ = 0;
    std::uint64_t iova_ = 0;
    std::size_t length_ = 0;
    Access access_ = Access::none;
    std::uint32_t lkey_ = 0;
    std::uint32_t rkey_ = 0;

    friend class ProtectionDomain;
    friend class DeviceMemory;
};

template <class T, std::size_t Extent>
MemoryRegion ProtectionDomain::register_memory(std::span<T, Extent> memory, Access access,
                                               const RegionOptions& options) const {
    return {*this, memory.data(), memory.size_bytes(), access, options};
}

inline MemoryRegion ProtectionDomain::register_address_space(Access access) const {
    return {*this, nullptr, SIZE_MAX, access | Access::on_demand};
}

inline MemoryRegion ProtectionDomain::register_dmabuf(int fd, std::uint64_t offset,
                                                      std::size_t length, Access access,
                                                      std::uint64_t iova) const {
    const auto& context = object_.context();
    constexpr std::string_view action = "register a dma-buf";
    context->require(Features::dmabuf, action);
    MemoryRegion region;
    region.iova_ = iova;
    region.length_ = length;
    region.access_ = access;
    std::uint64_t size = length;
    std::array attributes{
        detail::handle_attribute(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, 0),
        detail::handle_attribute(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, handle()),
        detail::input_attribute(UVERBS_ATTR_REG_DMABUF_MR_OFFSET, offset),
        detail::input_attribute(UVERBS_ATTR_REG_DMABUF_MR_LENGTH, size),
        detail::input_attribute(UVERBS_ATTR_REG_DMABUF_MR_IOVA, iova),
        detail::input_attribute(UVERBS_ATTR_REG_DMABUF_MR_FD, fd),
        detail::input_attribute(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, access),
        detail::output_attribute(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, region.lkey_),
        detail::output_attribute(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, region.rkey_)};
    if (const int error =
            context->driver->method(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, attributes))
        context->refuse(error, action,
                        error == EOPNOTSUPP ? "it is not from udmabuf or the system heap"
                        : error == EACCES   ? "it is read-only, and the access flags allow writing"
                        : error == EINVAL
                            ? "the descriptor must be a dma-buf's, the range inside it, the access "
                              "flags valid, and the iova at the same offset in its page"
                            : "");
    region.object_ = {context, static_cast<std::uint32_t>(attributes[0].data),
                      IB_USER_VERBS_CMD_DEREG_MR};
    return region;
}

/// Whom a memory window serves.
enum class WindowType : std::uint8_t {
    type_1 = 1, ///< For all QPs of the PD. A bind replaces the one before.
    type_2 = 2, ///< For the QP that bound it, until it is invalidated.
};

/// Remote access to part of a region, given and taken away by work requests.
///
/// Threads: one at a time.
class MemoryWindow : public detail::Owner {
public:
    /// An empty one.
    MemoryWindow() = default;

    /// It gives no access until it is bound.
    MemoryWindow(const ProtectionDomain& pd, WindowType type) : type_(type) {
        const auto& context = detail::Internals::object(pd).context();
        constexpr std::string_view action = "allocate a memory window";
        context->require(Features::mw, action);
        ib_uverbs_alloc_mw request{};
        request.pd_handle = pd.handle();
        request.mw_type = detail::raw(type);
        ib_uverbs_alloc_mw_resp response{};
        context->execute(action, {IB_USER_VERBS_CMD_ALLOC_MW, request, response},
                         "the type must be 1 or 2");
        object_ = {context, response.mw_handle, IB_USER_VERBS_CMD_DEALLOC_MW};
        rkey_ = response.rkey;
    }

    /// As it was made.
    WindowType type() const noexcept { return type_; }
    /// The key of the latest next_binding().
    std::uint32_t rkey() const noexcept { return rkey_; }

    /// Takes a fresh key, and gives what QueuePair::bind() needs to make it valid.
    WindowBinding next_binding(const MemoryRegion& region, std::uint64_t offset,
                               std::uint64_t length, Access access) noexcept {
        rkey_ = next_key(rkey_);
        return {region.iova() + offset, length, region.lkey(), rkey_, access};
    }

private:
    WindowType type_ = WindowType::type_1;
    std::uint32_t rkey_ = 0;
};

} // namespace softhca
