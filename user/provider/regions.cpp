// SPDX-License-Identifier: MIT
// Memory regions of every kind, and device memory.
#include "objects.hpp"

namespace softhca::provider {
namespace {

void publish_keys(Mr& mr) noexcept {
    mr.lkey = mr.owner.lkey();
    mr.rkey = mr.owner.rkey();
    mr.access = static_cast<int>(mr.owner.access());
}

/// `make` gives the region of a ProtectionDomain.
template <class Make>
ibv_mr* create_mr(ibv_pd* pd, abi::Mr::Type type, Make make) noexcept {
    return create<Mr>([&](Mr& mr) {
        mr.owner = make(*checked(pd).owner);
        set_identity<abi::Mr>(&mr, pd->context, mr.owner.handle());
        mr.pd = pd;
        mr.length = mr.owner.size();
        mr.type = type;
        publish_keys(mr);
    });
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
               int access) noexcept {
    return create_mr(pd, abi::Mr::ordinary, [&](const ProtectionDomain& domain) {
        return MemoryRegion(domain, address, length, static_cast<Access>(access), {.iova = iova});
    });
}

ibv_mr* reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova,
                      int fd, int access) noexcept {
    return create_mr(pd, abi::Mr::dmabuf, [&](const ProtectionDomain& domain) {
        return domain.register_dmabuf(fd, offset, length, static_cast<Access>(access), iova);
    });
}

ibv_mr* reg_mr_ex(ibv_pd* pd, const abi::MrInit* init) noexcept {
    using Init = abi::MrInit;
    const std::uint64_t mask = init->comp_mask;
    if (mask == (Init::has_fd | Init::has_fd_offset | Init::has_iova))
        return reg_dmabuf_mr(pd, init->fd_offset, init->length, init->iova, init->fd, init->access);
    if ((mask & ~Init::has_iova) == Init::has_address)
        return reg_mr(pd, init->address, init->length,
                      (mask & Init::has_iova) != 0 ? init->iova : detail::address_of(init->address),
                      init->access);
    report((mask & Init::has_dmah) != 0 ? EOPNOTSUPP : EINVAL);
    return nullptr;
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length,
                  unsigned access) noexcept {
    return create_mr(pd, abi::Mr::ordinary, [&](const ProtectionDomain& domain) {
        if ((access & IBV_ACCESS_ZERO_BASED) == 0)
            detail::fail(EINVAL, "a region of device memory must be zero-based");
        return checked(dm).owner.register_in(domain, offset, length, static_cast<Access>(access));
    });
}

ibv_mr* import_mr(ibv_pd* pd, std::uint32_t handle) noexcept {
    return create_mr(pd, abi::Mr::imported, [&](const ProtectionDomain& domain) {
        return MemoryRegion::import_handle(domain, handle);
    });
}

int rereg_mr(abi::Mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length,
             int access) noexcept {
    return to_errno([&] {
        RegionChanges changes;
        if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0)
            changes.memory.emplace(static_cast<const std::byte*>(address), length);
        if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0)
            changes.access = static_cast<Access>(access);
        if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) {
            if (pd == nullptr || pd->context != mr->context)
                detail::fail(EINVAL, "a region can move only to a PD of the same context");
            changes.pd = checked(pd).owner.get();
        }
        checked(mr).owner.reregister(changes);
        publish_keys(outer(mr));
    });
}

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* list,
              std::uint32_t count) noexcept {
    return to_errno([&] {
        check_bits("the advice's flags", flags, IBV_ADVISE_MR_FLAG_FLUSH);
        if (static_cast<unsigned>(advice) > detail::raw(Prefetch::no_fault))
            detail::fail(EOPNOTSUPP, "the advice {} is unknown", static_cast<unsigned>(advice));
        checked(pd).owner->prefetch({reinterpret_cast<const Sge*>(list), count},
                                    static_cast<Prefetch>(advice), flags != 0);
    });
}

int copy_to_dm(ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t length) noexcept {
    return report(static_cast<int>(
        outer(dm).owner.copy_in(offset, {static_cast<const std::byte*>(from), length})));
}

int copy_from_dm(void* to, ibv_dm* dm, std::uint64_t offset, std::size_t length) noexcept {
    return report(
        static_cast<int>(outer(dm).owner.copy_out(offset, {static_cast<std::byte*>(to), length})));
}

void publish(Dm& dm, ibv_context* context) noexcept {
    set_identity<ibv_dm>(&dm, context, dm.owner.handle());
    dm.comp_mask = IBV_DM_MASK_HANDLE;
    dm.memcpy_to_dm = copy_to_dm;
    dm.memcpy_from_dm = copy_from_dm;
}

ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attr) noexcept {
    return create<Dm>([&](Dm& dm) {
        check_bits("the device memory's comp_mask", attr->comp_mask, 0);
        dm.owner = {*device_of(context), attr->length, attr->log_align_req};
        publish(dm, context);
    });
}

ibv_dm* import_dm(ibv_context* context, std::uint32_t handle) noexcept {
    return create<Dm>([&](Dm& dm) {
        dm.owner = DeviceMemory::import_handle(*device_of(context), handle);
        publish(dm, context);
    });
}

} // namespace

std::span<const Implementation> region_ops() noexcept {
    static const Implementation ops[] = {
        {"reg_mr", reg_mr},
        {"reg_mr_ex", reg_mr_ex},
        {"reg_dmabuf_mr", reg_dmabuf_mr},
        {"reg_dm_mr", reg_dm_mr},
        {"rereg_mr", rereg_mr},
        {"dereg_mr", destroy_plain<abi::Mr>},
        {"import_mr", import_mr},
        {"unimport_mr", unimport<abi::Mr>},
        {"advise_mr", advise_mr},
        {"alloc_dm", alloc_dm},
        {"free_dm", destroy_plain<ibv_dm>},
        {"import_dm", import_dm},
        {"unimport_dm", unimport<ibv_dm>},
    };
    return ops;
}

} // namespace softhca::provider
