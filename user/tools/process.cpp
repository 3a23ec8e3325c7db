// SPDX-License-Identifier: MIT
#include "process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <softhca/detail/posix.hpp>

#include "sysfs.hpp"

namespace softhca::tools {
namespace {

constexpr int status_cannot_execute = 126;

/// As spawn(), for a system tool.
int spawn_tool(pid_t& child, CommandLine command, const Launch& launch) {
    const std::string name = command.front();
    int error = 0;
    for (const char* directory : {"", "/usr/sbin/", "/sbin/"}) {
        command.front() = directory + name;
        error = spawn(child, command, launch);
        if (error == 0)
            break;
    }
    return error;
}

/// Unlike a pipe, it takes any amount of output while nobody reads.
class MemoryFile {
public:
    MemoryFile() : fd_(::memfd_create("output", MFD_CLOEXEC)) {
        if (!fd_)
            throw std::system_error(errno, std::generic_category(), "cannot make a memory file");
    }

    int fd() const noexcept { return fd_.get(); }
    std::string text() const { return read_file(fmt::format("/proc/self/fd/{}", fd())); }

private:
    detail::Fd fd_;
};

} // namespace

Launch::Launch() {
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawnattr_init(&attributes);
}

Launch::~Launch() {
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&actions);
}

void Launch::redirect(int fd, int source) {
    ::posix_spawn_file_actions_adddup2(&actions, source, fd);
}

void Launch::take_no_input() {
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
}

void Launch::block_only(const sigset_t& signals) {
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
}

int spawn(pid_t& child, CommandLine command, const Launch& launch) {
    std::vector<char*> words;
    for (auto& word : command)
        words.push_back(word.data());
    words.push_back(nullptr);
    // If our parent left SIGCHLD ignored, the child's status would be thrown away.
    std::signal(SIGCHLD, SIG_DFL);
    return ::posix_spawnp(&child, words.front(), &launch.actions, &launch.attributes, words.data(),
                          environ);
}

Outcome not_started(const std::string& program, int error) {
    return {error == ENOENT ? status_not_found : status_cannot_execute, "",
            fmt::format("cannot run '{}': {}", program, std::strerror(error))};
}

int shell_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? status_signalled + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

Outcome try_tool(CommandLine command) {
    const std::string name = command.front();
    const MemoryFile output;
    const MemoryFile errors;
    Launch launch;
    launch.redirect(STDOUT_FILENO, output.fd());
    launch.redirect(STDERR_FILENO, errors.fd());

    pid_t child = 0;
    const int error = spawn_tool(child, std::move(command), launch);
    if (error != 0)
        return not_started(name, error);

    int status = 0;
    if (::waitpid(child, &status, 0) < 0)
        throw std::system_error(errno, std::generic_category(), "cannot wait for " + name);
    return {shell_status(status), output.text(), errors.text()};
}

std::string run_tool(const CommandLine& command) {
    const Outcome outcome = try_tool(command);
    if (outcome.status != 0)
        throw std::runtime_error(
            fmt::format("'{}' failed: {}", fmt::join(command, " "), outcome.errors));
    return outcome.output;
}

pid_t start_daemon(const CommandLine& command, const std::string& output) {
    Launch launch;
    launch.take_no_input();
    ::posix_spawn_file_actions_addopen(&launch.actions, STDOUT_FILENO, output.c_str(),
                                       O_WRONLY | O_CREAT | O_TRUNC, 0644);
    launch.redirect(STDERR_FILENO, STDOUT_FILENO);
    // Whoever waits for the end of a pipe that we inherited must not wait for the daemon.
    ::posix_spawn_file_actions_addclosefrom_np(&launch.actions, STDERR_FILENO + 1);
    ::posix_spawnattr_setflags(&launch.attributes, POSIX_SPAWN_SETSID);

    pid_t child = 0;
    const int error = spawn_tool(child, command, launch);
    if (error != 0)
        throw std::runtime_error(not_started(command.front(), error).errors);
    return child;
}

void end_process(pid_t pid, const std::function<bool()>& is_meant) {
    constexpr int patience_ms = 20'000;
    const detail::Fd process(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
    if (!process || !is_meant())
        return;
    pollfd end{process.get(), POLLIN, 0};
    for (const int signal : {SIGTERM, SIGKILL})
        if (::syscall(SYS_pidfd_send_signal, process.get(), signal, nullptr, 0) != 0 ||
            ::poll(&end, 1, patience_ms) == 1)
            return;
}

Outcome run_in_foreground(const CommandLine& command) {
    sigset_t awaited;
    sigset_t original;
    ::sigemptyset(&awaited);
    for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
        ::sigaddset(&awaited, signal);
    // They stay blocked, so that a second Ctrl-C does not cut short what we print afterwards.
    ::sigprocmask(SIG_BLOCK, &awaited, &original);

    Launch launch;
    launch.block_only(original);
    pid_t child = 0;
    const int error = spawn(child, command, launch);
    if (error != 0)
        return not_started(command.front(), error);

    int status = 0;
    while (::waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t info{};
        const int signal = ::sigwaitinfo(&awaited, &info);
        // The terminal sends its keys to the whole process group, so the child has had those.
        const bool from_keyboard = info.si_code == SI_KERNEL && signal != SIGHUP;
        if (signal > 0 && signal != SIGCHLD && !from_keyboard)
            ::kill(child, signal);
    }
    return {shell_status(status), "", ""};
}

} // namespace softhca::tools
