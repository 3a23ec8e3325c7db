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
    AddressHandle() = default;

    AddressHandle(const ProtectionDomain& pd, const Address& address) {
        const auto& context = detail::Internals::object(pd).context();
        ib_uverbs_create_ah request{};
        request.pd_handle = pd.handle();
        detail::encode_address(address, request.attr, request.attr.grh);
        ib_uverbs_create_ah_resp response{};
        context->execute(
            "create an address handle", {IB_USER_VERBS_CMD_CREATE_AH, request, response},
            "the port must exist, the SL be below 16, and the source GID in its table");
        object_ = {context, response.ah_handle, IB_USER_VERBS_CMD_DESTROY_AH};
        detail::encode_address(address, vector_, vector_);
    }

private:
    softhca_av vector_{};

    friend class detail::SendQueue;
};

} // namespace softhca
