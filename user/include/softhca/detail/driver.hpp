// SPDX-License-Identifier: MIT
// Every system call that reaches the module. Each function returns 0 or an errno.
#pragma once

#include <softhca/detail/posix.hpp>
#include <softhca/queue_file.h>

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <cstring>
#include <span>

namespace softhca::detail {

/// The bytes of a request or of a response.
struct Buffer {
    Buffer() = default;
    Buffer(void* start, std::size_t length) noexcept : data(start), size(length) {}
    template <class T>
    requires(!std::is_same_v<T, Buffer> && !std::is_const_v<T>) Buffer(T& object)
    noexcept : data(&object), size(sizeof(T)) {}

    void* data = nullptr;
    std::size_t size = 0;
};

/// An attribute of a method that is an object's handle or a descriptor.
inline ib_uverbs_attr handle_attribute(unsigned id, std::uint64_t handle) noexcept {
    ib_uverbs_attr attribute{};
    attribute.attr_id = static_cast<__u16>(id);
    attribute.flags = UVERBS_ATTR_F_MANDATORY;
    attribute.data = handle;
    return attribute;
}

inline ib_uverbs_attr output_attribute(unsigned id, Buffer buffer) noexcept {
    ib_uverbs_attr attribute = handle_attribute(id, address_of(buffer.data));
    attribute.len = static_cast<__u16>(buffer.size);
    return attribute;
}

inline ib_uverbs_attr input_attribute(unsigned id, Buffer buffer) noexcept {
    ib_uverbs_attr attribute = output_attribute(id, buffer);
    if (buffer.size <= sizeof(attribute.data)) {
        attribute.data = 0;
        std::memcpy(&attribute.data, buffer.data, buffer.size);
    }
    return attribute;
}

constexpr std::uint32_t extended(std::uint32_t command) noexcept {
    return command | IB_USER_VERBS_CMD_FLAG_EXTENDED;
}

/// A uverbs command. Its buffers may be empty.
struct Command {
    std::uint32_t number = 0;
    Buffer request{};
    Buffer response{};
    Buffer driver_request{};
    Buffer driver_response{};
};

/// Its functions are virtual so that tests and benchmarks can stand in for the module.
class Driver {
public:
    static constexpr std::size_t max_attributes = 16;

    /// `owned` is empty if the descriptor is only borrowed.
    Driver(int uverbs, Fd owned) noexcept : uverbs_(uverbs), owned_(std::move(owned)) {}
    Driver(const Driver&) = delete;
    Driver& operator=(const Driver&) = delete;
    virtual ~Driver() = default;

    /// Calls a uverbs method, and updates the attributes with what the kernel wrote into them.
    int method(unsigned object, unsigned id, std::span<ib_uverbs_attr> attributes) const noexcept {
        if (attributes.size() > max_attributes)
            return E2BIG;
        ib_uverbs_ioctl_hdr header{};
        header.length = static_cast<__u16>(sizeof(header) + attributes.size_bytes());
        header.object_id = static_cast<__u16>(object);
        header.method_id = static_cast<__u16>(id);
        header.num_attrs = static_cast<__u16>(attributes.size());
        header.driver_id = SOFTHCA_DRIVER_ID;

        alignas(8) std::byte message[sizeof(header) + max_attributes * sizeof(ib_uverbs_attr)];
        std::memcpy(message, &header, sizeof(header));
        std::memcpy(message + sizeof(header), attributes.data(), attributes.size_bytes());
        const int error = ::ioctl(uverbs_, RDMA_VERBS_IOCTL, message) < 0 ? errno : 0;
        std::memcpy(attributes.data(), message + sizeof(header), attributes.size_bytes());
        return error;
    }

    virtual int execute(const Command& command) noexcept {
        if (command.number == IB_USER_VERBS_CMD_GET_CONTEXT)
            return get_context(command);
        std::uint64_t number = command.number;
        std::array<ib_uverbs_attr, 5> attributes{};
        std::size_t count = 0;
        attributes[count++] = input_attribute(UVERBS_ATTR_WRITE_CMD, number);
        attributes[count++] = input_attribute(UVERBS_ATTR_CORE_IN, command.request);
        if (command.response.size != 0)
            attributes[count++] = output_attribute(UVERBS_ATTR_CORE_OUT, command.response);
        if (command.driver_request.size != 0)
            attributes[count++] = input_attribute(UVERBS_ATTR_UHW_IN, command.driver_request);
        if (command.driver_response.size != 0)
            attributes[count++] = output_attribute(UVERBS_ATTR_UHW_OUT, command.driver_response);
        return method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, {attributes.data(), count});
    }

    virtual int open_queue_file() noexcept {
        std::int32_t fd = -1;
        std::array attributes{output_attribute(SOFTHCA_ATTR_OPEN_QUEUE_FILE_FD, fd)};
        const int error = method(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_OPEN_QUEUE_FILE, attributes);
        if (error == 0)
            queue_file_ = Fd(fd);
        return error;
    }

    /// An ioctl of the queue file, whose argument is a QP number or an address.
    virtual int control(unsigned long request, std::uint64_t argument) noexcept {
        return call(request, argument) < 0 ? errno : 0;
    }

    virtual int map(std::uint64_t offset, std::size_t size, bool writable,
                    Mapping& mapping) noexcept {
        return queue_file_ ? mapping.map(queue_file_.get(), offset, size, writable) : EBADF;
    }

    virtual int new_set(softhca_new_set& set, Mapping& header) noexcept {
        const Fd file(call(SOFTHCA_IOCTL_NEW_SET, address_of(&set)));
        return file ? header.map(file.get(), 0, set.mmap_size, true) : errno;
    }

    /// ENOSPC if the mapping would be larger than `room`.
    virtual int attach(softhca_attach& wanted, std::uint64_t room, Mapping& mapping) noexcept {
        const Fd file(call(SOFTHCA_IOCTL_ATTACH, address_of(&wanted)));
        if (!file)
            return errno;
        if (wanted.mmap_size > room)
            return ENOSPC;
        return mapping.map(file.get(), 0, wanted.mmap_size, wanted.writable != 0);
    }

    int open_event_file(__u32& fd) const noexcept {
        std::array events{handle_attribute(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, 0)};
        const int error =
            method(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, events);
        fd = static_cast<__u32>(events[0].data);
        return error;
    }

    int fd() const noexcept { return uverbs_; }

    /// From here on, every call gives EBADF.
    virtual void close() noexcept {
        queue_file_ = {};
        owned_ = {};
        uverbs_ = -1;
    }

private:
    /// Newer kernels mistake an attribute of INVOKE_WRITE for one of the method GET_CONTEXT, so
    /// this command is made of the two methods that replaced it.
    int get_context(const Command& command) const noexcept {
        ib_uverbs_get_context_resp response{};
        if (command.response.size < sizeof(response))
            return ENOSPC;
        std::array context{
            output_attribute(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, response.num_comp_vectors),
            input_attribute(UVERBS_ATTR_UHW_IN, command.driver_request),
            output_attribute(UVERBS_ATTR_UHW_OUT, command.driver_response)};
        if (const int error = method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, context))
            return error;

        const int error = open_event_file(response.async_fd);
        std::memcpy(command.response.data, &response, sizeof(response));
        return error;
    }

    int call(unsigned long request, std::uint64_t argument) const noexcept {
        int result = 0;
        do
            result = ::ioctl(queue_file_.get(), request, static_cast<unsigned long>(argument));
        while (result < 0 && errno == EINTR);
        return result;
    }

    int uverbs_;
    Fd owned_;
    Fd queue_file_;
};

} // namespace softhca::detail
