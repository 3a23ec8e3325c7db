// SPDX-License-Identifier: MIT
// What guest tests ask of the system: control files, counters, accounts and child processes.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

namespace host {

inline const std::size_t page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

[[noreturn]] inline void fail(int error, const std::string& what) {
    throw std::system_error(error, std::generic_category(), what);
}

/// Whether the kernel is of that release or a later one.
inline bool is_linux(unsigned long major, unsigned long minor) {
    utsname system{};
    uname(&system);
    char* rest = nullptr;
    const auto first = std::strtoul(system.release, &rest, 10);
    return std::pair{first, std::strtoul(rest + 1, nullptr, 10)} >= std::pair{major, minor};
}

/// How long to wait for what should happen at once.
inline std::chrono::seconds patience() {
    const char* slowdown = std::getenv("SOFTHCA_TEST_SLOWDOWN");
    return std::chrono::seconds{20 * (slowdown ? std::stoi(slowdown) : 1)};
}

inline bool eventually(const std::function<bool()>& condition) {
    if (condition())
        return true;
    const auto deadline = std::chrono::steady_clock::now() + patience();
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

inline bool readable(int fd, std::chrono::milliseconds limit = {}) {
    pollfd wanted{.fd = fd, .events = POLLIN, .revents = 0};
    return poll(&wanted, 1, static_cast<int>(limit.count())) == 1;
}

/// Like eventually(), for code that cannot make assertions.
inline void await(const std::function<bool()>& condition) {
    if (!eventually(condition))
        throw std::runtime_error("waited in vain");
}

/// The errno and the text of the std::system_error that an action threw, if it did.
struct Failure {
    int error = 0;
    std::string message{};
};

inline Failure failure_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const std::system_error& failure) {
        return {failure.code().value(), failure.what()};
    }
    return {};
}

#define FAILURE_OF(...) host::failure_of([&] { (void)(__VA_ARGS__); })
#define ERRNO_OF(...) FAILURE_OF(__VA_ARGS__).error

class File {
public:
    File(const std::string& path, int flags) : fd_(open(path.c_str(), flags | O_CLOEXEC, 0600)) {
        if (fd_ < 0)
            fail(errno, path);
    }
    File(const File&) = delete;
    ~File() { close(fd_); }
    int fd() const { return fd_; }

private:
    int fd_;
};

inline std::string read_file(const std::string& path) {
    const File file{path, O_RDONLY};
    std::string text;
    char chunk[4096];
    while (const auto count = read(file.fd(), chunk, sizeof chunk)) {
        if (count < 0)
            fail(errno, path);
        text.append(chunk, static_cast<std::size_t>(count));
    }
    return text;
}

inline void write_file(const std::string& path, const std::string& text) {
    if (write(File{path, O_WRONLY}.fd(), text.data(), text.size()) < 0)
        fail(errno, path);
}

inline std::uint64_t counter(const std::string& hca, const std::string& name) {
    return std::stoull(read_file("/sys/class/infiniband/" + hca + "/ports/1/hw_counters/" + name));
}

/// Counts from its construction.
class Counter {
public:
    Counter(std::string hca, std::string name)
        : hca_(std::move(hca)), name_(std::move(name)), start_(counter(hca_, name_)) {}
    std::uint64_t operator()() const { return counter(hca_, name_) - start_; }
    bool reaches(std::uint64_t value) const {
        return eventually([&] { return (*this)() >= value; });
    }

private:
    std::string hca_, name_;
    std::uint64_t start_;
};

/// An HCA of the test's own, which it may restrict, exhaust or remove.
class SpareHca {
public:
    SpareHca() { write_file("/sys/kernel/softhca/add", name); }
    SpareHca(const SpareHca&) = delete;
    ~SpareHca() { FAILURE_OF(remove()); }

    void remove() const { write_file("/sys/kernel/softhca/remove", name); }
    void set(const std::string& file, const std::string& value) const {
        write_file("/sys/class/infiniband/" + name + "/device/" + file, value);
    }

