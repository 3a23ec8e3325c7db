// SPDX-License-Identifier: MIT
// The domain that XRC receive QPs and SRQs share.
#pragma once

#include <softhca/device.hpp>

namespace softhca {

/// Threads: all const functions may be called at once.
class XrcDomain : public detail::Owner {
public:
    /// An empty one.
    XrcDomain() = default;

    /// Processes that name the same file share a domain. An `fd` of -1 gives a private one.
    /// `open_flags` may hold O_CREAT and O_EXCL.
    explicit XrcDomain(const Device& device, int fd = -1, int open_flags = O_CREAT) {
        const auto& context = detail::Internals::state(device);
        constexpr std::string_view action = "open an XRC domain";
        context->require(Features::xrc, action);
        ib_uverbs_open_xrcd request{};
        request.fd = static_cast<std::uint32_t>(fd);
        request.oflags = static_cast<std::uint32_t>(open_flags);
        ib_uverbs_open_xrcd_resp response{};
        if (const int error =
                context->driver->execute({IB_USER_VERBS_CMD_OPEN_XRCD, request, response}))
            context->refuse(error, action,
                            error == EAGAIN   ? "the file has none, and O_CREAT was not given"
                            : error == EINVAL ? "the file has one, and O_EXCL was given"
                                              : "");
        object_ = {context, response.xrcd_handle, IB_USER_VERBS_CMD_CLOSE_XRCD};
    }
};

} // namespace softhca
