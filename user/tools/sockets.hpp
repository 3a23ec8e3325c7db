// SPDX-License-Identifier: MIT
// The addresses of cables, and their sockets. None of these blocks on a read or a write.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include <softhca/detail/posix.hpp>

namespace softhca::tools {

struct SocketAddress {
    sockaddr_storage storage{};
    socklen_t size = 0;
};

/// HOST[:PORT], [IPV6][:PORT], unix:PATH or vsock:CID[:PORT].
class CableAddress {
public:
    explicit CableAddress(const std::string& text);

    /// The same for each way to write it.
    const std::string& text() const noexcept { return text_; }
    /// Looks a name up each time, since it may move.
    std::vector<SocketAddress> resolve() const;
    detail::Fd listen() const;
    /// Removes what listen() left in the file system.
    void forget() const noexcept;

private:
    int family_ = AF_UNSPEC;
    /// A host, a path or a CID.
    std::string place_;
    std::string port_;
    std::string text_;
};

/// It is connected once it is writable and has no error.
detail::Fd begin_connecting(const SocketAddress& address);
/// No socket if the client has gone already.
detail::Fd accept_client(int listener);
/// Reads and clears it.
int socket_error(int socket);

} // namespace softhca::tools
