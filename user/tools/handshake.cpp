// SPDX-License-Identifier: MIT
#include "handshake.hpp"

#include <utility>

#include <fmt/format.h>
#include <sodium.h>
#include <softhca/control.h>

namespace softhca::tools {
namespace {

constexpr std::string_view magic = "softhca\n";
constexpr std::size_t number_size = 2;
constexpr std::size_t nonce_size = 32;
constexpr std::size_t greeting_size = magic.size() + number_size + nonce_size;
constexpr std::size_t claim_size = number_size + SOFTHCA_MAX_DESCRIPTION;
constexpr std::size_t introduction_size = claim_size + crypto_auth_hmacsha256_BYTES;

std::string encode(std::uint16_t number) {
    return {static_cast<char>(number >> 8), static_cast<char>(number)};
}

std::uint16_t decode(std::string_view bytes) {
    return static_cast<std::uint16_t>(static_cast<unsigned char>(bytes[0]) << 8 |
                                      static_cast<unsigned char>(bytes[1]));
}

} // namespace

Handshake::Handshake(const CableKey& key, Role role, HostIdentity own)
    : key_(key), role_(role), own_(std::move(own)) {
    std::string nonce(nonce_size, '\0');
    randombytes_buf(nonce.data(), nonce.size());
    own_greeting_ = std::string(magic) + encode(SOFTHCA_CABLE_VERSION) + nonce;
    if (role_ == Role::connector)
        output_ = own_greeting_;
}

std::size_t Handshake::wanted() const {
    if (peer_)
        return 0;
    return (peer_greeting_.empty() ? greeting_size : introduction_size) - input_.size();
}

void Handshake::take(std::string_view bytes) {
    input_ += bytes;
    if (peer_greeting_.empty() && !magic.starts_with(input_.substr(0, magic.size())))
        throw Refusal("the other end is not a softhca cable");
    if (wanted() != 0)
        return;
    if (peer_greeting_.empty())
        take_greeting();
    else
        take_introduction();
}

std::string Handshake::take_output() {
    return std::exchange(output_, {});
}

void Handshake::take_greeting() {
    peer_greeting_ = std::exchange(input_, {});
    if (role_ == Role::listener)
        output_ += own_greeting_;
    if (const auto version = decode(peer_greeting_.substr(magic.size()));
        version != SOFTHCA_CABLE_VERSION)
        throw Refusal(fmt::format("the other host has version {} of the cable, and this one {}",
                                  version, SOFTHCA_CABLE_VERSION));
    if (role_ == Role::connector)
        output_ += introduction();
}

void Handshake::take_introduction() {
    const bool listens = role_ == Role::listener;
    const std::string claim = input_.substr(0, claim_size);
    const std::string due = proof(listens ? Role::connector : Role::listener, claim);
    const bool proved = sodium_memcmp(due.data(), &input_[claim_size], due.size()) == 0;
    if (listens)
        output_ += proved ? introduction() : std::string(introduction_size, '\0');
    if (!proved)
        throw Refusal("the two hosts have different keys");

    const std::string name = claim.substr(number_size);
    if (decode(claim) == own_.number)
        throw Refusal(fmt::format("both hosts have the host number {}; load the module with "
                                  "another host=N on one of them",
                                  own_.number));
    peer_ = {decode(claim), name.substr(0, name.find('\0'))};
}

std::string Handshake::proof(Role sender, std::string_view claim) const {
    const std::string greetings =
        role_ == Role::connector ? own_greeting_ + peer_greeting_ : peer_greeting_ + own_greeting_;
    const std::string text = static_cast<char>(sender) + greetings + std::string(claim);
    std::string mac(crypto_auth_hmacsha256_BYTES, '\0');
    crypto_auth_hmacsha256(reinterpret_cast<unsigned char*>(mac.data()),
                           reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                           key_.data());
    return mac;
}

std::string Handshake::introduction() const {
    std::string claim = encode(own_.number) + own_.name;
    claim.resize(claim_size);
    return claim + proof(role_, claim);
}

} // namespace softhca::tools
