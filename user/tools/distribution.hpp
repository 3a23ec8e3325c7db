// SPDX-License-Identifier: MIT
// What the host's distribution calls the things that softhca needs.
#pragma once

#include <string_view>

namespace softhca::tools {

struct Distribution {
    /// As in ID or ID_LIKE of os-release.
    std::string_view id;
    /// What to do to get each, mostly as a shell command.
    std::string_view get_headers;
    std::string_view get_rdma_modules;
    std::string_view get_libibverbs;
    /// The certificate of the key that DKMS signs with.
    std::string_view dkms_certificate = "/var/lib/dkms/mok.pub";
};

const Distribution& host_distribution();

} // namespace softhca::tools
