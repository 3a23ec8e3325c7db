// SPDX-License-Identifier: MIT
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "private_abi.hpp"

namespace softhca::provider {

/// An op that the provider implements.
struct Implementation {
    template <class Function>
    Implementation(abi::Op which, Function* function) noexcept
        : op(which), address(reinterpret_cast<std::uintptr_t>(function)) {}

    abi::Op op;
    std::uintptr_t address;
};

/// The libibverbs that loaded the provider, whichever its release. Any thread may use it.
class Library {
public:
    /// Throws std::runtime_error, with the reason, if the layouts are not those of a known release.
    static const Library& get();

    void register_driver(const abi::Driver& driver) const noexcept { register_driver_(&driver); }

    /// A context that owns cmd_fd, followed by room for one pointer. Closes cmd_fd if it fails.
    ibv_context* new_context(ibv_device* device, int cmd_fd) const noexcept;
    void set_ops(ibv_context* context, std::span<const Implementation> ops) const noexcept;
    /// Also closes cmd_fd and async_fd.
    void delete_context(ibv_context* context) const noexcept;
    /// The verbs_context that ends with this ibv_context.
    void* start_of(ibv_context* context) const noexcept;

    /// False if this release's ibv_qp_ex has no place for the function.
    bool set_function(abi::Qp& qp, abi::LaterFunction which, std::uintptr_t address) const noexcept;
    /// Makes ibv_qp_to_qp_ex() accept the QP.
    void mark_extended(abi::Qp& qp) const noexcept;

private:
    Library();
    void resolve_private_functions(void* handle);
    void identify_release();
    void locate_qp_mask(void* handle);

    const abi::Release* release_ = nullptr;
    abi::RegisterDriver* register_driver_ = nullptr;
    abi::AllocContext* alloc_context_ = nullptr;
    abi::SetOps* set_ops_ = nullptr;
    abi::UninitContext* uninit_context_ = nullptr;
    std::size_t context_offset_ = 0;
    std::size_t qp_mask_offset_ = 0;
};

} // namespace softhca::provider
