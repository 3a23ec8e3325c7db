// SPDX-License-Identifier: MIT
// After the handshake the listener plugs its end in first. If its module will not have the cable,
// it sends a byte that begins no frame, and the reason. The connector looks at that byte, and then
// plugs its own end in.
#include "cabling.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>

#include <fmt/format.h>

#include "handshake.hpp"
#include "netlink.hpp"
#include "service.hpp"
#include "sockets.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using Clock = Service::Clock;

constexpr char refusal_mark = '\xff';
constexpr std::size_t longest_reason = 512;
/// Beyond these the oldest gives way, so that silent strangers cannot keep a host out.
constexpr std::size_t most_handshakes = 256;

struct Settings {
    explicit Settings(const Options& options)
        : address(options.at("address")), key(read_key(options.at("key"))),
          timeout(std::chrono::ceil<std::chrono::milliseconds>(
              parse_time("--timeout", option(options, "timeout").value_or("5s"),
                         std::chrono::seconds(SOFTHCA_MAX_CABLE_TIMEOUT / 1000)))),
          background(!options.contains("foreground")) {
        if (timeout.count() < SOFTHCA_MIN_CABLE_TIMEOUT)
            throw std::runtime_error("--timeout must be at least 1s");
        require_module();
        if (::geteuid() != 0)
            throw std::runtime_error("cannot make a cable: run as root");
    }

    CableAddress address;
    CableKey key;
    std::chrono::milliseconds timeout;
    bool background;
};

/// It is read anew each time, since the module may have been loaded again.
HostIdentity own_identity() {
    require_module();
    utsname system{};
    ::uname(&system);
    const std::string name = system.nodename;
    return {static_cast<std::uint16_t>(read_number("/sys/module/softhca/parameters/host")),
            name.substr(0, name.find('.'))};
}

/// A socket, from its handshake until its cable has ended.
class Connection {
public:
    Connection(detail::Fd socket, const Settings& settings, Role role)
        : socket_(std::move(socket)), settings_(settings),
          handshake_(settings.key, role, own_identity()),
          deadline_(Clock::now() + std::max<Clock::duration>(settings.timeout, 5s)) {
        send(handshake_.take_output());
    }
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    /// The module holds the socket too, so closing it would not end the cable.
    ~Connection() { ::shutdown(socket_.get(), SHUT_RDWR); }

    bool is_proved() const { return handshake_.peer().has_value(); }
    bool is_plugged() const { return plugged_; }
    Clock::time_point deadline() const { return plugged_ ? Clock::time_point::max() : deadline_; }
    /// The module reads a cable's socket, so only its end is of interest.
    pollfd interest() const { return {socket_.get(), plugged_ ? short{0} : short{POLLIN}, 0}; }

    std::string peer() const {
        return fmt::format("{} (host {})", identity().name, identity().number);
    }

    void continue_handshake() {
        const std::string bytes = receive(handshake_.wanted(), 0);
        try {
            handshake_.take(bytes);
        } catch (const Refusal&) {
            send(handshake_.take_output());
            throw;
        }
        send(handshake_.take_output());
    }

    /// Whether the listener has plugged its end in.
    bool is_welcome() {
        const std::string first = receive(1, MSG_PEEK);
        if (first.starts_with(refusal_mark))
            throw Refusal(
                fmt::format("{} refuses: {}", peer(), receive(longest_reason, 0).substr(1)));
        return !first.empty();
    }

    void plug_in() {
        const std::string number = std::to_string(identity().number);
        try {
            Request(SOFTHCA_CMD_ADD_CABLE)
                .number(SOFTHCA_A_SOCKET, static_cast<std::uint32_t>(socket_.get()))
                .number(SOFTHCA_A_HOST, identity().number)
                .text(SOFTHCA_A_DESCRIPTION, identity().name)
                .text(SOFTHCA_A_ADDRESS, settings_.address.text())
                .number(SOFTHCA_A_TIMEOUT, static_cast<std::uint32_t>(settings_.timeout.count()))
                .send("add the cable",
                      {{EEXIST, "there is a cable to host number " + number + " already"},
                       {ENOSPC, "no switch has a free port"}});
        } catch (const std::runtime_error& error) {
            send(refusal_mark + std::string(error.what()));
            throw Refusal(error.what());
        }
        plugged_ = true;
    }

    std::string describe_end() const {
        const int error = socket_error(socket_.get());
        const Causes causes{{0, "it was closed"},
                            {ECONNRESET, "it was closed"},
                            {EPIPE, "it was closed"},
                            {ECONNABORTED, "it was removed"},
                            {ETIMEDOUT, "that host fell silent"},
                            {ETIME, "that host stopped taking packets"},
                            {EPROTO, "that host sent a malformed frame"},
                            {ENOBUFS, "that host sent more than its credits allow"}};
        return fmt::format("the cable to {} is down: {}", peer(),
                           causes.contains(error) ? causes.at(error) : std::strerror(error));
    }

private:
    HostIdentity identity() const { return handshake_.peer().value_or(HostIdentity{}); }

