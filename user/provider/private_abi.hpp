// SPDX-License-Identifier: MIT
// What libibverbs expects of a provider, in rdma-core 39 to 65. That interface is private and its
// header is not installed, so the few layouts that matter are stated here, and nowhere else.
// To support a new release, compare its libibverbs/driver.h and add to releases and added_ops.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <infiniband/verbs.h>

namespace softhca::provider::abi {

/// A run of rdma-core releases with the same layouts.
struct Release {
    int first;
    int last;
    /// The N of IBVERBS_PRIVATE_N, of verbs_register_driver_N and of libsofthca-rdmavN.so.
    int number;
};

inline constexpr std::array<Release, 6> releases{{
    {39, 56, 34},
    {57, 58, 57},
    {59, 61, 59},
    {62, 63, 59},
    {64, 64, 64},
    {65, 65, 65},
}};

/// verbs_context_ops is an array of function pointers, sorted by name. These are in release 39.
// clang-format off
inline constexpr auto base_ops = std::to_array<std::string_view>({
    "advise_mr", "alloc_dm", "alloc_mw", "alloc_null_mr", "alloc_parent_domain", "alloc_pd",
    "alloc_td", "async_event", "attach_counters_point_flow", "attach_mcast", "bind_mw",
    "close_xrcd", "cq_event", "create_ah", "create_counters", "create_cq", "create_cq_ex",
    "create_flow", "create_flow_action_esp", "create_qp", "create_qp_ex", "create_rwq_ind_table",
    "create_srq", "create_srq_ex", "create_wq", "dealloc_mw", "dealloc_pd", "dealloc_td",
    "dereg_mr", "destroy_ah", "destroy_counters", "destroy_cq", "destroy_flow",
    "destroy_flow_action", "destroy_qp", "destroy_rwq_ind_table", "destroy_srq", "destroy_wq",
    "detach_mcast", "free_context", "free_dm", "get_srq_num", "import_dm", "import_mr",
    "import_pd", "modify_cq", "modify_flow_action_esp", "modify_qp", "modify_qp_rate_limit",
    "modify_srq", "modify_wq", "open_qp", "open_xrcd", "poll_cq", "post_recv", "post_send",
    "post_srq_ops", "post_srq_recv", "query_device_ex", "query_ece", "query_port", "query_qp",
    "query_qp_data_in_order", "query_rt_values", "query_srq", "read_counters", "reg_dm_mr",
    "reg_dmabuf_mr", "reg_mr", "req_notify_cq", "rereg_mr", "resize_cq", "set_ece", "unimport_dm",
    "unimport_mr", "unimport_pd",
});

struct AddedOp {
    int release;
    std::string_view name;
};

inline constexpr auto added_ops = std::to_array<AddedOp>({
    {59, "alloc_dmah"}, {59, "dealloc_dmah"}, {59, "reg_mr_ex"},
    {62, "dm_export_dmabuf_fd"}, {62, "query_port_speed"},
    {64, "alloc_buf"}, {64, "free_buf"},
    {65, "create_comp_cntr"}, {65, "destroy_comp_cntr"}, {65, "inc_comp_cntr"},
    {65, "inc_err_comp_cntr"}, {65, "qp_attach_comp_cntr"}, {65, "query_comp_cntr_caps"},
    {65, "read_comp_cntr"}, {65, "read_err_comp_cntr"}, {65, "set_comp_cntr"},
    {65, "set_err_comp_cntr"},
});
// clang-format on

static_assert(base_ops.size() == 76 && std::ranges::is_sorted(base_ops));

/// Longer than any release's table, so that a library with more ops reads only nulls.
using OpTable = std::array<std::uintptr_t, 256>;

/// One of base_ops or added_ops. A name that is in neither does not compile.
class Op {
public:
    consteval Op(const char* name) : name_(name) {
        if (std::ranges::find(base_ops, name_) != base_ops.end())
            return;
        const auto* added = std::ranges::find(added_ops, name_, &AddedOp::name);
        since_ = added_ops.at(static_cast<std::size_t>(added - added_ops.begin())).release;
    }

