// SPDX-License-Identifier: MIT
// Each service holds a lock on a file of three lines, so one that was killed is not taken for
// alive.
#include "service.hpp"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>

#include <fmt/format.h>

#include "process.hpp"
#include "sysfs.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

namespace fs = std::filesystem;
using namespace std::literals;

constexpr const char* folder = "/run/softhca/cables";

flock whole_file() {
    flock lock{};
    lock.l_type = F_WRLCK;
    return lock;
}

/// 0 if nobody.
pid_t holder_of(const fs::path& path) {
    const detail::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    flock lock = whole_file();
    return ::fcntl(file.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

/// Returns in the child, with what it is to write to when it is ready.
detail::Fd fork_service() {
    // Whoever waits for the end of a pipe that we inherited must not wait for the service.
    ::closefrom(STDERR_FILENO + 1);
    std::array<int, 2> ends{};
    const pid_t child = ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
    if (child < 0)
        throw std::system_error(errno, std::generic_category(), "cannot go to the background");
    ::close(ends.at(child == 0 ? 0 : 1));
    if (child == 0)
        return detail::Fd(ends[1]);

    char sign = 0;
    if (::read(ends[0], &sign, 1) == 1)
        ::_exit(0);
    ::waitpid(child, nullptr, 0);
    ::_exit(1);
}

} // namespace

std::vector<ServiceRecord> running_services() {
    std::vector<ServiceRecord> all;
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(folder, absent)) {
        ServiceRecord record;
        record.pid = holder_of(entry);
        std::ifstream file(entry.path());
        if (record.pid > 0 && std::getline(file, record.role) &&
            std::getline(file, record.address) && std::getline(file, record.note))
            all.push_back(record);
    }
    std::ranges::sort(all, {}, &ServiceRecord::address);
    return all;
}

void stop_service(const ServiceRecord& service) {
    const fs::path path = fs::path(folder) / std::to_string(service.pid);
    end_process(service.pid, [&] { return holder_of(path) == service.pid; });
}

Service::Service(std::string role, std::string address, bool background)
    : record_{0, std::move(role), std::move(address), ""}, background_(background) {
    for (const ServiceRecord& other : running_services())
        if (other.role == record_.role && other.address == record_.address)
            throw std::runtime_error(fmt::format("process {} runs 'cable {} {}' already", other.pid,
                                                 other.role, other.address));
    if (background)
        parent_ = fork_service();

    sigset_t ending;
    ::sigemptyset(&ending);
    for (const int signal : {SIGHUP, SIGINT, SIGTERM})
        ::sigaddset(&ending, signal);
    ::sigprocmask(SIG_BLOCK, &ending, nullptr);
    signals_ = detail::Fd(::signalfd(-1, &ending, SFD_CLOEXEC));

    fs::create_directories(folder);
    path_ = fs::path(folder) / std::to_string(::getpid());
    file_ = detail::Fd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    flock lock = whole_file();
    if (!signals_ || ::fcntl(file_.get(), F_SETLK, &lock) != 0)
        fail("create", path_, errno);
    write_record();
}

Service::~Service() {
    ::unlink(path_.c_str());
}

void Service::write_record() {
    const std::string text =
        fmt::format("{}\n{}\n{}\n", record_.role, record_.address, record_.note);
    // What a longer text leaves behind comes after the third line.
    if (::pwrite(file_.get(), text.data(), text.size(), 0) < 0 && !ready_)
        fail("write to", path_, errno);
}

void Service::ready() {
    if (std::exchange(ready_, true) || !background_)
        return;
    ::setsid();
    fs::current_path("/");
    const detail::Fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
        ::dup2(nothing.get(), stream);
    if (::write(parent_.get(), "", 1) != 1)
        throw Stopped{};
}

void Service::report(const std::string& note, bool by_stranger) {
    const std::string line = printable(note);
    if (line == record_.note)
        return;
    record_.note = line;
    write_record();
    if (by_stranger && Clock::now() < quiet_until_)
        return;
    quiet_until_ = Clock::now() + 1s;
    if (background_ && ready_)
        ::syslog(LOG_DAEMON | LOG_NOTICE, "%s: %s", record_.address.c_str(), line.c_str());
    else
        fmt::print("{}: {}\n", printable(record_.address), line);
    std::fflush(stdout);
}

void Service::wait(std::vector<pollfd>& watched, Clock::time_point deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    watched.push_back({signals_.get(), POLLIN, 0});
    ::poll(watched.data(), watched.size(),
           static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX)));
    if (watched.back().revents != 0)
        throw Stopped{};
    watched.pop_back();
}

} // namespace softhca::tools
