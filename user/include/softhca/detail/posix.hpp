// SPDX-License-Identifier: MIT
// Owners of descriptors and mappings, and the reading of sysfs.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace softhca::detail {

/// While it lives, a pending pthread_cancel() waits. Cancellation unwinds the stack, which would
/// abort the program in a destructor or any other noexcept function.
class NoCancellation {
public:
    NoCancellation() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_); }
    NoCancellation(const NoCancellation&) = delete;
    NoCancellation& operator=(const NoCancellation&) = delete;
    ~NoCancellation() { ::pthread_setcancelstate(state_, nullptr); }

private:
    int state_ = PTHREAD_CANCEL_ENABLE;
};

class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) noexcept : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(other.release()) {}
    Fd& operator=(Fd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd() {
        if (fd_ < 0)
            return;
        const NoCancellation guard;
        ::close(fd_);
    }

    explicit operator bool() const noexcept { return fd_ >= 0; }
    int get() const noexcept { return fd_; }
    int release() noexcept { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

/// One more in a child of fork() than in its parent, once any Birthplace exists. It is never 0.
inline std::atomic<unsigned> process_generation{1};

/// Remembers the process that made it. A child of fork() inherits no ring or mapping, and must not
/// destroy what its parent still uses.
class Birthplace {
public:
    Birthplace() noexcept {
        [[maybe_unused]] static const int registered =
            ::pthread_atfork(nullptr, nullptr, [] { ++process_generation; });
    }

    /// One that is never here.
    static Birthplace nowhere() noexcept {
        Birthplace place;
        place.generation_ = 0;
        return place;
    }

    [[gnu::always_inline]] bool is_here() const noexcept {
        return generation_ == process_generation.load(std::memory_order_relaxed);
    }

private:
    unsigned generation_ = process_generation.load(std::memory_order_relaxed);
};

class Mapping {
public:
    Mapping() = default;
    /// With a size of 0, the memory is only borrowed.
    Mapping(void* address, std::size_t size) noexcept
        : address_(static_cast<std::byte*>(address)), size_(size) {}
    Mapping(Mapping&& other) noexcept
        : address_(std::exchange(other.address_, nullptr)), size_(std::exchange(other.size_, 0)),
          birthplace_(other.birthplace_) {}
    Mapping& operator=(Mapping other) noexcept {
        std::swap(address_, other.address_);
        std::swap(size_, other.size_);
        std::swap(birthplace_, other.birthplace_);
        return *this;
    }
    ~Mapping() {
        if (size_ != 0 && birthplace_.is_here())
            ::munmap(address_, size_);
    }

    /// Maps a file, shared, or with an `fd` of -1 private zeros. Returns an errno.
    int map(int fd, std::uint64_t offset, std::uint64_t size, bool writable) noexcept {
        const auto length = static_cast<std::size_t>(size);
        if (length != size)
            return ENOMEM;
        void* address = ::mmap64(nullptr, length, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                                 fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd,
                                 static_cast<off64_t>(offset));
        if (address == MAP_FAILED)
            return errno;
        *this = Mapping(address, length);
        return 0;
    }

    /// Lets go of the file, and leaves zeros for whoever may still read.
    void blank() const noexcept {
        if (size_ != 0)
            (void)::mmap(address_, size_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                         0);
    }

    explicit operator bool() const noexcept { return address_ != nullptr; }
    std::byte* get() const noexcept { return address_; }
    bool is_inherited() const noexcept { return !birthplace_.is_here(); }

private:
    std::byte* address_ = nullptr;
    std::size_t size_ = 0;
    Birthplace birthplace_;
};

inline std::uint64_t address_of(const void* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

inline std::byte* to_pointer(std::uint64_t address) noexcept {
    return reinterpret_cast<std::byte*>(static_cast<std::uintptr_t>(address));
}

/// The first line of a small file, or nothing if it cannot be read.
inline std::string read_line(const std::string& path) {
    const NoCancellation guard;
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 256> text{};
    const auto length = file ? ::read(file.get(), text.data(), text.size()) : 0;
    return {text.begin(), std::find(text.begin(), text.begin() + (length > 0 ? length : 0), '\n')};
}

/// The number that a file starts with. It allocates nothing.
inline long read_number(const char* path, long otherwise) noexcept {
    const NoCancellation guard;
    const Fd file(::open(path, O_RDONLY | O_CLOEXEC));
    std::array<char, 24> text{};
    const bool known = file && ::read(file.get(), text.data(), text.size() - 1) > 0;
    return known ? std::strtol(text.data(), nullptr, 10) : otherwise;
}

/// The names in a directory, shorter ones first so that numbers come in order.
inline std::vector<std::string> list_directory(const std::string& path) {
    std::vector<std::string> names;
    const auto close = [](DIR* directory) { ::closedir(directory); };
    const std::unique_ptr<DIR, decltype(close)> directory(::opendir(path.c_str()), close);
    while (const dirent64* entry = directory ? ::readdir64(directory.get()) : nullptr) {
        const std::string name = entry->d_name;
        const auto follows = [&](const std::string& other) {
            return other.size() != name.size() ? other.size() > name.size() : other > name;
        };
        if (name[0] != '.')
            names.insert(std::find_if(names.begin(), names.end(), follows), name);
    }
    return names;
}

/// Reads one event, waiting up to `timeout` (for ever if negative). Returns an errno: ETIMEDOUT if
/// none came. A limit makes the descriptor non-blocking, since another thread may take the event.
/// `read()` returns an errno too. This is a cancellation point, and so not noexcept.
template <class Read>
int read_event(int fd, std::chrono::milliseconds timeout, const Read& read) {
    using Clock = std::chrono::steady_clock;
    // With no limit, the read itself may wait.
    const bool limited = timeout.count() >= 0;
    const auto start = limited ? Clock::now() : Clock::time_point();
    const int flags = limited ? ::fcntl(fd, F_GETFL) : O_NONBLOCK;
    if (flags < 0 || ((flags & O_NONBLOCK) == 0 && ::fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0))
        return errno;

    for (bool hung_up = false;;) {
        if (const int error = read(); error != EAGAIN && error != EINTR)
            return error;
        if (hung_up)
            return EIO;
        const auto left =
            timeout - std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start);
        if (limited && left.count() <= 0)
            return ETIMEDOUT;
        pollfd wanted{fd, POLLIN, 0};
        const auto limit = static_cast<int>(std::min<std::int64_t>(left.count(), INT_MAX));
        if (::poll(&wanted, 1, limited ? limit : -1) < 0 && errno != EINTR)
            return errno;
        hung_up = (wanted.revents & (POLLERR | POLLHUP)) != 0;
    }
}

} // namespace softhca::detail