    const std::string name = "spare" + std::to_string(getpid()) + "_" + std::to_string(++count_);

private:
    static inline unsigned count_ = 0;
};

/// Whole pages of zeros.
class Pages {
public:
    explicit Pages(std::size_t size, int protection = PROT_READ | PROT_WRITE,
                   int sharing = MAP_PRIVATE)
        : size_(size), data_(mmap(nullptr, size, protection, sharing | MAP_ANONYMOUS, -1, 0)) {
        if (data_ == MAP_FAILED)
            fail(errno, "mmap");
    }
    Pages(const Pages&) = delete;
    ~Pages() { munmap(data_, size_); }

    char* data() const { return static_cast<char*>(data_); }
    std::size_t size() const { return size_; }
    std::span<char> span() const { return {data(), size_}; }

private:
    std::size_t size_;
    void* data_;
};

/// A value that child processes share.
template <typename T>
class Shared {
public:
    T* operator->() const { return value_; }

private:
    Pages pages_{sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED};
    T* value_ = new (pages_.data()) T{};
};

inline std::size_t open_descriptors() {
    const std::filesystem::directory_iterator entries{"/proc/self/fd"};
    return static_cast<std::size_t>(std::distance(entries, {}));
}

/// Rings, windows and device pages are all mapped shared.
inline std::size_t shared_mappings() {
    const auto maps = read_file("/proc/self/maps");
    std::size_t count = 0;
    for (auto at = maps.find("-s "); at != maps.npos; at = maps.find("-s ", at + 1))
        ++count;
    return count;
}

/// What counts against this process's RLIMIT_MEMLOCK.
inline std::size_t pinned_bytes() {
    const auto status = read_file("/proc/self/status");
    return std::stoul(status.substr(status.find("VmPin:") + 6)) * 1024;
}

/// The pages that are pinned in the whole system.
inline std::uint64_t pinned_pages() {
    write_file("/proc/sys/vm/stat_refresh", "1");
    const auto statistics = read_file("/proc/vmstat");
    const auto value = [&](const std::string& name) {
        return std::stoull(statistics.substr(statistics.find(name) + name.size()));
    };
    return value("nr_foll_pin_acquired") - value("nr_foll_pin_released");
}

/// Lowers a soft resource limit for a scope.
class Limit {
public:
    Limit(int resource, rlim_t value) : resource_(resource) {
        getrlimit(resource, &old_);
        const rlimit lowered{value, old_.rlim_max};
        if (setrlimit(resource, &lowered))
            fail(errno, "setrlimit");
    }
    Limit(const Limit&) = delete;
    ~Limit() { setrlimit(resource_, &old_); }

private:
    int resource_;
    rlimit old_{};
};

/// Acts as the user nobody, with no capabilities, for a scope.
class Unprivileged {
public:
    Unprivileged() {
        if (seteuid(65534))
            fail(errno, "seteuid");
    }
    Unprivileged(const Unprivileged&) = delete;
    ~Unprivileged() {
        if (seteuid(0))
            std::abort();
        prctl(PR_SET_DUMPABLE, 1);
    }
};

/// A forked process, killed with its owner. Its body reports failure by throwing.
class Child {
public:
    explicit Child(const std::function<void()>& body) : pid_(fork()) {
        if (pid_ < 0)
            fail(errno, "fork");
        if (pid_)
            return;
        try {
            body();
        } catch (const std::exception& failure) {
            std::fprintf(stderr, "child: %s\n", failure.what());
            _exit(1);
        }
        _exit(0);
    }
    Child(const Child&) = delete;
    ~Child() { kill(); }

    /// Its wait status.
    int wait() {
        int status = 0;
        waitpid(std::exchange(pid_, 0), &status, 0);
        return status;
    }
    void kill() {
        if (pid_ && !::kill(pid_, SIGKILL))
            wait();
    }

private:
    pid_t pid_;
};

} // namespace host
