// SPDX-License-Identifier: MIT
// A management datagram. See mad_agent.hpp for sending and receiving them.
#pragma once

#include <softhca/detail/log.hpp>
#include <softhca/types.hpp>

#include <chrono>
#include <concepts>
#include <span>
#include <utility>
#include <vector>

namespace softhca {

/// Other values may be cast to these two.
enum class MadClass : std::uint8_t {
    subnet = 0x01,                ///< SMPs that are routed by LID.
    subnet_administration = 0x03, ///< The SA.
    performance = 0x04,           ///< Port counters.
    vendor = 0x09,                ///< The first of the vendors' classes.
    vendor_with_oui = 0x30,       ///< The first of those that carry an OUI.
    directed_route = 0x81,        ///< SMPs that carry their path.
};

/// What a MAD asks for. Other values may be cast to this.
enum class MadMethod : std::uint8_t {
    get = 0x01,          ///< Reads an attribute.
    set = 0x02,          ///< Writes an attribute.
    send = 0x03,         ///< Expects no response.
    trap = 0x05,         ///< Tells a manager of an event.
    report = 0x06,       ///< Forwards an event to a subscriber.
    trap_repress = 0x07, ///< Answers a trap.
    get_table = 0x12,    ///< Reads the SA's records that match.
    get_response = 0x81, ///< Answers get and set.
};

/// The other end of a MAD, and how long to wait for it.
struct MadRoute {
    std::uint16_t lid = 0;        ///< The other port.
    std::uint8_t sl = 0;          ///< The service level.
    std::uint16_t pkey_index = 0; ///< The partition.
    /// For each try. With zero, no response is expected.
    std::chrono::milliseconds timeout{1000};
    std::uint32_t retries = 3; ///< How often to send it again.
};

namespace detail {

/// Where the fields of the headers are.
enum MadOffset : std::size_t {
    mad_class = 1,
    mad_class_version = 2,
    mad_method = 3,
    mad_status = 4,
    mad_hop_count = 7,
    mad_tid = 8,
    mad_attribute = 16,
    mad_modifier = 20,
    mad_rmpp_flags = 26,
    mad_directed_lids = 32,
    mad_oui = 36,
    mad_record_words = 44,
    mad_component_mask = 48,
    mad_initial_path = 128,
};

inline constexpr std::size_t mad_size = 256;
inline constexpr std::size_t smp_data_size = 64;

constexpr bool is_smp(MadClass type) noexcept {
    return type == MadClass::subnet || type == MadClass::directed_route;
}

constexpr bool has_oui(MadClass type) noexcept {
    return raw(type) >= 0x30 && raw(type) <= 0x4f;
}

constexpr bool has_rmpp(MadClass type) noexcept {
    return type == MadClass::subnet_administration || has_oui(type);
}

constexpr std::size_t mad_data_offset(MadClass type) noexcept {
    if (is_smp(type) || type == MadClass::performance)
        return 64;
    if (type == MadClass::subnet_administration)
        return 56;
    return has_oui(type) ? 40 : 24;
}

} // namespace detail

/// Only a MadAgent makes one. Posting takes it away and leaves it empty, and then any use of it
/// throws; its completion gives it back.
///
/// Threads: one at a time.
class Mad {
public:
    /// An empty one.
    Mad() = default;
    Mad(Mad&& other) noexcept
        : bytes_(std::exchange(other.bytes_, {})), route_(other.route_), qp_(other.qp_) {}
    Mad& operator=(Mad other) noexcept {
        bytes_.swap(other.bytes_);
        route_ = other.route_;
        qp_ = other.qp_;
        return *this;
    }

    /// False if it is empty or in flight.
    explicit operator bool() const noexcept { return !bytes_.empty(); }

    /// All of it, headers included. An RMPP transfer is one long MAD.
    std::span<const std::byte> bytes() const {
        if (bytes_.empty())
            detail::fail(EINVAL, "a MAD that is in flight, or empty, was used");
        return bytes_;
    }

    /// The same, to change.
    std::span<std::byte> bytes() { return unconst(std::as_const(*this).bytes()); }

    /// What follows the headers of its class.
    std::span<const std::byte> data() const {
        const auto rest = bytes().subspan(detail::mad_data_offset(management_class()));
        return detail::is_smp(management_class()) ? rest.first(detail::smp_data_size) : rest;
    }

