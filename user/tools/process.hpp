// SPDX-License-Identifier: MIT
// Running other programs.
#pragma once

#include <spawn.h>
#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>
#include <vector>

namespace softhca::tools {

/// A program and its arguments. No shell reads them.
using CommandLine = std::vector<std::string>;

inline constexpr int status_not_found = 127;
inline constexpr int status_signalled = 128;

struct Outcome {
    /// As a shell gives it: 126 or 127 if the program did not start, 128 plus a fatal signal.
    int status = 0;
    std::string output;
    std::string errors;
};

/// How a program is to be started.
struct Launch {
    Launch();
    Launch(const Launch&) = delete;
    Launch& operator=(const Launch&) = delete;
    ~Launch();

    /// The program's descriptor `fd` becomes a copy of `source`.
    void redirect(int fd, int source);
    void take_no_input();
    void block_only(const sigset_t& signals);

    posix_spawn_file_actions_t actions{};
    posix_spawnattr_t attributes{};
};

/// Starts a program that is on the PATH. Returns an errno.
int spawn(pid_t& child, CommandLine command, const Launch& launch);
Outcome not_started(const std::string& program, int error);
int shell_status(int wait_status);

/// Runs a system tool, which may be in an sbin directory that is not on the user's PATH.
Outcome try_tool(CommandLine command);

/// Returns the tool's output. If it fails, throws std::runtime_error with its complaint.
std::string run_tool(const CommandLine& command);

/// Starts a system tool in a session of its own, with its output going to a file.
pid_t start_daemon(const CommandLine& command, const std::string& output);

/// Asks a process to end, and then makes it. The number may be another's by now: `is_meant` says.
void end_process(pid_t pid, const std::function<bool()>& is_meant);

/// Runs the user's command on our own streams, and passes on the signals that are sent to us.
/// `errors` is set only if it did not start.
Outcome run_in_foreground(const CommandLine& command);

} // namespace softhca::tools
