// SPDX-License-Identifier: MIT
// JSON output for a structure.
#pragma once

#include <nlohmann/json.hpp>

/// The half of NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE that writes. Clang warns of the other half as
/// unused, and the library has a macro for this one only from release 3.11.3.
#define SOFTHCA_DEFINE_TO_JSON(Type, ...)                                                          \
    void to_json(nlohmann::json& nlohmann_json_j, const Type& nlohmann_json_t) {                   \
        NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))                   \
    }
