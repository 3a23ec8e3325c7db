// SPDX-License-Identifier: MIT
// The values that connecting deals in: the other port, private data, and a rejection.
#pragma once

#include <softhca/cm.h>
#include <softhca/device.hpp>

#include <arpa/inet.h>
#include <fmt/format.h>

#include <charconv>

namespace softhca {

/// What a server listens on. Where rdma_cm connects, it is a port number.
using ServiceId = std::uint64_t;

/// For listen(): choose a free id.
inline constexpr ServiceId any_service = SOFTHCA_CM_ANY_SERVICE;

namespace detail {

inline Gid gid_of(in_addr address) noexcept {
    Gid gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
    std::memcpy(&gid.bytes[12], &address, sizeof(address));
    return gid;
}

} // namespace detail

/// A port of the subnet, by GID or, if that is zero, by LID. Where rdma_cm connects, the GID stands
/// for an IP address, as it does on RoCE.
class Peer {
public:
    /// No port.
    Peer() = default;
    /// By GID.
    Peer(const Gid& gid, std::uint16_t lid = 0) noexcept : gid_(gid), lid_(lid) {}
    /// By LID.
    explicit Peer(std::uint16_t lid) noexcept : lid_(lid) {}
    /// A port of an open device.
    Peer(const Device& device, std::uint8_t port = 1) : gid_(device.gid(0, port)) {}

    /// From a LID ("7"), a GID ("fe80::2"), an IP address or the name of one of this host's HCAs. A
    /// name stands for port 1, and "softhca0:2" for port 2.
    template <std::convertible_to<std::string_view> Text>
    Peer(const Text& text) {
        parse(std::string(std::string_view(text)));
    }

    /// Zero if it is not known.
    const Gid& gid() const noexcept { return gid_; }
    /// 0 if it is not known.
    std::uint16_t lid() const noexcept { return lid_; }

    /// The GID or the IP address, or else the LID.
    std::string to_string() const {
        if (gid_ == Gid{})
            return fmt::format("LID {}", lid_);
        std::array<char, INET6_ADDRSTRLEN> text{};
        if (detail::scope_of(gid_) == detail::GidScope::ipv4)
            return ::inet_ntop(AF_INET, &gid_.bytes[12], text.data(), text.size());
        return ::inet_ntop(AF_INET6, gid_.bytes.data(), text.data(), text.size());
    }

private:
    bool parse_gid(const std::string& text) noexcept {
        return ::inet_pton(AF_INET6, text.c_str(), gid_.bytes.data()) == 1;
    }

    bool parse_port(const std::string& name, std::string_view port) {
        return parse_gid(detail::read_line(
            fmt::format("{}/ports/{}/gids/0", detail::hca_directory(name), port)));
    }

    void parse(const std::string& text) {
        if (parse_port(text, "1") || parse_gid(text))
            return;
        if (in_addr address{}; ::inet_pton(AF_INET, text.c_str(), &address) == 1) {
            gid_ = detail::gid_of(address);
            return;
        }
        if (const std::size_t colon = text.rfind(':'); colon != std::string::npos) {
            const std::string name = text.substr(0, colon);
            if (parse_port(name, text.substr(colon + 1)))
                return;
            if (parse_port(name, "1"))
                detail::fail(EINVAL, "the peer '{}' names a port that {} lacks", text, name);
        }
        const char* const end = text.data() + text.size();
        const auto [rest, error] = std::from_chars(text.data(), end, lid_);
        if (error != std::errc{} || rest != end)
            detail::fail(
                EINVAL,
                "the peer '{}' is not a LID, a GID or the name of an HCA, nor an IP address", text);
    }

    Gid gid_{};
    std::uint16_t lid_ = 0;
};

/// The bytes that a connection message carries for the application. Their number is not sent: the
/// peer receives the message's whole field, padded with zeros.
class PrivateData {
public:
    /// None.
    PrivateData() = default;

    /// Throws EMSGSIZE if no message could hold so many.
    PrivateData(std::span<const std::byte> bytes) : size_(bytes.size()) {
        if (size_ > bytes_.size())
            detail::fail(EMSGSIZE, "no connection message holds {} bytes of private data", size_);
        std::copy(bytes.begin(), bytes.end(), bytes_.begin());
    }

    /// The characters, with no zero after them.
    template <std::convertible_to<std::string_view> Text>
    PrivateData(const Text& text) : PrivateData(std::as_bytes(std::span(std::string_view(text)))) {}

    /// The bytes of a value.
    template <class T>
    static PrivateData of(const T& value) {
        static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= SOFTHCA_CM_MAX_DATA);
        return {std::span<const std::byte>(std::as_bytes(std::span(&value, 1)))};
    }

    /// The first bytes, as a value.
    template <class T>
    T as() const noexcept {
        static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= SOFTHCA_CM_MAX_DATA);
        T value;
        std::memcpy(static_cast<void*>(&value), bytes_.data(), sizeof(T));
        return value;
    }

    /// All of it.
    std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }

    /// Up to the first zero byte.
    std::string text() const {
        const auto* start = reinterpret_cast<const char*>(bytes_.data());
        return {start, ::strnlen(start, size_)};
    }

private:
    std::array<std::byte, SOFTHCA_CM_MAX_DATA> bytes_{};
    std::size_t size_ = 0;
};

/// InfiniBand's codes. A peer of another make may send others.
enum class RejectReason : std::uint16_t {
    /// The listener's backlog is full.
    no_resources = SOFTHCA_CM_REASON_NO_RESOURCES,
    timeout = SOFTHCA_CM_REASON_TIMEOUT, ///< The peer gave up waiting.
    /// Nothing listens on the service.
    no_listener = SOFTHCA_CM_REASON_NO_LISTENER,
    qp_type = SOFTHCA_CM_REASON_QP_TYPE,   ///< The listener is for another type of QP.
    stale = SOFTHCA_CM_REASON_STALE,       ///< The peer has another connection with this QP.
    consumer = SOFTHCA_CM_REASON_CONSUMER, ///< The peer's program said no.
};

/// Thrown, with ECONNREFUSED, when the other side says no.
class Rejected : public std::system_error {
public:
    /// `context` says what could not be done.
    Rejected(const std::string& context, RejectReason reason, const PrivateData& data)
        : std::system_error(detail::to_code(ECONNREFUSED), context + ": " + describe(reason)),
          reason_(reason), data_(data) {}

    /// Why it said no.
    RejectReason reason() const noexcept { return reason_; }
    /// What it sent with its rejection.
    const PrivateData& private_data() const noexcept { return data_; }

private:
    static std::string describe(RejectReason reason) {
        switch (reason) {
        case RejectReason::no_resources:
            return "the listener's backlog is full";
        case RejectReason::timeout:
            return "the peer gave up waiting";
        case RejectReason::no_listener:
            return "nothing listens on that service there";
        case RejectReason::qp_type:
            return "the listener is for another type of QP";
        case RejectReason::stale:
            return "the peer has another connection with this QP";
        case RejectReason::consumer:
            return "the peer rejected it";
        }
        return fmt::format("the peer rejected it with reason {}", detail::raw(reason));
    }

    RejectReason reason_;
    PrivateData data_;
};

} // namespace softhca

/// @cond
template <>
struct fmt::formatter<softhca::Peer> : fmt::formatter<fmt::string_view> {
    auto format(const softhca::Peer& peer, fmt::format_context& context) const {
        return fmt::formatter<fmt::string_view>::format(peer.to_string(), context);
    }
};
/// @endcond