    /// The same, to change.
    std::span<std::byte> data() { return unconst(std::as_const(*this).data()); }

    /// The big-endian field at `offset` in data().
    template <std::unsigned_integral T>
    T get(std::size_t offset) const {
        return load<T>(data(), offset);
    }

    /// Stores the big-endian field at `offset` in data().
    template <std::unsigned_integral T>
    void set(std::size_t offset, std::type_identity_t<T> value) {
        store(data(), offset, value);
    }

    /// Where it goes, or where it came from.
    const MadRoute& route() const noexcept { return route_; }

    /// MgmtClass, from its header.
    MadClass management_class() const { return MadClass{header<std::uint8_t>(detail::mad_class)}; }
    /// Method, from its header.
    MadMethod method() const { return MadMethod{header<std::uint8_t>(detail::mad_method)}; }
    /// AttributeID, from its header.
    std::uint16_t attribute() const { return header<std::uint16_t>(detail::mad_attribute); }
    /// AttributeModifier, from its header.
    std::uint32_t modifier() const { return header<std::uint32_t>(detail::mad_modifier); }
    /// The part of the transaction id that the agent chooses.
    std::uint32_t id() const { return header<std::uint32_t>(detail::mad_tid + 4); }

    /// Whether its method answers a request.
    bool is_response() const {
        return (detail::raw(method()) & 0x80) != 0 || method() == MadMethod::trap_repress;
    }

    /// 0 for success. A directed route's direction bit is left out.
    std::uint16_t status() const {
        const auto field = header<std::uint16_t>(detail::mad_status);
        return management_class() == MadClass::directed_route ? field & 0x7fff : field;
    }

    /// For a response.
    void set_status(std::uint16_t status) { store(bytes(), detail::mad_status, status); }

    /// For a directed route: the port by which to leave each node, starting with this HCA's.
    void set_path(std::span<const std::uint8_t> ports) {
        if (management_class() != MadClass::directed_route || ports.size() > 63)
            detail::fail(EINVAL, "only a directed-route MAD has a path, of up to 63 hops");
        store(bytes(), detail::mad_hop_count, static_cast<std::uint8_t>(ports.size()));
        std::size_t offset = detail::mad_initial_path;
        for (const std::uint8_t port : ports)
            store(bytes(), ++offset, port);
    }

    /// For the SA: which fields of the record in data() must match.
    void set_component_mask(std::uint64_t mask) {
        require_sa();
        store(bytes(), detail::mad_component_mask, mask);
    }

    /// For the SA: the distance between the records of a table in data().
    std::size_t record_size() const {
        require_sa();
        return std::size_t{8} * header<std::uint16_t>(detail::mad_record_words);
    }

private:
    static std::span<std::byte> unconst(std::span<const std::byte> bytes) noexcept {
        return {const_cast<std::byte*>(bytes.data()), bytes.size()};
    }

    template <class Byte>
    static std::span<Byte> field(std::span<Byte> bytes, std::size_t offset, std::size_t size) {
        if (offset > bytes.size() || size > bytes.size() - offset)
            detail::fail(ERANGE, "a MAD with {} bytes of data has no {} bytes at offset {}",
                         bytes.size(), size, offset);
        return bytes.subspan(offset, size);
    }

    template <class T>
    static T load(std::span<const std::byte> bytes, std::size_t offset) {
        std::uint64_t value = 0;
        for (const std::byte byte : field(bytes, offset, sizeof(T)))
            value = value << 8 | std::to_integer<unsigned>(byte);
        return static_cast<T>(value);
    }

    template <class T>
    static void store(std::span<std::byte> bytes, std::size_t offset, T value) {
        std::size_t shift = 8 * sizeof(T);
        for (std::byte& byte : field(bytes, offset, sizeof(T)))
            byte = static_cast<std::byte>(std::uint64_t{value} >> (shift -= 8));
    }

    template <class T>
    T header(std::size_t offset) const {
        return load<T>(bytes(), offset);
    }

    void require_sa() const {
        if (management_class() != MadClass::subnet_administration)
            detail::fail(EINVAL, "only the SA's MADs hold records");
    }

    std::vector<std::byte> bytes_;
    MadRoute route_{};
    std::uint32_t qp_ = 0; ///< At the other end.

    friend class MadAgent;
};

} // namespace softhca
