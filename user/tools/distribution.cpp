// SPDX-License-Identifier: MIT
#include "distribution.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <string>

namespace softhca::tools {
namespace {

constexpr std::array known{
    Distribution{"debian", "sudo apt install linux-headers-$(uname -r)",
                 "install and boot Debian's standard kernel, linux-image-ARCHITECTURE",
                 "sudo apt install libibverbs1"},
    Distribution{"ubuntu", "sudo apt install linux-headers-$(uname -r)",
                 "sudo apt install linux-modules-extra-$(uname -r)", "sudo apt install libibverbs1",
                 "/var/lib/shim-signed/mok/MOK.der"},
    Distribution{"fedora", "sudo dnf install kernel-devel-$(uname -r)",
                 "sudo dnf install kernel-modules-$(uname -r)", "sudo dnf install libibverbs"},
    Distribution{"suse", "sudo zypper install kernel-default-devel",
                 "sudo zypper install kernel-default", "sudo zypper install libibverbs1"},
    Distribution{"arch", "sudo pacman -S linux-headers",
                 "reboot if the kernel has been upgraded; otherwise sudo pacman -S linux",
                 "sudo pacman -S rdma-core"},
};

constexpr Distribution unknown{"", "install the headers of the running kernel",
                               "use a kernel with CONFIG_INFINIBAND_USER_ACCESS",
                               "install rdma-core"};

/// The words of ID, and then of ID_LIKE.
std::string lineage() {
    std::string id;
    std::string like;
    std::ifstream file("/etc/os-release");
    for (std::string line; std::getline(file, line);) {
        std::erase_if(line, [](char letter) { return letter == '"' || letter == '\''; });
        if (line.starts_with("ID="))
            id = line.substr(line.find('=') + 1);
        else if (line.starts_with("ID_LIKE="))
            like = line.substr(line.find('=') + 1);
    }
    return id + " " + like;
}

} // namespace

const Distribution& host_distribution() {
    std::istringstream ids(lineage());
    for (std::string id; ids >> id;)
        if (const auto* found = std::ranges::find(known, id, &Distribution::id);
            found != known.end())
            return *found;
    return unknown;
}

} // namespace softhca::tools
