// SPDX-License-Identifier: MIT
// The processes that keep cables: how they go to the background, are found, and are stopped.
#pragma once

#include <poll.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include <softhca/detail/posix.hpp>

namespace softhca::tools {

struct ServiceRecord {
    pid_t pid = 0;
    /// "listen" or "connect".
    std::string role;
    std::string address;
    /// What last happened to it.
    std::string note;
};

std::vector<ServiceRecord> running_services();
void stop_service(const ServiceRecord& service);

/// Thrown by Service::wait() when a signal asks the process to end.
struct Stopped {};

/// This process, as one of them.
class Service {
public:
    using Clock = std::chrono::steady_clock;

    /// For the background it forks. The parent exits once the child is ready, or as the child does.
    Service(std::string role, std::string address, bool background);
    Service(const Service&) = delete;
    Service& operator=(const Service&) = delete;
    ~Service();

    /// From then on, a service in the background reports to syslog.
    void ready();
    bool is_ready() const noexcept { return ready_; }
    /// A repeat is not logged. Nor, of what any stranger can cause, is more than one in a second.
    void report(const std::string& note, bool by_stranger = false);
    /// Until one of them has an event, or the deadline has come.
    void wait(std::vector<pollfd>& watched, Clock::time_point deadline = Clock::time_point::max());

private:
    void write_record();

    ServiceRecord record_;
    std::filesystem::path path_;
    detail::Fd file_;
    detail::Fd signals_;
    detail::Fd parent_;
    bool background_;
    bool ready_ = false;
    Clock::time_point quiet_until_{};
};

} // namespace softhca::tools
