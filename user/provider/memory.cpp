// SPDX-License-Identifier: MIT
// The objects that have no queue: domains, memory windows and address handles.
#include "objects.hpp"

namespace softhca::provider {
namespace {

/// Since rdma-core 64. It allows queues in memory that a confidential guest shares with its host,
/// and asks for nothing.
constexpr std::uint32_t parent_domain_allows_unprotected = 1U << 2;

ibv_pd* alloc_pd(ibv_context* context) noexcept {
    return create<Pd>([&](Pd& pd) {
        pd.owner = std::make_shared<ProtectionDomain>(*device_of(context));
        set_identity<ibv_pd>(&pd, context, pd.owner->handle());
    });
}

ibv_pd* import_pd(ibv_context* context, std::uint32_t handle) noexcept {
    return create<Pd>([&](Pd& pd) {
        pd.owner = std::make_shared<ProtectionDomain>(
            ProtectionDomain::import_handle(*device_of(context), handle));
        set_identity<ibv_pd>(&pd, context, handle);
    });
}

/// Allocators are accepted and never called: the module allocates the memory of every queue.
ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attr) noexcept {
    return create<Pd>([&](Pd& pd) {
        check_bits("the parent domain's comp_mask", attr->comp_mask,
                   IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
                       parent_domain_allows_unprotected);
        if (attr->pd == nullptr || attr->pd->context != context)
            detail::fail(EINVAL, "a parent domain needs a PD of the same context");
        pd = checked(attr->pd);
        pd.is_parent_domain = true;
        pd.single_threaded = attr->td != nullptr;
    });
}

int dealloc_pd(ibv_pd* handle) noexcept {
    if (!is_intact(handle))
        return report(ENOENT);
    Pd& pd = outer(handle);
    if (!pd.is_parent_domain) {
        if (const int error = pd.owner.use_count() > 1 ? EBUSY : pd.owner->destroy().value())
            return report(error);
    }
    delete &pd;
    return 0;
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* attr) noexcept {
    return create<ibv_td>([&](ibv_td& td) {
        check_bits("the thread domain's comp_mask", attr->comp_mask, 0);
        td.context = context;
    });
}

int dealloc_td(ibv_td* td) noexcept {
    delete td;
    return 0;
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) noexcept {
    return create<Mw>([&](Mw& mw) {
        mw.owner = {*checked(pd).owner, static_cast<WindowType>(type)};
        set_identity<ibv_mw>(&mw, pd->context, mw.owner.handle());
        mw.pd = pd;
        mw.rkey = mw.owner.rkey();
        mw.type = type;
    });
}

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attr) noexcept {
    return create<Ah>([&](Ah& ah) {
        ah.owner = {*checked(pd).owner, to_address(*attr)};
        set_identity<ibv_ah>(&ah, pd->context, ah.owner.handle());
    });
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attr) noexcept {
    return create<Xrcd>([&](Xrcd& xrcd) {
        if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
            detail::fail(EINVAL, "an XRC domain's comp_mask must name just fd and oflags");
        xrcd.owner = XrcDomain(*device_of(context), attr->fd, attr->oflags);
        xrcd.context = context;
    });
}

} // namespace

std::span<const Implementation> memory_ops() noexcept {
    static const Implementation ops[] = {
        {"alloc_pd", alloc_pd},
        {"alloc_parent_domain", alloc_parent_domain},
        {"dealloc_pd", dealloc_pd},
        {"import_pd", import_pd},
        {"unimport_pd", unimport<ibv_pd>},
        {"alloc_td", alloc_td},
        {"dealloc_td", dealloc_td},
        {"alloc_mw", alloc_mw},
        {"dealloc_mw", destroy_plain<ibv_mw>},
        {"create_ah", create_ah},
        {"destroy_ah", destroy_plain<ibv_ah>},
        {"open_xrcd", open_xrcd},
        {"close_xrcd", destroy_plain<ibv_xrcd>},
    };
    return ops;
}

} // namespace softhca::provider
