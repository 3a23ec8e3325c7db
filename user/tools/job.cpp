// SPDX-License-Identifier: MIT
#include "job.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;

constexpr std::array crash_signals{SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
constexpr auto patience = 60s;

/// 0 if the process is gone.
pid_t parent_of(pid_t pid) {
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    std::ostringstream whole;
    whole << std::ifstream(fmt::format("/proc/{}/stat", pid)).rdbuf();
    const std::string text = whole.str();
    char state = 0;
    pid_t parent = 0;
    std::istringstream(text.substr(text.rfind(')') + 1)) >> state >> parent;
    return parent;
}

} // namespace

bool is_descendant(pid_t pid) {
    while ((pid = parent_of(pid)) != 0)
        if (pid == ::getpid())
            return true;
    return false;
}

Job::Job(const CommandLine& command, int output, const sigset_t& mask, pid_t stranger)
    : stranger_(stranger) {
    // Orphans become our children, and so remain our descendants.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);

    Launch launch;
    if (output >= 0) {
        launch.take_no_input();
        launch.redirect(STDOUT_FILENO, output);
        launch.redirect(STDERR_FILENO, output);
    }
    launch.block_only(mask);
    const int error = spawn(pid_, command, launch);

    if (error == 0) {
        end_ = detail::Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
        return;
    }
    const Outcome outcome = not_started(command.front(), error);
    note(outcome.errors);
    status_ = outcome.status;
}

std::optional<int> Job::poll() {
    int raw = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &raw, WNOHANG)) > 0;) {
        // A shell, or mpirun, passes its child's crash on as a status.
        const int status = shell_status(raw);
        if (crash_ == 0 && std::ranges::count(crash_signals, status - status_signalled) != 0)
            crash_ = status - status_signalled;
        if (ended == pid_)
            status_ = status;
    }
    return status_;
}

void Job::signal(int number) const {
    if (!status_)
        ::kill(pid_, number);
}

std::vector<pid_t> Job::members() const {
    std::vector<pid_t> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        pid_t pid = 0;
        std::istringstream(entry.path().filename().native()) >> pid;
        if (pid != 0 && pid != stranger_ && is_descendant(pid))
            found.push_back(pid);
    }
    return found;
}

void Job::kill() {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    poll();
    // What a process does as its peers are killed around it does not count.
    const int earlier_crash = crash_;
    for (auto left = members(); !left.empty(); left = members()) {
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error(fmt::format("cannot end process {}", left.front()));
        for (const pid_t pid : left)
            ::kill(pid, SIGKILL);
        std::this_thread::sleep_for(5ms);
        poll();
    }
    crash_ = earlier_crash;
}

} // namespace softhca::tools
