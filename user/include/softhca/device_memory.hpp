// SPDX-License-Identifier: MIT
// Memory that belongs to the adapter.
#pragma once

#include <softhca/memory.hpp>

namespace softhca {

/// Part of the HCA's own memory, zeroed. A program reaches it by copies, and requests through
/// regions. It must outlive those regions.
///
/// Threads: all const functions may be called at once.
class DeviceMemory : public detail::Owner {
public:
    /// An empty one.
    DeviceMemory() = default;

    /// It starts at a multiple of 2 to the power `log_alignment`, which is at most a page.
    DeviceMemory(const Device& device, std::size_t length, std::uint32_t log_alignment = 0) {
        const auto& context = detail::Internals::state(device);
        constexpr std::string_view action = "allocate device memory";
        context->require(Features::dm, action);
        std::uint64_t size = length;
        std::array attributes{
            detail::handle_attribute(UVERBS_ATTR_ALLOC_DM_HANDLE, 0),
            detail::input_attribute(UVERBS_ATTR_ALLOC_DM_LENGTH, size),
            detail::input_attribute(UVERBS_ATTR_ALLOC_DM_ALIGNMENT, log_alignment)};
        if (const int error =
                context->driver->method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, attributes))
            context->refuse(error, action,
                            error == EINVAL || error == ENOMEM
                                ? fmt::format("the HCA has {} bytes for all its users, which "
                                              "count against the memlock limit, aligned to a page "
                                              "at most",
                                              int{SOFTHCA_MAX_DM})
                                : "");
        object_ = {context, static_cast<std::uint32_t>(attributes[0].data),
                   detail::Object::free_dm};
        map(action);
    }

    /// Memory that the context's other process allocated. Dropping the result leaves it to that
    /// process.
    static DeviceMemory import_handle(const Device& device, std::uint32_t handle) {
        const auto& context = detail::Internals::state(device);
        constexpr std::string_view action = "import device memory";
        context->require(Features::importing, action);
        DeviceMemory memory;
        memory.object_ = {context, handle, detail::Object::free_dm, true};
        memory.map(action);
        return memory;
    }

    /// In bytes.
    std::size_t size() const noexcept { return size_; }

    /// Copies into it. As on hardware, offsets and lengths are multiples of 4. The errors are
    /// invalid_argument if they are not, bad_address beyond the end, and operation_not_permitted in
    /// a child of fork().
    [[nodiscard]] std::errc copy_in(std::uint64_t offset,
                                    std::span<const std::byte> from) const noexcept {
        const std::errc error = check(offset, from.size());
        if (error == std::errc{})
            std::copy_n(from.data(), from.size(), at(offset));
        return error;
    }

    /// Copies out of it, with the same rules.
    [[nodiscard]] std::errc copy_out(std::uint64_t offset, std::span<std::byte> to) const noexcept {
        const std::errc error = check(offset, to.size());
        if (error == std::errc{})
            std::copy_n(at(offset), to.size(), to.data());
        return error;
    }

    /// The region is zero-based: requests name its first byte as 0.
    MemoryRegion register_in(const ProtectionDomain& pd, std::uint64_t offset, std::size_t length,
                             Access access) const {
        const auto& context = detail::Internals::object(pd).context();
        MemoryRegion::require_features(*context, access);
        MemoryRegion region;
        region.length_ = length;
        region.access_ = access | Access::zero_based;
        std::uint64_t size = length;
        std::array attributes{
            detail::handle_attribute(UVERBS_ATTR_REG_DM_MR_HANDLE, 0),
            detail::handle_attribute(UVERBS_ATTR_REG_DM_MR_PD_HANDLE, pd.handle()),
            detail::handle_attribute(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, handle()),
            detail::input_attribute(UVERBS_ATTR_REG_DM_MR_OFFSET, offset),
            detail::input_attribute(UVERBS_ATTR_REG_DM_MR_LENGTH, size),
            detail::input_attribute(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS, region.access_),
            detail::output_attribute(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, region.lkey_),
            detail::output_attribute(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, region.rkey_)};
        context->call("register device memory", UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG,
                      attributes, "the range must be inside it, and the access flags valid");
        region.object_ = {context, static_cast<std::uint32_t>(attributes[0].data),
                          IB_USER_VERBS_CMD_DEREG_MR};
        return region;
    }

private:
    void map(std::string_view action) {
        const detail::Context& context = *object_.context();
        softhca_dm_resp place{};
        std::array attributes{detail::handle_attribute(SOFTHCA_ATTR_QUERY_DM_HANDLE, handle()),
                              detail::output_attribute(SOFTHCA_ATTR_QUERY_DM_RESP, place)};
        context.call(action, SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_QUERY_DM, attributes,
                     "the context has none with that handle");
        if (const int error = context.driver->map(place.mmap_offset, place.mmap_size, true, bytes_))
            context.refuse(error, action);
        size_ = place.length;
    }

    std::errc check(std::uint64_t offset, std::size_t length) const noexcept {
        if (!object_ || offset > size_ || length > size_ - offset)
            return std::errc::bad_address;
        if ((offset | length) % 4 != 0)
            return std::errc::invalid_argument;
        return bytes_.is_inherited() ? std::errc::operation_not_permitted : std::errc{};
    }

    std::byte* at(std::uint64_t offset) const noexcept {
        return bytes_.get() + static_cast<std::size_t>(offset);
    }

    detail::Mapping bytes_;
    std::size_t size_ = 0;
};

} // namespace softhca
