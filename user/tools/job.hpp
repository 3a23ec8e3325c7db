// SPDX-License-Identifier: MIT
// A command together with every process that it starts, even those that leave its session.
#pragma once

#include <csignal>
#include <optional>

#include <softhca/detail/posix.hpp>

#include "process.hpp"

namespace softhca::tools {

/// Whether we started that process, or one that we started did, and so on.
bool is_descendant(pid_t pid);

class Job {
public:
    /// `output` replaces the standard output and error, and then there is no input; or it is -1.
    /// All our descendants count as the job's, but for `stranger`.
    Job(const CommandLine& command, int output, const sigset_t& mask, pid_t stranger);

    /// It becomes readable when the command ends.
    int fd() const noexcept { return end_.get(); }
    /// The command's status as a shell gives it, once it has ended.
    std::optional<int> poll();
    /// The signal, if any, by which the command or an orphan of it has crashed.
    int crash() const noexcept { return crash_; }
    void signal(int number) const;
    /// Kills every process that is left, and waits until they are gone.
    void kill();

private:
    std::vector<pid_t> members() const;

    pid_t pid_ = 0;
    pid_t stranger_;
    detail::Fd end_;
    std::optional<int> status_;
    int crash_ = 0;
};

} // namespace softhca::tools
