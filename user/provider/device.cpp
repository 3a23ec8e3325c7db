// SPDX-License-Identifier: MIT
// The provider's entry point, its contexts, and the queries of the device and its port.
#include <cstdio>
#include <cstring>
#include <vector>

#include <rdma/ib_user_ioctl_verbs.h>

#include "objects.hpp"

namespace softhca::provider {
namespace {

void copy_limits(const DeviceAttributes& from, ibv_device_attr& to) noexcept {
    detail::ibv::copy_limits(from, to);
    fmt::format_to_n(to.fw_ver, sizeof(to.fw_ver) - 1, "{}.{}.{}", from.fw_ver >> 32 & 0xffff,
                     from.fw_ver >> 16 & 0xffff, from.fw_ver & 0xffff);
}

/// The caller's struct may be shorter or longer than this build's.
int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attr, std::size_t size) noexcept {
    return to_errno([&] {
        check_bits("the query's comp_mask", input != nullptr ? input->comp_mask : 0, 0);
        if (size < sizeof(ibv_device_attr))
            detail::fail(EINVAL, "{} bytes are too few for the device's attributes", size);

        const DeviceAttributes found = device_of(context)->query();
        ibv_device_attr_ex all{};
        copy_limits(found, all.orig_attr);
        all.device_cap_flags_ex = found.device_cap_flags_ex;
        all.completion_timestamp_mask = found.timestamp_mask;
        all.hca_core_clock = found.clock_khz;
        const auto& paging = found.odp_caps.per_transport_caps;
        all.odp_caps = {found.odp_caps.general_caps,
                        {paging.rc_odp_caps, paging.uc_odp_caps, paging.ud_odp_caps}};
        all.xrc_odp_caps = found.xrc_odp_caps;
        all.max_dm_size = found.max_dm_size;
        all.phys_port_cnt_ex = found.phys_port_cnt;
        std::memset(attr, 0, size);
        std::memcpy(attr, &all, std::min(size, sizeof(all)));
    });
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* attr) noexcept {
    return to_errno([&] {
        const PortAttributes port = device_of(context)->query_port(number);
        attr->state = static_cast<ibv_port_state>(port.state);
        attr->max_mtu = static_cast<ibv_mtu>(port.max_mtu);
        attr->active_mtu = static_cast<ibv_mtu>(port.active_mtu);
        attr->gid_tbl_len = static_cast<int>(port.gid_table_length);
        attr->port_cap_flags = port.capabilities;
        attr->max_msg_sz = port.max_message_size;
        attr->bad_pkey_cntr = port.bad_pkey_count;
        attr->qkey_viol_cntr = port.qkey_violation_count;
        attr->pkey_tbl_len = port.pkey_table_length;
        attr->lid = port.lid;
        attr->sm_lid = port.sm_lid;
        attr->lmc = port.lmc;
        attr->max_vl_num = port.max_vl_count;
        attr->sm_sl = port.sm_sl;
        attr->subnet_timeout = port.subnet_timeout;
        attr->init_type_reply = port.init_type_reply;
        attr->active_width = port.active_width;
        attr->active_speed = port.active_speed;
        attr->phys_state = port.physical_state;
        attr->link_layer = port.link_layer;
        attr->flags = port.flags;
        attr->port_cap_flags2 = port.capabilities2;
    });
}

int query_port_speed(ibv_context* context, std::uint32_t number, std::uint64_t* speed) noexcept {
    return to_errno([&] {
        constexpr std::uint32_t unit = 100; // Mb/s
        const auto port = static_cast<std::uint8_t>(std::min<std::uint32_t>(number, UINT8_MAX));
        *speed = device_of(context)->port_speed(port) / unit;
    });
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) noexcept {
    return to_errno([&] {
        Device& device = *device_of(context);
        check_bits("the values' comp_mask", values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
        detail::Internals::state(device)->require(Features::timestamps, "read the device clock");
        if (values->comp_mask == 0)
            return;

        // Hardware gives the whole count in tv_nsec, and callers rely on it. That needs 64 bits.
        const std::uint64_t ticks = device.clock();
        const std::uint64_t seconds = sizeof(long) < sizeof(ticks) ? ticks / 1'000'000'000 : 0;
        values->raw_clock.tv_sec = static_cast<time_t>(seconds);
        values->raw_clock.tv_nsec = static_cast<long>(ticks - seconds * 1'000'000'000);
    });
}

void free_context(ibv_context* context) noexcept {
    const detail::NoCancellation guard;
    delete device_of(context);
    Library::get().delete_context(context);
}

std::vector<Implementation> all_ops() {
    std::vector<Implementation> ops{
        {"free_context", free_context},       {"query_device_ex", query_device_ex},
        {"query_port", query_port},           {"query_port_speed", query_port_speed},
        {"query_rt_values", query_rt_values},
    };
    for (const auto group : {memory_ops(), region_ops(), cq_ops(), queue_ops(), post_ops()})
        ops.insert(ops.end(), group.begin(), group.end());
    return ops;
}

Device open_device(ibv_context* context) {
    Device device = Device::from_fd(context->cmd_fd);
    context->async_fd = detail::Internals::state(device)->async_events.release();
    return device;
}

/// libibverbs opens the event file of an imported context itself, afterwards.
Device import_device(ibv_context* context) {
    Device device = Device::import_fd(context->cmd_fd);
    detail::Context& state = *detail::Internals::state(device);
    state.async_events = {};
    static_cast<detail::ImportedDriver&>(*state.driver).follow_event_file(context->async_fd);
    return device;
}

void* make_context(ibv_device* device, int cmd_fd, Device (*open)(ibv_context*)) noexcept {
    const detail::NoCancellation guard;
    ibv_context* context = Library::get().new_context(device, cmd_fd);
    if (context == nullptr)
        return nullptr;

    int error = ENOMEM;
    try {
        Library::get().set_ops(context, all_ops());
        device_of(context) = std::make_unique<Device>(open(context)).release();
        context->num_comp_vectors = static_cast<int>(device_of(context)->completion_vectors());
        return Library::get().start_of(context);
    } catch (const std::system_error& refusal) {
        // All that most programs would say is that they got no context.
        std::fprintf(stderr, "softhca: %s\n", refusal.what());
        error = refusal.code().value();
    } catch (const std::bad_alloc&) {
    }
    free_context(context);
    errno = error;
    return nullptr;
}

void* alloc_context(ibv_device* device, int cmd_fd, void* /*private_data*/) noexcept {
    return make_context(device, cmd_fd, open_device);
}

void* import_context(ibv_device* device, int cmd_fd) noexcept {
    return make_context(device, cmd_fd, import_device);
}

abi::Device* alloc_device(void* /*sysfs_device*/) noexcept {
    // Without this, libibverbs would hide IBV_ACCESS_RELAXED_ORDERING from the module.
    return create<abi::Device>([](abi::Device& device) {
        device.core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
    });
}

// The id comes by netlink. Where that is unavailable, the modalias serves.
constexpr std::array<abi::MatchEntry, 3> match_table{{
    {.key = {.driver_id = SOFTHCA_DRIVER_ID}, .kind = abi::MatchEntry::driver_id},
    {.key = {.modalias = "platform:" SOFTHCA_DRIVER_NAME}, .kind = abi::MatchEntry::modalias},
    {},
}};

constexpr abi::Driver driver{
    .name = SOFTHCA_DRIVER_NAME,
    .min_abi_version = SOFTHCA_ABI_MAJOR,
    .max_abi_version = SOFTHCA_ABI_MAJOR,
    .match_table = match_table.data(),
    .alloc_context = alloc_context,
    .import_context = import_context,
    .alloc_device = alloc_device,
    .uninit_device = [](abi::Device* device) { delete device; },
};

[[gnu::constructor]] void register_provider() noexcept {
    const detail::NoCancellation guard;
    try {
        Library::get().register_driver(driver);
    } catch (const std::exception& reason) {
        std::fprintf(stderr,
                     "softhca: declining all devices under this libibverbs: %s; the provider "
                     "supports rdma-core %d to %d\n",
                     reason.what(), abi::releases.front().first, abi::releases.back().last);
    }
}

} // namespace
} // namespace softhca::provider
