// SPDX-License-Identifier: MIT
// A dma-buf of ordinary memory.
#pragma once

#include "support/host.hpp"

#include <linux/udmabuf.h>
#include <sys/ioctl.h>

namespace host {

class Udmabuf {
public:
    /// Debian's 6.1 is built without the driver. On a later kernel its absence is a failure.
    static bool is_in_kernel() { return is_linux(6, 2); }

    explicit Udmabuf(std::size_t size) : pages_(size) {
        const int memory = memfd_create("udmabuf", MFD_ALLOW_SEALING);
        udmabuf_create request{static_cast<__u32>(memory), UDMABUF_FLAGS_CLOEXEC, 0, size};
        if (ftruncate(memory, static_cast<off_t>(size)) ||
            fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) ||
            mmap(data(), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0) != data())
            fail(errno, "a memfd");
        fd_ = ioctl(File{"/dev/udmabuf", O_RDWR}.fd(), UDMABUF_CREATE, &request);
        if (fd_ < 0)
            fail(errno, "UDMABUF_CREATE");
        ::close(memory);
    }
    Udmabuf(const Udmabuf&) = delete;
    ~Udmabuf() { close(); }

    int fd() const { return fd_; }
    void close() { ::close(std::exchange(fd_, -1)); }
    /// It stays after close().
    char* data() const { return pages_.data(); }

private:
    Pages pages_;
    int fd_ = -1;
};

} // namespace host
