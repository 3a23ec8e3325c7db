// SPDX-License-Identifier: MIT
// What the stress programs share: checks, seeded choices, processes and the command line.
#pragma once

#include <softhca/detail/posix.hpp>

#include <fmt/format.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <span>
#include <stdexcept>
#include <system_error>

namespace stress {

using softhca::detail::address_of;
using softhca::detail::Fd;
using softhca::detail::read_line;
using Arguments = std::vector<std::string>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;
/// The bystander runs as the first, and whoever misbehaves as the second.
inline constexpr uid_t innocent_user = 65534;
inline constexpr uid_t unruly_user = 65533;

template <class... Values>
void expect(bool holds, fmt::format_string<Values...> otherwise, Values&&... values) {
    if (!holds)
        throw std::runtime_error(fmt::vformat(otherwise, fmt::make_format_args(values...)));
}

/// For a system call that must work.
template <class Result>
Result must(Result result, const char* call) {
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

inline void expect_errno(int found, int wanted, std::string_view what) {
    expect(found == wanted, "{} gave '{}', not '{}'", what, std::strerror(found),
           std::strerror(wanted));
}

inline std::size_t page_size() {
    return static_cast<std::size_t>(::getpagesize());
}

class Random {
public:
    explicit Random(std::uint64_t seed) : engine_(seed) {}

    template <class T = std::uint64_t>
    T any() {
        return static_cast<T>(engine_());
    }

    template <class T = std::uint32_t>
    T below(std::uint64_t limit) {
        return static_cast<T>(engine_() % limit);
    }

    bool one_in(std::uint64_t count) { return below(count) == 0; }

    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }

    /// A value of the kind that finds mistakes: small, near a power of two, or near `usual`.
    template <class T>
    T odd(T usual = 0) {
        const std::uint64_t nudge = below<std::uint64_t>(5) - 2;
        const std::uint64_t bit = std::uint64_t{1} << below(sizeof(T) * 8);
        const auto near = static_cast<std::uint64_t>(usual);
        return static_cast<T>(pick<std::uint64_t>(
            {nudge, bit + nudge, near + nudge, near ^ bit, below<std::uint64_t>(64), any()}));
    }

    /// Changes one aligned field of 1, 4 or 8 bytes, which others may be using.
    void mutate(void* memory, std::size_t size) {
        if (size >= 8 && one_in(4))
            mutate_field<std::uint64_t>(memory, size);
        else if (size >= 4 && one_in(2))
            mutate_field<std::uint32_t>(memory, size);
        else if (size != 0)
            mutate_field<std::uint8_t>(memory, size);
    }

private:
    template <class T>
    void mutate_field(void* memory, std::size_t size) {
        std::byte* field = static_cast<std::byte*>(memory) + below(size / sizeof(T)) * sizeof(T);
        T value{};
        std::memcpy(&value, field, sizeof(T));
        value = odd(value);
        std::memcpy(field, &value, sizeof(T));
    }

    std::mt19937_64 engine_;
};

class Timer {
public:
    explicit Timer(std::chrono::microseconds length) : end_(Clock::now() + length) {}

    /// For what must happen: far longer than it takes.
    static Timer patient() {
        const char* slowdown = std::getenv("SOFTHCA_TEST_SLOWDOWN");
        return Timer(std::chrono::seconds(60) * (slowdown ? std::atoi(slowdown) : 1));
    }

    bool expired() const { return Clock::now() >= end_; }

private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point end_;
};

inline void nap() {
    ::usleep(200);
}

inline void wait_until(std::string_view what, const std::function<bool()>& condition) {
    for (const Timer limit = Timer::patient(); !condition(); nap())
        expect(!limit.expired(), "gave up waiting until {}", what);
}

/// Zeroed pages of its own.
class Pages {
public:
    explicit Pages(std::size_t size, int sharing = MAP_PRIVATE) : size_(size) {
        void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
        must(start == MAP_FAILED ? -1 : 0, "mmap");
        data_ = static_cast<std::uint8_t*>(start);
    }
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages() { ::munmap(data_, size_); }

