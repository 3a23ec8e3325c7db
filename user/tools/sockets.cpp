// SPDX-License-Identifier: MIT
#include "sockets.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>

#include <fmt/format.h>

#include "values.hpp"

namespace softhca::tools {
namespace {

constexpr const char* usual_port = "18520";
constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr auto npos = std::string::npos;

SocketAddress copy_of(const void* address, std::size_t size) {
    SocketAddress copy{.size = static_cast<socklen_t>(size)};
    std::memcpy(&copy.storage, address, size);
    return copy;
}

const sockaddr* generic(const SocketAddress& address) {
    return reinterpret_cast<const sockaddr*>(&address.storage);
}

/// A family that lacks the option does not need it.
void switch_on(int socket, int level, int name) {
    const int on = 1;
    ::setsockopt(socket, level, name, &on, sizeof(on));
}

detail::Fd make_socket(const SocketAddress& address) {
    detail::Fd made(::socket(address.storage.ss_family, SOCK_STREAM | socket_flags, 0));
    if (!made)
        throw std::system_error(errno, std::generic_category(), "cannot make a socket");
    // Accepted sockets inherit it.
    switch_on(made.get(), IPPROTO_TCP, TCP_NODELAY);
    return made;
}

/// A listener that was killed leaves its file.
bool is_abandoned(const std::string& path, const SocketAddress& address) {
    return std::filesystem::is_socket(path) &&
           ::connect(make_socket(address).get(), generic(address), address.size) != 0 &&
           errno == ECONNREFUSED;
}

} // namespace

CableAddress::CableAddress(const std::string& text) {
    std::string rest = normalised(text);
    if (rest.starts_with("unix:") && rest.size() > 5) {
        const std::size_t start = text.find(':') + 1;
        family_ = AF_UNIX;
        place_ = std::filesystem::absolute(text.substr(start, rest.size() - 5));
        text_ = "unix:" + place_;
        if (place_.size() >= sizeof(sockaddr_un::sun_path))
            throw std::runtime_error(fmt::format("'{}' is too long for a socket's path", place_));
        return;
    }
    if (rest.starts_with("vsock:")) {
        family_ = AF_VSOCK;
        rest.erase(0, rest.find(':') + 1);
    }

    const std::size_t bracket = rest.starts_with('[') ? rest.find(']') : npos;
    const std::size_t end = bracket != npos ? bracket + 1 : std::min(rest.find(':'), rest.size());
    place_ = bracket != npos ? rest.substr(1, bracket - 1) : rest.substr(0, end);
    port_ = end == rest.size() ? usual_port : rest.substr(end + 1);
    if (place_.empty() || place_.find_first_of("[/ ") != npos || port_.find(':') != npos ||
        (end < rest.size() && rest[end] != ':') || port_.empty() || rest.size() > NI_MAXHOST / 4)
        throw std::runtime_error(
            fmt::format("'{}' is not HOST:PORT, [IPV6]:PORT, unix:PATH or vsock:CID:PORT", text));

    const bool vsock = family_ == AF_VSOCK;
    port_ = std::to_string(parse_number("the port", port_, 1, vsock ? UINT32_MAX - 1 : UINT16_MAX));
    if (vsock && place_ != "any")
        place_ = std::to_string(parse_number("the CID", place_, 0, UINT32_MAX));
    text_ =
        fmt::format("{}{}:{}", vsock ? "vsock:" : "", vsock ? place_ : rest.substr(0, end), port_);
}

std::vector<SocketAddress> CableAddress::resolve() const {
    if (family_ == AF_UNIX) {
        sockaddr_un local{.sun_family = AF_UNIX, .sun_path = {}};
        place_.copy(local.sun_path, sizeof(local.sun_path) - 1);
        return {copy_of(&local, sizeof(local))};
    }
    if (family_ == AF_VSOCK) {
        sockaddr_vm guest{};
        guest.svm_family = AF_VSOCK;
        guest.svm_cid =
            place_ == "any" ? VMADDR_CID_ANY : static_cast<unsigned>(std::stoul(place_));
        guest.svm_port = static_cast<unsigned>(std::stoul(port_));
        return {copy_of(&guest, sizeof(guest))};
    }

    addrinfo wanted{};
    wanted.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int error = ::getaddrinfo(place_.c_str(), port_.c_str(), &wanted, &first))
        throw std::runtime_error(
            fmt::format("cannot look '{}' up: {}", place_, ::gai_strerror(error)));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
    std::vector<SocketAddress> all;
    for (const addrinfo* found = first; found != nullptr; found = found->ai_next)
        all.push_back(copy_of(found->ai_addr, found->ai_addrlen));
    return all;
}

detail::Fd CableAddress::listen() const {
    const SocketAddress address = resolve().front();
    if (family_ == AF_UNIX && is_abandoned(place_, address))
        forget();

    detail::Fd listener = make_socket(address);
    switch_on(listener.get(), SOL_SOCKET, SO_REUSEADDR);
    switch_on(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY);
    if (::bind(listener.get(), generic(address), address.size) != 0 ||
        ::listen(listener.get(), SOMAXCONN) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot listen on " + text_);
    return listener;
}

void CableAddress::forget() const noexcept {
    if (family_ == AF_UNIX)
        ::unlink(place_.c_str());
}

detail::Fd begin_connecting(const SocketAddress& address) {
    detail::Fd made = make_socket(address);
    if (::connect(made.get(), generic(address), address.size) != 0 && errno != EINPROGRESS)
        throw std::system_error(errno, std::generic_category());
    return made;
}

detail::Fd accept_client(int listener) {
    return detail::Fd(::accept4(listener, nullptr, nullptr, socket_flags));
}

int socket_error(int socket) {
    int error = 0;
    socklen_t size = sizeof(error);
    ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
    return error;
}

} // namespace softhca::tools
