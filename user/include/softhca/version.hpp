// SPDX-License-Identifier: MIT
// The version of the runtime.
#pragma once

/// The first number of the version.
#define SOFTHCA_VERSION_MAJOR 0
/// The second number of the version.
#define SOFTHCA_VERSION_MINOR 1
/// The third number of the version.
#define SOFTHCA_VERSION_PATCH 0

/// The version as one number, for `#if`: 10203 would be 1.2.3.
#define SOFTHCA_VERSION                                                                            \
    (SOFTHCA_VERSION_MAJOR * 10000 + SOFTHCA_VERSION_MINOR * 100 + SOFTHCA_VERSION_PATCH)