    std::uint8_t* data() const { return data_; }
    std::size_t size() const { return size_; }
    std::span<std::uint8_t> span() const { return {data_, size_}; }
    void fill(std::uint8_t byte) const { std::memset(data_, byte, size_); }
    void make_read_only() const { must(::mprotect(data_, size_, PROT_READ), "mprotect"); }

private:
    std::uint8_t* data_;
    std::size_t size_;
};

inline bool is_all(std::span<const std::uint8_t> bytes, std::uint8_t value) {
    return bytes.empty() ||
           (bytes[0] == value && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0);
}

/// An object that children share with their parent.
template <class T>
class Shared {
public:
    T* operator->() const { return object_; }
    T& operator*() const { return *object_; }

private:
    Pages pages_{sizeof(T), MAP_SHARED};
    T* object_ = new (pages_.data()) T{};
};

inline int status_of(const std::function<void()>& action) {
    int status = 0;
    try {
        action();
    } catch (const std::exception& error) {
        fmt::print("process {}: {}\n", ::getpid(), error.what());
        status = 1;
    }
    std::fflush(stdout);
    return status;
}

/// A process that runs one function, and is killed if it is dropped before it has ended.
class Child {
public:
    explicit Child(const std::function<void()>& action) {
        std::fflush(stdout);
        pid_ = must(::fork(), "fork");
        if (pid_ == 0)
            ::_exit(status_of(action));
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() {
        if (pid_ != 0 && ::kill(pid_, SIGKILL) == 0)
            ::waitpid(pid_, nullptr, 0);
    }

    void signal(int number) const { must(::kill(pid_, number), "kill"); }

    void stop() const {
        signal(SIGSTOP);
        expect(WIFSTOPPED(wait(WUNTRACED)), "a child ended instead of stopping");
    }

    void kill() {
        signal(SIGKILL);
        const int status = wait(0);
        pid_ = 0;
        expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "a child ended before its time");
    }

    void join() {
        const int status = wait(0);
        pid_ = 0;
        expect(status == 0, "a child failed with the status {:#x}", status);
    }

private:
    int wait(int options) const {
        int status = 0;
        wait_until("a child ends or stops",
                   [&] { return must(::waitpid(pid_, &status, options | WNOHANG), "wait") != 0; });
        return status;
    }

    pid_t pid_;
};

/// Leaves the process as one that the user had started.
inline void become(uid_t user, gid_t group) {
    must(::setgroups(0, nullptr), "setgroups");
    must(::setresgid(group, group, group), "setresgid");
    must(::setresuid(user, user, user), "setresuid");
    must(::prctl(PR_SET_DUMPABLE, 1), "prctl");
}

inline void become(uid_t user) {
    become(user, user);
}

/// Returns an errno.
inline int try_write(const std::string& path, std::string_view text) {
    const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return file && ::write(file.get(), text.data(), text.size()) >= 0 ? 0 : errno;
}

inline void write_file(const std::string& path, std::string_view text) {
    expect_errno(try_write(path, text), 0, fmt::format("writing '{}' to {}", text, path));
}

/// The number after `label` in a file such as /proc/meminfo.
inline std::int64_t read_field(const std::string& path, const char* label) {
    const Fd file(must(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path.c_str()));
    std::array<char, 8 * kib> text{};
    must(::read(file.get(), text.data(), text.size() - 1), "read");
    const char* found = std::strstr(text.data(), label);
    expect(found != nullptr, "{} has no {}", path, label);
    return std::atoll(found + std::strlen(label));
}

inline std::string control_file(std::string_view hca, std::string_view name) {
    return fmt::format("/sys/class/infiniband/{}/device/{}", hca, name);
}

inline void add_hca(std::string_view name) {
    write_file("/sys/kernel/softhca/add", name);
}

inline void remove_hca(std::string_view name) {
    write_file("/sys/kernel/softhca/remove", name);
}

struct Subcommand {
    std::string_view name;
    void (*run)(const Arguments& arguments);
};

inline int dispatch(int argc, char** argv, std::initializer_list<Subcommand> subcommands) {
    for (const Subcommand& subcommand : subcommands) {
        if (argc > 1 && subcommand.name == argv[1])
            return status_of([&] { subcommand.run({argv + 2, argv + argc}); });
    }
    fmt::print(stderr, "usage: {} SUBCOMMAND [ARGUMENT...], with one of:", argv[0]);
    for (const Subcommand& subcommand : subcommands)
        fmt::print(stderr, " {}", subcommand.name);
    fmt::print(stderr, "\n");
    return 2;
}

} // namespace stress
