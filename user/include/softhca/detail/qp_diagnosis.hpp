// SPDX-License-Identifier: MIT
// Why the kernel refused to modify a QP. It says only EINVAL, so this retraces its checks.
#pragma once

#include <softhca/detail/qp_commands.hpp>
#include <softhca/format.hpp>

namespace softhca::detail {

constexpr bool is_legal_move(QpState from, QpState to) noexcept {
    switch (to) {
    case QpState::reset:
        return true;
    case QpState::init:
        return from <= QpState::init;
    case QpState::rtr:
        return from == QpState::init;
    case QpState::rts:
        return from >= QpState::rtr && from <= QpState::sqe;
    case QpState::sqd:
        return from == QpState::rts || from == QpState::sqd;
    default:
        return to == QpState::error && from != QpState::reset;
    }
}

constexpr bool responds(QpType type) noexcept {
    return type == QpType::rc || type == QpType::xrc_receive;
}

constexpr bool requests(QpType type) noexcept {
    return type == QpType::rc || type == QpType::xrc_send;
}

/// The names of the attributes that a legal move needs and `given` lacks.
inline std::string missing_attributes(QpType type, QpState from, QpState to,
                                      const QpAttributes& given) {
    std::string names;
    const auto need = [&](bool applies, const auto& attribute, const char* name) {
        if (applies && !attribute)
            names.append(names.empty() ? "" : ", ").append(name);
    };
    const bool connected = type != QpType::ud;
    if (from == QpState::reset && to == QpState::init) {
        need(true, given.pkey_index, "pkey_index");
        need(true, given.port, "port");
        need(connected, given.access, "access");
        need(!connected, given.qkey, "qkey");
    } else if (to == QpState::rtr) {
        need(connected, given.address, "address");
        need(connected, given.path_mtu, "path_mtu");
        need(connected, given.dest_qp_number, "dest_qp_number");
        need(connected, given.rq_psn, "rq_psn");
        need(responds(type), given.max_dest_rd_atomic, "max_dest_rd_atomic");
        need(responds(type), given.min_rnr_timer, "min_rnr_timer");
    } else if (from == QpState::rtr && to == QpState::rts) {
        need(true, given.sq_psn, "sq_psn");
        need(responds(type) || requests(type), given.timeout, "timeout");
        need(requests(type), given.retry_count, "retry_count");
        need(requests(type), given.rnr_retry, "rnr_retry");
        need(requests(type), given.max_rd_atomic, "max_rd_atomic");
    }
    return names;
}

/// Says which attribute is out of its range, if one is.
inline std::string range_error(const QpAttributes& given, unsigned ports, unsigned rd_atomic) {
    std::string text;
    const auto check = [&](const auto& attribute, const char* name, unsigned least, unsigned most) {
        const unsigned value = attribute ? static_cast<unsigned>(*attribute) : least;
        if (value < least || value > most)
            text = fmt::format("{} must be from {} to {}", name, least, most);
    };
    check(given.port, "port", 1, ports);
    if (given.address)
        check(std::optional(given.address->port), "the address's port", 1, ports);
    if (const auto& alternate = given.alternate_path) {
        check(std::optional(alternate->address.port), "the alternate path's port", 1, ports);
        check(std::optional(alternate->timeout), "the alternate path's timeout", 0, 31);
    }
    check(given.migration_state, "migration_state", 0, raw(MigrationState::armed));
    check(given.path_mtu, "path_mtu", raw(Mtu::bytes_256), raw(Mtu::bytes_4096));
    check(given.max_dest_rd_atomic, "max_dest_rd_atomic", 0, rd_atomic);
    check(given.max_rd_atomic, "max_rd_atomic", 0, rd_atomic);
    check(given.min_rnr_timer, "min_rnr_timer", 0, 31);
    check(given.timeout, "timeout", 0, 31);
    check(given.retry_count, "retry_count", 0, 7);
    check(given.rnr_retry, "rnr_retry", 0, 7);
    return text;
}

/// Says what is wrong with the paths of a legal move, if it can tell.
inline std::string path_error(QpType type, const QpAttributes& now, const QpAttributes& given) {
    const bool migrates = given.alternate_path || given.migration_state;
    if (migrates && type == QpType::ud)
        return "a UD QP has no alternate path";
    if (given.state == QpState::rtr && given.address && now.port != given.address->port)
        return fmt::format("the address must have the QP's port, which is {}",
                           now.port.value_or(1));
    if (given.migration_state &&
        given.state.value_or(now.state.value_or(QpState::reset)) < QpState::rts)
        return "migration_state can be set only from the move to RTS onwards";
    if (given.migration_state == MigrationState::armed)
        return "only the HCA arms a QP; set migration_state to rearm";
    if (given.migration_state == MigrationState::rearm && !given.alternate_path &&
        !now.alternate_path)
        return "rearming needs an alternate_path";
    return {};
}

/// `now` is from a query of the QP. `ports` and `rd_atomic` are the limits of its HCA.
inline std::string diagnose_modification(QpType type, const QpAttributes& now,
                                         const QpAttributes& given, unsigned ports,
                                         unsigned rd_atomic = SOFTHCA_MAX_RD_ATOMIC) {
    const QpState from = now.state.value_or(QpState::reset);
    const QpState to = given.state.value_or(from);
    if (!is_legal_move(from, to))
        return fmt::format("a QP cannot go from {} to {}", from, to);
    const std::string move = fmt::format("the move from {} to {}", from, to);
    if (const std::string names = missing_attributes(type, from, to, given); !names.empty())
        return fmt::format("for {}, {} also needs {}", type, move, names);
    if (std::string text = range_error(given, ports, rd_atomic); !text.empty())
        return text;
    if (std::string text = path_error(type, now, given); !text.empty())
        return text;
    return fmt::format("for {}, {} does not take one of these attributes or values", type, move);
}

} // namespace softhca::detail