    constexpr std::string_view name() const noexcept { return name_; }
    constexpr bool is_in(const Release& release) const noexcept { return since_ <= release.first; }

    constexpr std::size_t index_in(const Release& release) const noexcept {
        const auto before = [&](const AddedOp& op) {
            return op.release <= release.first && op.name < name_;
        };
        return static_cast<std::size_t>(std::ranges::lower_bound(base_ops, name_) -
                                        base_ops.begin() +
                                        std::ranges::count_if(added_ops, before));
    }

private:
    std::string_view name_;
    int since_ = 0;
};

struct MatchEntry {
    enum Kind : std::uint8_t { end = 0, modalias = 2, driver_id = 3 };

    void* driver_data = nullptr;
    union {
        const char* modalias;
        std::uint64_t driver_id;
    } key{};
    std::uint16_t pci_vendor = 0;
    std::uint16_t pci_device = 0;
    Kind kind = end;
};

struct Device;

/// verbs_device_ops. A verbs_context is a void* here, since its size depends on the release.
struct Driver {
    const char* name;
    std::uint32_t min_abi_version;
    std::uint32_t max_abi_version;
    const MatchEntry* match_table;
    const void* static_providers = nullptr;
    bool (*match_device)(void* sysfs_device) = nullptr;
    void* (*alloc_context)(ibv_device* device, int cmd_fd, void* private_data);
    void* (*import_context)(ibv_device* device, int cmd_fd) = nullptr;
    Device* (*alloc_device)(void* sysfs_device);
    void (*uninit_device)(Device* device);
};

/// verbs_device. The library fills in all but core_support.
struct Device : ibv_device {
    const Driver* driver;
    int references;
    std::array<void*, 2> list_node;
    void* sysfs_device;
    std::uint64_t core_support;
};

/// verbs_mr.
struct Mr : ibv_mr {
    enum Type : int { ordinary = 0, imported = 2, dmabuf = 3 } type;
    int access;
};

/// ibv_mr_init_attr, for ibv_reg_mr_ex(). Debian 12's header is older.
struct MrInit {
    enum : std::uint64_t {
        has_iova = 1 << 0,
        has_address = 1 << 1,
        has_fd = 1 << 2,
        has_fd_offset = 1 << 3,
        has_dmah = 1 << 4,
    };

    std::size_t length;
    int access;
    std::uint64_t comp_mask;
    std::uint64_t iova;
    void* address;
    int fd;
    std::uint64_t fd_offset;
};

/// The functions that later releases have added to ibv_qp_ex, by their place after wr_abort.
enum class LaterFunction : std::size_t { atomic_write = 1, flush = 2 };
/// Their bits in send_ops_flags.
inline constexpr std::uint64_t with_flush = 1 << 11;
inline constexpr std::uint64_t with_atomic_write = 1 << 12;

/// verbs_qp. Its 32-bit comp_mask follows the library's ibv_qp_ex, which grew in releases that
/// kept their number, so the place is found at run time.
struct Qp : ibv_qp_ex {
    static constexpr std::uint32_t is_extended = 1 << 1;

    std::array<void*, 16> room;
};

/// verbs_context grows at the front, and ends with the ibv_context. This holds any release's.
inline constexpr std::size_t context_room = 2048;

// The library's private functions, each of version IBVERBS_PRIVATE_N.

/// verbs_register_driver_N
using RegisterDriver = void(const Driver* driver);
/// _verbs_init_and_alloc_context. It takes over cmd_fd, even if it fails; free() the result.
using AllocContext = void*(ibv_device* device, int cmd_fd, std::size_t size, void* offset,
                           std::uint32_t driver_id);
/// verbs_set_ops. It passes over null entries.
using SetOps = void(void* context, const OpTable* ops);
/// verbs_uninit_context. It closes cmd_fd and async_fd.
using UninitContext = void(void* context);

} // namespace softhca::provider::abi