    /// All of a handshake fits any socket's buffer. If the peer has gone, the next read says so.
    void send(const std::string& bytes) {
        if (!bytes.empty())
            ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }

    std::string receive(std::size_t most, int flags) {
        std::string bytes(most, '\0');
        const ssize_t size = ::recv(socket_.get(), bytes.data(), most, flags);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            throw std::runtime_error("the other end left in the handshake");
        if (size < 0 && Clock::now() >= deadline_)
            throw std::runtime_error("the other end did not finish the handshake");
        bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
        return bytes;
    }

    detail::Fd socket_;
    const Settings& settings_;
    Handshake handshake_;
    Clock::time_point deadline_;
    bool plugged_ = false;
};

/// Returns whether the connection is to stay.
bool serve(Connection& connection, Service& service) {
    if (connection.is_plugged()) {
        service.report(connection.describe_end());
        return false;
    }
    try {
        connection.continue_handshake();
        if (connection.is_proved()) {
            connection.plug_in();
            service.report(fmt::format("the cable to {} is up", connection.peer()));
        }
        return true;
    } catch (const std::runtime_error& error) {
        service.report("refused a connection: "s + error.what(), true);
        return false;
    }
}

void admit(int listener, std::list<Connection>& connections, const Settings& settings,
           Service& service) {
    const auto is_pending = [](const Connection& one) { return !one.is_plugged(); };
    if (std::cmp_greater_equal(std::ranges::count_if(connections, is_pending), most_handshakes))
        connections.erase(std::ranges::find_if(connections, is_pending));
    try {
        if (detail::Fd socket = accept_client(listener))
            connections.emplace_back(std::move(socket), settings, Role::listener);
    } catch (const std::runtime_error& error) {
        service.report("refused a connection: "s + error.what(), true);
    }
}

[[noreturn]] void serve_all(int listener, const Settings& settings, Service& service) {
    for (std::list<Connection> connections;;) {
        std::vector<pollfd> watched;
        auto deadline = Clock::time_point::max();
        for (const Connection& connection : connections) {
            watched.push_back(connection.interest());
            deadline = std::min(deadline, connection.deadline());
        }
        watched.push_back({listener, POLLIN, 0});
        service.wait(watched, deadline);

        auto event = watched.begin();
        for (auto one = connections.begin(); one != connections.end(); ++event) {
            const bool due = event->revents != 0 || Clock::now() >= one->deadline();
            one = !due || serve(*one, service) ? std::next(one) : connections.erase(one);
        }
        if (event->revents != 0)
            admit(listener, connections, settings, service);
    }
}

bool await(Service& service, pollfd interest, Clock::time_point deadline) {
    std::vector watched{interest};
    service.wait(watched, deadline);
    return watched.front().revents != 0;
}

/// Tries each in turn. Throws the last one's error.
detail::Fd reach(const std::vector<SocketAddress>& addresses, const Settings& settings,
                 Service& service) {
    int error = 0;
    for (const SocketAddress& address : addresses) {
        try {
            detail::Fd socket = begin_connecting(address);
            const bool ended =
                await(service, {socket.get(), POLLOUT, 0}, Clock::now() + settings.timeout);
            error = ended ? socket_error(socket.get()) : ETIMEDOUT;
            if (error == 0)
                return socket;
        } catch (const std::system_error& failure) {
            error = failure.code().value();
        }
    }
    throw std::system_error(error, std::generic_category(), "cannot connect");
}

/// Makes the cable, and returns when it has ended.
void keep_cable(const Settings& settings, Service& service) {
    Connection connection(reach(settings.address.resolve(), settings, service), settings,
                          Role::connector);
    while (!connection.is_proved() || !connection.is_welcome()) {
        await(service, connection.interest(), connection.deadline());
        if (!connection.is_proved())
            connection.continue_handshake();
    }
    connection.plug_in();
    service.report(fmt::format("the cable to {} is up", connection.peer()));
    service.ready();
    while (!await(service, connection.interest(), connection.deadline())) {
    }
    service.report(connection.describe_end());
}

} // namespace

void listen_for_cables(const Options& options) {
    const Settings settings(options);
    Service service("listen", settings.address.text(), settings.background);
    const detail::Fd listener = settings.address.listen();
    try {
        service.report("listening");
        service.ready();
        serve_all(listener.get(), settings, service);
    } catch (const Stopped&) {
        settings.address.forget();
    }
}

void connect_cable(const Options& options) try {
    const Settings settings(options);
    // A name that is not known now is more likely a mistake than a host that is yet to start.
    settings.address.resolve();
    Service service("connect", settings.address.text(), settings.background);
    for (;;) {
        try {
            keep_cable(settings, service);
        } catch (const Refusal& refusal) {
            if (!service.is_ready())
                throw Refusal(fmt::format("{}: {}", settings.address.text(), refusal.what()));
            service.report(refusal.what() + "; trying again"s);
        } catch (const std::runtime_error& error) {
            service.report(error.what() + "; trying again"s);
        }
        service.ready();
        await(service, {-1, 0, 0}, Clock::now() + 1s);
    }
} catch (const Stopped&) {
    return;
}

} // namespace softhca::tools
