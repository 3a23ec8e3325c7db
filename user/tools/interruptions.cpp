// SPDX-License-Identifier: MIT
#include "interruptions.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

namespace softhca::tools {

Interruptions::Interruptions() {
    sigset_t awaited;
    ::sigemptyset(&awaited);
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE}) {
        // A blocked signal is queued even if it is ignored, as SIGHUP is under nohup.
        struct sigaction action {};
        if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
            ::sigaddset(&awaited, signal);
    }
    ::sigprocmask(SIG_BLOCK, &awaited, &original_);
    signals_ = detail::Fd(::signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!signals_)
        throw std::system_error(errno, std::generic_category(), "cannot wait for signals");
}

Wakeup Interruptions::wait(std::optional<std::chrono::nanoseconds> time, int fd) {
    using namespace std::chrono;
    const nanoseconds left = std::max(time.value_or(0ns), 0ns);
    const timespec limit{floor<seconds>(left).count(), (left % 1s).count()};
    std::array<pollfd, 2> files{{{signals_.get(), POLLIN, 0}, {fd, POLLIN, 0}}};
    ::ppoll(files.data(), files.size(), time ? &limit : nullptr, nullptr);

    Wakeup wakeup{.readable = files[1].revents != 0};
    signalfd_siginfo info{};
    if (files[0].revents != 0 && ::read(signals_.get(), &info, sizeof(info)) > 0) {
        wakeup.signal = static_cast<int>(info.ssi_signo);
        wakeup.from_keyboard = info.ssi_code == SI_KERNEL && wakeup.signal != SIGHUP;
    }
    return wakeup;
}

} // namespace softhca::tools
