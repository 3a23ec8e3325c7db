// SPDX-License-Identifier: MIT
// How two hosts prove the key to each other. It touches no socket. Numbers are big-endian.
//
//   greeting       "softhca\n", SOFTHCA_CABLE_VERSION in 2 bytes, and 32 random bytes
//   introduction   the host's number in 2 bytes, its name in 64, and an HMAC-SHA-256 of the
//                  sender's role, the connector's greeting, the listener's, and those 66 bytes
//
// Each message goes first from the connector, and then from the listener. A listener that finds the
// proof wrong answers with zeros, so a stranger learns only the version.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cable_key.hpp"

namespace softhca::tools {

enum class Role : char { listener = 'L', connector = 'C' };

struct HostIdentity {
    std::uint16_t number = 0;
    std::string name;
};

/// The other end was reached, and the two do not suit each other.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Handshake {
public:
    Handshake(const CableKey& key, Role role, HostIdentity own);

    /// How many bytes take() may be given. What follows them is not the handshake's.
    std::size_t wanted() const;
    /// Throws Refusal. Even then there may be output, which tells the peer why.
    void take(std::string_view bytes);
    std::string take_output();
    /// Once it has proved the key.
    const std::optional<HostIdentity>& peer() const noexcept { return peer_; }

private:
    void take_greeting();
    void take_introduction();
    std::string proof(Role sender, std::string_view claim) const;
    std::string introduction() const;

    CableKey key_;
    Role role_;
    HostIdentity own_;
    std::string own_greeting_;
    std::string peer_greeting_;
    std::string input_;
    std::string output_;
    std::optional<HostIdentity> peer_;
};

} // namespace softhca::tools
