// SPDX-License-Identifier: MIT
// to_string() for the runtime's values, and through it their fmt formatters, which take the
// specifications of a string.
#pragma once

#include <softhca/attributes.hpp>
#include <softhca/detail/causes.hpp>
#include <softhca/detail/context.hpp>
#include <softhca/work.hpp>

#include <fmt/format.h>

#include <initializer_list>

namespace softhca {

namespace detail {

/// `names` starts at the value `first`. A value that it lacks is given as a number.
template <class Enum>
std::string name_of(Enum value, std::initializer_list<const char*> names, unsigned first = 0) {
    const unsigned index = raw(value) - first;
    const char* name = index < names.size() ? names.begin()[index] : nullptr;
    return name ? name : std::to_string(raw(value));
}

} // namespace detail

/// @name Text
/// @{

/// A value in words, as fmt formats it too.
inline std::string to_string(Mode mode) {
    return detail::name_of(mode, {"direct", "doorbell", "kernel", "libibverbs"});
}

inline std::string to_string(Transport transport) {
    return detail::name_of(transport, {"InfiniBand", "RoCE", "iWARP"});
}

inline std::string to_string(Features features) {
    return detail::feature_names(features);
}

inline std::string to_string(Access access) {
    return detail::access_names(access);
}

inline std::string to_string(QpType type) {
    return type < QpType::xrc_send ? detail::name_of(type, {"RC", "UC", "UD"}, 2)
                                   : detail::name_of(type, {"XRC_SEND", "XRC_RECV"}, 9);
}

inline std::string to_string(QpState state) {
    return detail::name_of(state, {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"});
}

inline std::string to_string(MigrationState state) {
    return detail::name_of(state, {"MIGRATED", "REARM", "ARMED"});
}

inline std::string to_string(PortState state) {
    return detail::name_of(state, {"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"});
}

inline std::string to_string(Mtu mtu) {
    return detail::name_of(mtu, {"256", "512", "1024", "2048", "4096"}, 1);
}

inline std::string to_string(Opcode opcode) {
    if (opcode >= Opcode::flush)
        return detail::name_of(opcode, {"flush", "atomic write"}, 14);
    return detail::name_of(opcode, {"write", "write with immediate", "send", "send with immediate",
                                    "read", "compare and swap", "fetch and add", "local invalidate",
                                    "bind window", "send with invalidate"});
}

inline std::string to_string(CompletionOpcode opcode) {
    if (opcode >= CompletionOpcode::receive)
        return detail::name_of(opcode, {"receive", "receive of a write"}, 128);
    return detail::name_of(opcode,
                           {"send", "write", "read", "compare and swap", "fetch and add",
                            "bind window", "local invalidate", nullptr, "flush", "atomic write"});
}

inline std::string to_string(Status status) {
    return detail::name_of(status, {"success",
                                    "local length error",
                                    "local QP operation error",
                                    nullptr,
                                    "local protection error",
                                    "flushed",
                                    "window bind error",
                                    "bad response",
                                    "local access error",
                                    "remote invalid request",
                                    "remote access error",
                                    "remote operation error",
                                    "retries exceeded",
                                    "RNR retries exceeded",
                                    nullptr,
                                    nullptr,
                                    "remote aborted",
                                    nullptr,
                                    nullptr,
                                    "fatal error",
                                    "response timeout",
                                    "general error"});
}

inline std::string to_string(EventType type) {
    return detail::name_of(type, {"CQ error", "QP fatal", "QP request error", "QP access error",
                                  "communication established", "SQ drained", "path migrated",
                                  "path migration error", "device fatal", "port active",
                                  "port error", "LID change", "P_Key change", "SM change",
                                  "SRQ error", "SRQ limit reached", "last WQE reached",
                                  "client reregister", "GID change"});
}

inline std::string to_string(const Gid& gid) {
    std::string text;
    for (std::size_t i = 0; i < gid.bytes.size(); i += 2)
        text += fmt::format("{}{:02x}{:02x}", i != 0 ? ":" : "", gid.bytes[i], gid.bytes[i + 1]);
    return text;
}

inline std::string to_string(const Address& address) {
    return fmt::format("LID {} SL {}{}{}", address.dlid, address.sl,
                       address.global ? " GID " + to_string(address.global->dgid) : "",
                       address.port != 1 ? fmt::format(" from port {}", address.port) : "");
}

inline std::string to_string(const AlternatePath& path) {
    return fmt::format("{} P_Key index {} timeout {}", to_string(path.address), path.pkey_index,
                       path.timeout);
}

inline std::string to_string(const Endpoint& endpoint) {
    return fmt::format("LID {} QP {} PSN {:#08x}{}", endpoint.lid, endpoint.qp_number, endpoint.psn,
                       endpoint.gid != Gid{} ? " GID " + to_string(endpoint.gid) : "");
}

inline std::string to_string(const AsyncEvent& event) {
    using enum EventType;
    std::string type = to_string(event.type);
    if (event.type == device_fatal)
        return type;
    const bool of_port =
        (event.type >= port_active && event.type <= sm_change) || event.type >= client_reregister;
    return of_port ? fmt::format("{} on port {}", type, event.element)
                   : fmt::format("{} on the queue with cookie {:#x}", type, event.element);
}

inline std::string to_string(const RemoteAddress& remote) {
    return fmt::format("{:#x} rkey {:#x}", remote.address, remote.rkey);
}

inline std::string to_string(const Sge& sge) {
    return fmt::format("{:#x}+{} lkey {:#x}", sge.address, sge.length, sge.lkey);
}

inline std::string to_string(const Completion& completion) {
    std::string text = fmt::format("{} {} on QP {}: ", to_string(completion.opcode), completion.id,
                                   completion.qp_number);
    if (!completion.ok())
        return text + to_string(completion.status) + ": " + detail::describe_cause(completion);
    text += fmt::format("{} bytes", completion.length);
    if (has(completion.flags, CompletionFlags::with_immediate))
        text += fmt::format(", immediate {:#x}", completion.immediate);
    if (has(completion.flags, CompletionFlags::with_invalidate))
        text += fmt::format(", invalidated {:#x}", completion.immediate);
    return text;
}

inline std::string to_string(const PostResult& result) {
    if (result)
        return fmt::format("{} posted", result.posted);
    return fmt::format("{} posted, then {}: {}", result.posted,
                       std::make_error_code(result.error).message(),
                       result.cause ? result.cause : "refused");
}

inline std::string to_string(const QpCapacity& capacity) {
    return fmt::format("{} sends of {} SGEs or {} bytes inline, {} receives of {} SGEs",
                       capacity.max_send_wr, capacity.max_send_sge, capacity.max_inline_data,
                       capacity.max_recv_wr, capacity.max_recv_sge);
}

inline std::string to_string(const QpAttributes& attributes) {
    std::string text;
    const auto add = [&](const char* name, const auto& value) {
        using std::to_string;
        if (value)
            text.append(text.empty() ? "" : ", ").append(name).append(" " + to_string(*value));
    };
    add("state", attributes.state);
    add("current_state", attributes.current_state);
    add("pkey_index", attributes.pkey_index);
    add("port", attributes.port);
    add("access", attributes.access);
    add("qkey", attributes.qkey);
    add("address", attributes.address);
    add("path_mtu", attributes.path_mtu);
    add("dest_qp_number", attributes.dest_qp_number);
    add("rq_psn", attributes.rq_psn);
    add("max_dest_rd_atomic", attributes.max_dest_rd_atomic);
    add("min_rnr_timer", attributes.min_rnr_timer);
    add("sq_psn", attributes.sq_psn);
    add("timeout", attributes.timeout);
    add("retry_count", attributes.retry_count);
    add("rnr_retry", attributes.rnr_retry);
    add("max_rd_atomic", attributes.max_rd_atomic);
    add("notify_when_drained", attributes.notify_when_drained);
    add("alternate_path", attributes.alternate_path);
    add("migration_state", attributes.migration_state);
    return "{" + text + "}";
}

inline std::string to_string(const PortAttributes& port) {
    return fmt::format("{}, LID {}, LMC {}, SM LID {}, MTU {}", to_string(port.state), port.lid,
                       port.lmc, port.sm_lid, to_string(port.active_mtu));
}

inline std::string to_string(const DeviceAttributes& device) {
    return fmt::format("{} QPs of {} requests, {} CQs of {} entries, {} MRs, {} SGEs, {} bytes "
                       "inline, {} port{}",
                       device.max_qp, device.max_qp_wr, device.max_cq, device.max_cqe,
                       device.max_mr, device.max_sge, device.max_inline_data, device.phys_port_cnt,
                       device.phys_port_cnt == 1 ? "" : "s");
}

/// @}

namespace detail {

template <class T, class... Listed>
concept OneOf = (std::is_same_v<T, Listed> || ...);

template <class T>
concept Formatted =
    OneOf<T, Mode, Features, Access, QpType, QpState, PortState, Mtu, Opcode, CompletionOpcode,
          Status, EventType, Gid, Address, Endpoint, RemoteAddress, Sge, Completion, PostResult,
          QpCapacity, QpAttributes, PortAttributes, DeviceAttributes, MigrationState, AlternatePath,
          Transport, AsyncEvent>;

struct TextFormatter : fmt::formatter<fmt::string_view> {
    template <Formatted T, class FormatContext>
    auto format(const T& value, FormatContext& context) const {
        return fmt::formatter<fmt::string_view>::format(softhca::to_string(value), context);
    }
};

} // namespace detail

} // namespace softhca

/// @cond
template <softhca::detail::Formatted T>
struct fmt::formatter<T, char, void> : softhca::detail::TextFormatter {};

// Named apart, since <fmt/ranges.h> would claim it as a tuple.
template <>
struct fmt::formatter<softhca::Endpoint> : softhca::detail::TextFormatter {};
/// @endcond
