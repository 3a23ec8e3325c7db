// SPDX-License-Identifier: MIT
#include "netlink.hpp"

#include <libmnl/libmnl.h>
#include <linux/genetlink.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <system_error>

#include <fmt/format.h>

namespace softhca::tools {
namespace {

constexpr std::size_t receive_size = 32768;
constexpr std::size_t longest_attribute = 4096;

[[noreturn]] void fail_to_talk() {
    throw std::system_error(errno, std::generic_category(), "cannot talk to the module");
}

Attributes attributes_of(const nlmsghdr* message, std::size_t skipped) {
    return {mnl_nlmsg_get_payload_offset(message, skipped),
            mnl_nlmsg_get_payload_len(message) - skipped};
}

} // namespace

Attributes::Attributes(const void* start, std::size_t size) {
    const char* end = static_cast<const char*>(start) + size;
    for (const auto* at = static_cast<const nlattr*>(start);
         mnl_attr_ok(at, static_cast<int>(end - reinterpret_cast<const char*>(at)));
         at = mnl_attr_next(at))
        all_.push_back(at);
}

const nlattr* Attributes::find(unsigned type) const {
    for (const nlattr* attribute : all_)
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    return nullptr;
}

std::uint64_t Attributes::wide_number(unsigned type) const {
    const nlattr* attribute = find(type);
    switch (attribute != nullptr ? mnl_attr_get_payload_len(attribute) : 0) {
    case 1:
        return mnl_attr_get_u8(attribute);
    case 2:
        return mnl_attr_get_u16(attribute);
    case 4:
        return mnl_attr_get_u32(attribute);
    case 8:
        return mnl_attr_get_u64(attribute);
    default:
        return 0;
    }
}

std::string Attributes::text(unsigned type) const {
    const nlattr* attribute = find(type);
    return attribute != nullptr ? mnl_attr_get_str(attribute) : "";
}

std::vector<Attributes> Attributes::nests(unsigned type) const {
    std::vector<Attributes> found;
    for (const nlattr* attribute : all_)
        if (mnl_attr_get_type(attribute) == type)
            found.emplace_back(mnl_attr_get_payload(attribute),
                               mnl_attr_get_payload_len(attribute));
    return found;
}

std::vector<unsigned> Attributes::types() const {
    std::vector<unsigned> found;
    for (const nlattr* attribute : all_)
        if (mnl_attr_get_type(attribute) != SOFTHCA_A_PAD)
            found.push_back(mnl_attr_get_type(attribute));
    return found;
}

Request::Request(std::uint8_t command) : words_(longest_attribute) {
    auto* generic = static_cast<genlmsghdr*>(
        mnl_nlmsg_put_extra_header(mnl_nlmsg_put_header(words_.data()), sizeof(genlmsghdr)));
    generic->cmd = command;
    generic->version = SOFTHCA_CONTROL_VERSION;
}

nlmsghdr* Request::header() {
    return reinterpret_cast<nlmsghdr*>(words_.data());
}

Request& Request::put(unsigned type, const void* data, std::size_t size) {
    if (size > longest_attribute)
        throw std::runtime_error("a name or a text is too long");
    if (header()->nlmsg_len + 2 * longest_attribute > words_.size() * sizeof(words_[0]))
        words_.resize(2 * words_.size());
    mnl_attr_put(header(), static_cast<std::uint16_t>(type), size, data);
    return *this;
}

Request& Request::nest(unsigned type, const std::function<void()>& fill) {
    const std::size_t start = header()->nlmsg_len / sizeof(words_[0]);
    flag(type | NLA_F_NESTED);
    fill();
    mnl_attr_nest_end(header(), reinterpret_cast<nlattr*>(&words_[start]));
    return *this;
}

std::pair<int, std::string> Request::exchange(std::uint16_t family, std::uint16_t flags,
                                              const std::function<void(const Attributes&)>& take) {
    const std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket(
        mnl_socket_open2(NETLINK_GENERIC, SOCK_CLOEXEC), mnl_socket_close);
    int on = 1;
    if (!socket || mnl_socket_setsockopt(socket.get(), NETLINK_EXT_ACK, &on, sizeof(on)) != 0 ||
        mnl_socket_setsockopt(socket.get(), NETLINK_CAP_ACK, &on, sizeof(on)) != 0)
        fail_to_talk();

    // A whole topology is one message.
    if (const int room = static_cast<int>(header()->nlmsg_len);
        header()->nlmsg_len > receive_size &&
        ::setsockopt(mnl_socket_get_fd(socket.get()), SOL_SOCKET, SO_SNDBUFFORCE, &room,
                     sizeof(room)) != 0)
        return {errno, ""};

    header()->nlmsg_type = family;
    header()->nlmsg_flags = NLM_F_REQUEST | flags;
    if (mnl_socket_sendto(socket.get(), header(), header()->nlmsg_len) < 0)
        fail_to_talk();

    std::vector<std::uint32_t> buffer(receive_size / sizeof(std::uint32_t));
    for (;;) {
        int left = static_cast<int>(mnl_socket_recvfrom(socket.get(), buffer.data(), receive_size));
        if (left < 0)
            fail_to_talk();
        for (const auto* reply = reinterpret_cast<const nlmsghdr*>(buffer.data());
             mnl_nlmsg_ok(reply, left); reply = mnl_nlmsg_next(reply, &left)) {
            // Both kinds of last message start with an error number.
            const auto* end = static_cast<const nlmsgerr*>(mnl_nlmsg_get_payload(reply));
            if (reply->nlmsg_type == NLMSG_DONE)
                return {-end->error, ""};
            if (reply->nlmsg_type == NLMSG_ERROR)
                return {-end->error, attributes_of(reply, sizeof(*end)).text(NLMSGERR_ATTR_MSG)};
            take(attributes_of(reply, sizeof(genlmsghdr)));
        }
    }
}

std::uint16_t Request::family() {
    require_module();
    std::uint16_t id = 0;
    Request(CTRL_CMD_GETFAMILY)
        .text(CTRL_ATTR_FAMILY_NAME, SOFTHCA_CONTROL_FAMILY)
        .exchange(GENL_ID_CTRL, NLM_F_ACK, [&](const Attributes& reply) {
            id = reply.number<std::uint16_t>(CTRL_ATTR_FAMILY_ID);
        });
    if (id == 0)
        throw std::runtime_error("the loaded module is older than this command; load it again");
    return id;
}

void Request::send(std::string_view action, const Causes& causes) {
    const auto [error, reason] = exchange(family(), NLM_F_ACK, [](const Attributes&) {});
    if (const auto cause = causes.find(error); cause != causes.end())
        throw std::runtime_error(cause->second);
    if (error != 0)
        throw std::runtime_error(fmt::format("cannot {}: {}{}", action,
                                             reason.empty() ? std::strerror(error) : reason,
                                             error == EPERM ? "; run as root" : ""));
}

void Request::ask(const std::function<void(const Attributes&)>& take) {
    if (const int error = exchange(family(), NLM_F_ACK, take).first; error != 0)
        throw std::system_error(error, std::generic_category(), "cannot read the subnet");
}

void Request::dump(const std::function<void(const Attributes&)>& take) {
    if (const int error = exchange(family(), NLM_F_DUMP, take).first; error != 0)
        throw std::system_error(error, std::generic_category(), "cannot read the subnet");
}

} // namespace softhca::tools
