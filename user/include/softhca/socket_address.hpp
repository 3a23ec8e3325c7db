// SPDX-License-Identifier: MIT
// An IP address and a port, by which rdma_cm names a server.
#pragma once

#include <softhca/peer.hpp>

#include <netdb.h>

namespace softhca {

/// An IP address and a port. They are rdma_cm's, so servers and clients may use plain librdmacm.
class SocketAddress {
public:
    /// Looks `host` up, which may block: a name, or an IPv4 or IPv6 address. Of several addresses
    /// it takes the first of IPv4. For listen(), an empty host is every IPv4 address of this one,
    /// and port 0 is any that is free.
    SocketAddress(std::string_view host, std::uint16_t port) {
        addrinfo hints{};
        hints.ai_flags = AI_PASSIVE;
        hints.ai_socktype = SOCK_STREAM;
        addrinfo* list = nullptr;
        if (const int error = ::getaddrinfo(host.empty() ? nullptr : std::string(host).c_str(),
                                            std::to_string(port).c_str(), &hints, &list))
            detail::fail(EHOSTUNREACH, "cannot find the host '{}': {}", host,
                         ::gai_strerror(error));
        const addrinfo* chosen = list;
        for (const addrinfo* other = list; other; other = other->ai_next) {
            if (other->ai_family == AF_INET && chosen->ai_family != AF_INET)
                chosen = other;
        }
        std::memcpy(&storage_, chosen->ai_addr, chosen->ai_addrlen);
        ::freeaddrinfo(list);
    }

    /// From a sockaddr_in or a sockaddr_in6.
    explicit SocketAddress(const sockaddr& address) {
        if (address.sa_family != AF_INET && address.sa_family != AF_INET6)
            detail::fail(EAFNOSUPPORT, "a socket address must be of IPv4 or IPv6");
        std::memcpy(&storage_, &address,
                    address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    }

    /// For the calls of the C library.
    const sockaddr& get() const noexcept { return reinterpret_cast<const sockaddr&>(storage_); }

    /// In the host's byte order.
    std::uint16_t port() const noexcept {
        return ntohs(is_ipv4() ? as<sockaddr_in>().sin_port : as<sockaddr_in6>().sin6_port);
    }

    /// The address without the port, as the GID that RoCE makes of it.
    Peer host() const noexcept {
        if (is_ipv4())
            return detail::gid_of(as<sockaddr_in>().sin_addr);
        return Gid{std::to_array(as<sockaddr_in6>().sin6_addr.s6_addr)};
    }

    /// As in "192.0.2.1:7471" and "[2001:db8::1]:7471".
    std::string to_string() const {
        const std::string address = host().gid() == Gid{} ? "::" : host().to_string();
        return is_ipv4() ? fmt::format("{}:{}", address, port())
                         : fmt::format("[{}]:{}", address, port());
    }

private:
    bool is_ipv4() const noexcept { return storage_.ss_family == AF_INET; }

    template <class T>
    T as() const noexcept {
        T address;
        std::memcpy(&address, &storage_, sizeof(address));
        return address;
    }

    sockaddr_storage storage_{};
};

} // namespace softhca

/// @cond
template <>
struct fmt::formatter<softhca::SocketAddress> : fmt::formatter<fmt::string_view> {
    auto format(const softhca::SocketAddress& address, fmt::format_context& context) const {
        return fmt::formatter<fmt::string_view>::format(address.to_string(), context);
    }
};
/// @endcond
