// SPDX-License-Identifier: MIT
// The address of a UD message.
#pragma once

#include <softhca/detail/qp_commands.hpp>
#include <softhca/memory.hpp>

namespace softhca {

namespace detail {
class SendQueue;
}

/// Threads: any number may post with it at once.
class AddressHandle : public detail::Owner {
public:
    /// An empty one.
    AddressHandle() = default;

    /// On RoCE the address needs a global route: see Device::route_to().
    AddressHandle(const ProtectionDomain& pd, const Address& address) {
        const auto& context = detail::Internals::object(pd).context();
        if (context->transport == Transport::roce && !address.global)
            context->refuse(EINVAL, "create an address handle", detail::roce_needs_grh);
        ib_uverbs_create_ah request{};
        request.pd_handle = pd.handle();
        detail::encode_address(address, request.attr, request.attr.grh);
        ib_uverbs_create_ah_resp response{};
        context->execute(
            "create an address handle", {IB_USER_VERBS_CMD_CREATE_AH, request, response},
            "the port must exist, the SL be below 16, and the source GID in its table");
        object_ = {context, response.ah_handle, IB_USER_VERBS_CMD_DESTROY_AH};
        detail::encode_address(address, vector_, vector_);
        if (context->adapter)
            foreign_ = context->adapter->object(handle());
    }

private:
    softhca_av vector_{};
    void* foreign_ = nullptr; ///< The ibv_ah.

    friend class detail::SendQueue;
};

} // namespace softhca
