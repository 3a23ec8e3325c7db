// SPDX-License-Identifier: MIT
#include "capture.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>

#include <fmt/format.h>
#include <softhca/capture.h>

#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

constexpr unsigned kibibyte = 1024;

/// Open until the command ends, and where the signal handler finds it.
volatile std::sig_atomic_t device = -1;

/// The stream then ends by itself, after what the buffer still holds.
void stop_on_signal(int /*signal*/) {
    const int saved = errno;
    softhca_capture_totals totals{};
    ::ioctl(device, SOFTHCA_CAPTURE_STOP, &totals);
    errno = saved;
}

/// A second signal kills, in case the output is stuck.
void handle_signals() {
    struct sigaction action {};
    action.sa_handler = stop_on_signal;
    action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP})
        ::sigaction(signal, &action, nullptr);
    action.sa_handler = SIG_IGN;
    ::sigaction(SIGPIPE, &action, nullptr);
}

/// Returns the ioctl that takes `whole`.
unsigned long prepare(softhca_capture_port& whole, const Options& options) {
    unsigned long command = SOFTHCA_CAPTURE_START;
    softhca_capture_start& request = whole.start;
    if (options.contains("name")) {
        const Topology topology = read_subnet();
        const Selection chosen = topology.select(options.at("name"), option(options, "port"));
        request.guid = topology.nodes[chosen.node].guid;
        whole.port = static_cast<std::uint8_t>(chosen.ports.front());
        if (!chosen.whole)
            command = SOFTHCA_CAPTURE_START_PORT;
    }
    if (options.contains("count"))
        request.limit = parse_number("--count", options.at("count"), 1);
    if (options.contains("buffer"))
        request.buffer_size = static_cast<std::uint32_t>(
            kibibyte * parse_number("--buffer", options.at("buffer"),
                                    SOFTHCA_CAPTURE_MIN_BUFFER / kibibyte,
                                    SOFTHCA_CAPTURE_MAX_BUFFER / kibibyte));
    return command;
}

int open_output(const std::string& path) {
    if (path == "-") {
        if (::isatty(STDOUT_FILENO) != 0)
            throw std::runtime_error("the output is a terminal; pipe it, or name a file with -w");
        return STDOUT_FILENO;
    }
    // Packets hold every user's data.
    const int fd = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        fail("write to", path, errno);
    return fd;
}

/// Until the stream ends, or the output's reader goes.
void copy_stream(int output, const std::string& path) {
    std::vector<char> block(std::size_t{256} * kibibyte);
    while (const ssize_t length = ::read(device, block.data(), block.size())) {
        if (length < 0)
            throw std::system_error(errno, std::generic_category(), "cannot read the capture");
        for (ssize_t done = 0; done < length;) {
            const ssize_t written =
                ::write(output, block.data() + done, static_cast<std::size_t>(length - done));
            if (written < 0 && errno == EPIPE)
                return;
            if (written < 0)
                fail("write to", path, errno);
            done += written;
        }
    }
}

} // namespace

void capture(const Options& options) {
    constexpr const char* device_path = "/dev/" SOFTHCA_CAPTURE_DEVICE;
    require_module();
    softhca_capture_port request{};
    const unsigned long start = prepare(request, options);
    device = ::open(device_path, O_RDONLY | O_CLOEXEC);
    if (device < 0)
        fail("read", device_path, errno);
    if (::ioctl(device, start, &request) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot start the capture");

    const std::string& path = options.at("write");
    const int output = open_output(path);
    handle_signals();
    fmt::print(stderr, "capturing on {}\n",
               options.contains("name") ? printable(options.at("name")) : "the whole subnet");
    copy_stream(output, path);

    softhca_capture_totals totals{};
    if (::ioctl(device, SOFTHCA_CAPTURE_STOP, &totals) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot stop the capture");
    fmt::print(stderr, "{} packets captured, {} lost to a full buffer\n", totals.captured,
               totals.lost);
    if (output != STDOUT_FILENO && ::close(output) != 0)
        fail("write to", path, errno);
}

} // namespace softhca::tools
