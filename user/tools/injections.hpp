// SPDX-License-Identifier: MIT
// One-shot errors: an HCA, a QP or a CQ that fails now, or a creation that will.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <string_view>

#include "grammar.hpp"
#include "sysfs.hpp"
#include "topology.hpp"

namespace softhca::tools {

inline constexpr std::uint64_t max_qp_number = 0xffffff;
inline constexpr std::array<std::string_view, 6> injection_names{
    "fail-qp", "overrun-send-cq", "overrun-recv-cq", "fatal", "fail-registration", "fail-creation"};
inline constexpr std::array<std::string_view, 8> object_kinds{"pd", "cq", "qp", "srq",
                                                              "mr", "mw", "ah", "xrcd"};

struct Injection {
    /// One of injection_names.
    std::string_view name;
    /// A QP, or which registration or creation from now fails. 0 cancels those two.
    std::uint64_t number = 0;
    /// For fail-creation, one of object_kinds.
    std::string_view object{};
    /// The number is the QP's place in list_qps(), from 1.
    bool ordinal = false;

    /// Whether it waits for a later call, and can be cancelled until then.
    bool waits() const { return name == "fail-registration" || name == "fail-creation"; }
    bool names_qp() const { return !waits() && name != "fatal"; }
};

/// Says whether a process is one of those meant. An empty one means every process.
using Ownership = std::function<bool(pid_t)>;

/// The numbers of the QPs that those processes have, in ascending order.
std::vector<std::uint64_t> list_qps(const Hca& hca, const Ownership& owns);

Parameters injection_parameters();
/// The one among `options`, if any. It goes with no other option but the name.
std::optional<Injection> parse_injection(const Options& options);
/// The HCAs that `name` stands for.
std::vector<Hca> injection_targets(const Topology& topology, const std::string& name,
                                   const Injection& injection);
void inject(const Hca& hca, const Injection& injection, const Ownership& owns = {});

/// Those that wait, with what is left of their counts.
std::vector<Injection> pending_injections(const Hca& hca);
/// How often users have tried to create each of object_kinds.
std::map<std::string_view, std::uint64_t> count_creations(const Hca& hca);

} // namespace softhca::tools
