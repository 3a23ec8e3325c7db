// SPDX-License-Identifier: MIT
// A subnet as a graph: read from a file or from the module, or generated.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <softhca/control.h>

namespace softhca::tools {

/// A name of a width, speed or MTU, and the code that verbs has for it.
struct LinkChoice {
    std::string_view name;
    std::uint8_t code;
    /// Lanes; Gb/s for each lane; bytes.
    double worth;
};

// Each is in ascending order.
inline constexpr std::array<LinkChoice, 5> link_widths{
    {{"1x", 1, 1}, {"2x", 16, 2}, {"4x", 2, 4}, {"8x", 4, 8}, {"12x", 8, 12}}};
inline constexpr std::array<LinkChoice, 8> link_speeds{{{"SDR", 1, 2.5},
                                                        {"DDR", 2, 5},
                                                        {"QDR", 4, 10},
                                                        {"FDR10", 8, 10},
                                                        {"FDR", 16, 14},
                                                        {"EDR", 32, 25},
                                                        {"HDR", 64, 50},
                                                        {"NDR", 128, 100}}};
inline constexpr std::array<LinkChoice, 5> link_mtus{
    {{"256", 1, 256}, {"512", 2, 512}, {"1024", 3, 1024}, {"2048", 4, 2048}, {"4096", 5, 4096}}};

/// The code of the choice that `text` spells. A bad one throws, and names `what` it was for.
std::uint8_t parse_link_choice(std::string_view what, std::string_view text,
                               std::span<const LinkChoice> choices);
const LinkChoice& link_choice(std::uint8_t code, std::span<const LinkChoice> choices);

/// The most that a link can do: by default 4x EDR, with an MTU of 4096.
struct Limits {
    std::uint8_t width = 2;
    std::uint8_t speed = 32;
    std::uint8_t mtu = 5;
};

/// A port, by its node's index and its number.
struct Place {
    std::size_t node = 0;
    std::size_t port = 0;
    bool operator==(const Place&) const = default;
    /// Either end of a cable can stand for it, and this picks one.
    bool operator<(const Place& other) const {
        return node != other.node ? node < other.node : port < other.port;
    }
};

/// Values by one of the enums of softhca/control.h.
using Numbers = std::map<unsigned, std::uint64_t>;

struct Port {
    std::optional<Place> peer{};
    Limits limits{};
    // Of an end port:
    std::uint64_t guid = 0;
    std::uint16_t lid = 0;
    std::uint8_t lmc = 0;
    // From the module only:
    std::uint8_t state = 0;
    bool cut = false;
    Limits active{};
    /// Of a timed link only: its attributes from SOFTHCA_A_TIMED to SOFTHCA_A_SCALE.
    Numbers timing{};
    std::vector<Numbers> rules{};
    Numbers counters{};

    bool is_active() const { return state == 4; }
    std::string_view state_name() const;
    /// As sysfs gives it: "100 Gb/sec (4X EDR)".
    std::string rate() const;
};

/// Of a node that stands for the switch at the far end of a cable to another host.
struct Remote {
    std::uint16_t host = 0;
    std::string address;
};

struct Node {
    softhca_node_type type = SOFTHCA_NODE_CA;
    std::uint64_t guid = 0;
    std::uint64_t system_guid = 0;
    std::uint32_t vendor = 0;
    std::uint16_t device = 0;
    std::string description{};
    /// Its id in a file, unless that is the usual one.
    std::string label{};
    /// The name of its RDMA device, if it has one.
    std::string hca{};
    /// It is an HCA of another network namespace.
    bool hidden = false;
    std::optional<Remote> remote{};
    /// By number. Only a switch uses the first.
    std::vector<Port> ports{};

    bool is_switch() const { return type == SOFTHCA_NODE_SWITCH; }
    std::size_t port_count() const { return ports.size() - 1; }
    /// The port that has the addresses of port `number`.
    const Port& end_port(std::size_t number) const { return ports.at(is_switch() ? 0 : number); }
    /// As ibnetdiscover makes it: "S-0002c90200400098".
    std::string usual_id() const;
    std::string id() const { return label.empty() ? usual_id() : label; }
    /// What users call it.
    std::string name() const;
};

/// The ports that a user has named.
struct Selection {
    std::size_t node = 0;
    std::vector<std::size_t> ports{};
    /// Only the node was named, so these are all that have a cable.
    bool whole = false;
};

struct Topology {
    std::vector<Node> nodes;

    Port& at(const Place& place) { return nodes.at(place.node).ports.at(place.port); }
    const Port& at(const Place& place) const { return nodes.at(place.node).ports.at(place.port); }
    /// Of this host.
    std::size_t count_switches() const;
    void connect(const Place& one, const Place& other, const Limits& limits);
    /// One end of each cable.
    std::vector<Place> cables() const;
    /// A node's name, and ":PORT" if it has several.
    std::string name(const Place& place) const;

    /// The node with this HCA name, id, GUID or description. Throws if that fits several.
    std::optional<std::size_t> find(std::string_view text) const;
    /// Takes NODE or NODE:PORT, and perhaps the port as an option. Throws if there is none.
    /// Another host stands for this end of the cable to it.
    Selection select(const std::string& text, const std::optional<std::string>& port) const;
    /// Whether it is the word "all", and no node has that name.
    bool means_all(std::string_view text) const;
    /// As select(), but "all" gives every HCA.
    std::vector<Selection> select_many(const std::string& text,
                                       const std::optional<std::string>& port) const;
};

} // namespace softhca::tools
