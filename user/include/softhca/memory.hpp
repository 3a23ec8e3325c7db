// SPDX-License-Identifier: MIT
// Protection domains, memory regions and memory windows.
#pragma once

#include <softhca/device.hpp>
#include <softhca/work.hpp>

namespace softhca {

class MemoryRegion;

struct RegionOptions {
    /// The address by which requests name the first byte; by default its own. The two must have
    /// the same offset within a page.
    std::optional<std::uint64_t> iova{};
    /// Deregistration is quick, and takes effect only at ProtectionDomain::flush().
    bool relaxed = false;
    /// A write becomes visible only after all of the device's earlier writes.
    bool dmasync = false;
};

/// Threads: all const functions may be called at once.
class ProtectionDomain : public detail::Owner {
public:
    ProtectionDomain() = default;

    explicit ProtectionDomain(const Device& device) {
        const auto& context = detail::Internals::state(device);
        ib_uverbs_alloc_pd request{};
        ib_uverbs_alloc_pd_resp response{};
        context->execute("allocate a protection domain",
                         {IB_USER_VERBS_CMD_ALLOC_PD, request, response});
        object_ = {context, response.pd_handle, IB_USER_VERBS_CMD_DEALLOC_PD};
    }

    template <class T, std::size_t Extent>
    MemoryRegion register_memory(std::span<T, Extent> memory, Access access,
                                 const RegionOptions& options = {}) const;

    /// Ends all access to the relaxed regions that have been deregistered, and unpins them.
    void flush() const {
        const detail::Context& context = *object_.context();
        constexpr std::string_view action = "flush a protection domain";
        context.require(Features::relaxed_mr, action);
        std::array attributes{detail::handle_attribute(SOFTHCA_ATTR_FLUSH_PD_HANDLE, handle())};
        if (const int error =
                context.driver->method(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_FLUSH_PD, attributes))
            context.refuse(error, action);
    }
};

/// What MemoryRegion::reregister() changes. The rest stays.
struct RegionChanges {
    std::optional<std::span<const std::byte>> memory{};
    std::optional<std::uint64_t> iova{}; ///< Only together with memory.
    const ProtectionDomain* pd = nullptr;
    std::optional<Access> access{};
};

/// Pinned memory with its keys. The memory itself stays the caller's.
///
/// Threads: all const functions may be called at once.
class MemoryRegion : public detail::Owner {
public:
    MemoryRegion() = default;

    MemoryRegion(const ProtectionDomain& pd, const void* address, std::size_t length, Access access,
                 const RegionOptions& options = {})
        : address_(detail::address_of(address)), iova_(options.iova.value_or(address_)),
          length_(length), access_(access) {
        const auto& context = detail::Internals::object(pd).context();
        if (options.relaxed)
            context->require(Features::relaxed_mr, "register relaxed memory");
        if (options.dmasync)
            context->require(Features::dmasync, "register memory with DMASYNC");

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

    std::byte* data() const noexcept { return detail::to_pointer(address_); }
    std::size_t size() const noexcept { return length_; }
    std::uint64_t iova() const noexcept { return iova_; }
    Access access() const noexcept { return access_; }
    std::uint32_t lkey() const noexcept { return lkey_; }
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
};

template <class T, std::size_t Extent>
MemoryRegion ProtectionDomain::register_memory(std::span<T, Extent> memory, Access access,
                                               const RegionOptions& options) const {
    return {*this, memory.data(), memory.size_bytes(), access, options};
}

enum class WindowType : std::uint8_t {
    type_1 = 1, ///< For all QPs of the PD. A bind replaces the one before.
    type_2 = 2, ///< For the QP that bound it, until it is invalidated.
};

/// Remote access to part of a region, given and taken away by work requests.
///
/// Threads: one at a time.
class MemoryWindow : public detail::Owner {
public:
    MemoryWindow() = default;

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
