// SPDX-License-Identifier: MIT
// The lines of ibnetdiscover's forms and of ibsim's.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <utility>

#include <softhca/detail/posix.hpp>

#include "scanner.hpp"
#include "sysfs.hpp"
#include "topology_draft.hpp"
#include "topology_file.hpp"

namespace softhca::tools {
namespace {

constexpr std::size_t longest_file = std::size_t{64} << 20;
constexpr std::size_t longest_line = 4096;
constexpr std::uint64_t last_lid = 0xbfff;
constexpr auto npos = std::string_view::npos;

std::size_t port_number(Scanner& line, std::size_t most = SOFTHCA_MAX_NODE_PORTS) {
    return static_cast<std::size_t>(line.number("the port", 1, most));
}

/// Reads "lid 7 lmc 0" wherever it is in `text`. Other words are somebody's comment.
void read_address(std::string_view text, Port& port) {
    for (Scanner words(text); !words.rest().empty();) {
        const std::string word = normalised(words.word());
        if (words.rest().empty() || std::isdigit(static_cast<unsigned char>(words.rest()[0])) == 0)
            continue;
        if (word == "lid")
            port.lid = static_cast<std::uint16_t>(words.number("the LID", 0, last_lid));
        else if (word == "lmc")
            port.lmc = static_cast<std::uint8_t>(words.number("the LMC", 0, 7));
    }
    if (port.lid % (1U << port.lmc) != 0)
        throw std::runtime_error(fmt::format("LID {} does not suit LMC {}", port.lid, port.lmc));
}

/// Reads "4xQDR" and "mtu=2048" from the end of a cable's comment.
void read_rate(std::string_view text, std::optional<Limits>& limits) {
    for (Scanner words(text); !words.rest().empty();) {
        const std::string word = normalised(words.word());
        const std::size_t x = word.find_first_not_of("0123456789");
        Limits found = limits.value_or(Limits{});
        if (word.starts_with("mtu=")) {
            found.mtu = parse_link_choice("the MTU", word.substr(4), link_mtus);
        } else if (x != 0 && x != npos && word[x] == 'x' && word.find("dr", x) != npos) {
            found.width = parse_link_choice("the width", word.substr(0, x + 1), link_widths);
            found.speed = parse_link_choice("the speed", word.substr(x + 1), link_speeds);
        } else {
            continue;
        }
        limits = found;
    }
}

std::uint8_t best_among(std::uint64_t mask, std::span<const LinkChoice> choices) {
    std::uint8_t best = choices.front().code;
    for (const LinkChoice& choice : choices)
        if ((mask & choice.code) != 0)
            best = choice.code;
    return best;
}

/// ibsim's are masks of PortInfo's bits, but its examples write w=4 for 4x.
void read_ibsim_options(Scanner& line, std::optional<Limits>& limits) {
    while (!line.rest().empty() && !line.rest().starts_with('#')) {
        Limits found = limits.value_or(Limits{});
        if (line.take("w=")) {
            const auto mask = line.number("the width", 1, 31);
            found.width = best_among(mask == 4 ? Limits{}.width : mask, link_widths);
        } else if (line.take("s=")) {
            found.speed = best_among(line.number("the speed", 1, 7), link_speeds);
        } else if (line.take("e=")) {
            found.speed = best_among(line.number("the extended speed", 1, 15) << 4, link_speeds);
        } else {
            line.refuse("w=, s=, e= or a comment");
        }
        limits = found;
    }
}

/// Reads what follows a port's number: "]", perhaps "[ext 3]", and perhaps a GUID, or else 0.
std::uint64_t read_port_suffix(Scanner& line) {
    line.expect("]");
    if (line.take("[ext")) {
        line.word("]");
        line.expect("]");
    }
    if (!line.take("("))
        return 0;
    const std::uint64_t guid = line.hexadecimal("a GUID");
    line.expect(")");
    return guid;
}

/// Progress and warnings that were saved with the output, and the headings of -g.
bool says_nothing(Scanner line) {
    return line.rest().empty() || line.take("dr path") || line.take("ibwarn:") ||
           line.take("src/") || line.take("chassis") || line.take("non-chassis") ||
           line.take("hostname:");
}

std::optional<softhca_node_type> type_named(const std::string& word) {
    if (word == "switch" || word == "sw")
        return SOFTHCA_NODE_SWITCH;
    if (word == "ca" || word == "hca")
        return SOFTHCA_NODE_CA;
    return word == "rt" ? std::optional(SOFTHCA_NODE_ROUTER) : std::nullopt;
}

class Reader {
public:
    void read_line(std::string_view text, std::size_t number) {
        line_ = number;
        Scanner line(text);
        if (says_nothing(line))
            return;
        if (line.take("#")) {
            read_comment(line);
            return;
        }
        if (line.take("[")) {
            read_cable(line);
            return;
        }

        const Scanner start = line;
        const std::string word = normalised(line.word("="));
        const auto type = type_named(word);
        if (line.take("="))
            read_setting(word, line);
        else if (!type)
            Scanner(start).refuse("a node, a port or a comment");
        else if (word == "sw" || (word.size() == 2 && is_listing(line)))
            read_listing(start);
        else
            read_node(*type, line);
    }

    Topology finish() { return draft_.finish(); }

private:
    /// One end of a line of -p.
    struct Listed {
        softhca_node_type type;
        std::uint16_t lid;
        std::size_t port;
        std::uint64_t guid;
    };

    void read_comment(Scanner& line) {
        if (!line.take("softhca"))
            return;
        const std::string word = normalised(line.word());
        const std::string value(line.word());
        if (!line.rest().empty())
            return;
        if (word == "hca" && is_hca_name(value))
            next_.hca = value;
        if (word == "topology" && !value.empty() && value.find_first_not_of("0123456789") == npos &&
            parse_number("the version", value) > topology_file_version)
            throw std::runtime_error("a newer softhca wrote this file");
    }

    void read_setting(const std::string& name, Scanner& line) {
        if (name == "vendid") {
            next_.vendor = static_cast<std::uint32_t>(line.hexadecimal("a vendor id", 0xffffff));
        } else if (name == "devid") {
            next_.device = static_cast<std::uint16_t>(line.hexadecimal("a device id", 0xffff));
        } else if (name == "sysimgguid") {
            next_.system_guid = line.hexadecimal("a GUID");
        } else if (name == "caguid" || name == "hcaguid" || name == "rtguid" ||
                   name == "switchguid") {
            next_.guid = line.hexadecimal("a GUID");
            if (line.take("(")) {
                next_port_guid_ = line.hexadecimal("a GUID");
                line.expect(")");
            }
        } else {
            throw std::runtime_error(fmt::format("'{}' is no setting of a node", name));
        }
        if (!line.rest().empty() && !line.take("#"))
            line.refuse("a comment or the end of the line");
    }

    void read_node(softhca_node_type type, Scanner& line) {
        Node node = std::exchange(next_, {});
        node.type = type;
        node.ports.resize(static_cast<std::size_t>(
                              line.number("the number of ports", 1, SOFTHCA_MAX_NODE_PORTS)) +
                          1);
        const std::string id(line.quoted("the node's id"));
        if (!line.rest().empty() && !line.take("#"))
            line.refuse("a comment or the end of the line");

        // A description may hold anything, quotes too.
        const std::string_view comment = line.rest();
        const std::size_t end = comment.rfind('"');
        const bool described = comment.starts_with('"') && end != 0;
        node.description = described ? comment.substr(1, end - 1) : id;
        if (node.is_switch()) {
            node.ports[0].guid = next_port_guid_;
            read_address(described ? comment.substr(end + 1) : "", node.ports[0]);
        }
        next_port_guid_ = 0;
        current_ = draft_.add_node(std::move(node), id, line_);
    }

    void read_cable(Scanner& line) {
        if (!current_)
            throw std::runtime_error("a port must follow its node");
        Node& node = draft_.node(*current_);
        TopologyDraft::Cable cable{{*current_, port_number(line, node.port_count())}, ""};
        const std::uint64_t guid = read_port_suffix(line);
        cable.peer_id = line.quoted("the id of the other node");
        line.expect("[");
        cable.peer_port = port_number(line);
        cable.peer_guid = read_port_suffix(line);
        cable.line = line_;
        read_ibsim_options(line, cable.limits);

        line.take("#");
        const std::string_view comment = line.rest();
        read_rate(comment.substr(comment.rfind('"') + 1), cable.limits);
        if (!node.is_switch()) {
            node.ports[cable.from.port].guid = guid;
            read_address(comment.substr(0, comment.find('"')), node.ports[cable.from.port]);
        }
        draft_.add_cable(std::move(cable));
    }

    /// "CA 79 1 0x..." has two numbers where 'Ca 2 "id"' has one.
    static bool is_listing(Scanner line) {
        line.word("\"");
        return !line.rest().empty() &&
               std::isdigit(static_cast<unsigned char>(line.rest()[0])) != 0;
    }

    static Listed read_listed(Scanner& line) {
        const Scanner start = line;
        const auto type = type_named(normalised(line.word()));
        if (!type)
            Scanner(start).refuse("SW, CA or RT");
        const auto lid = static_cast<std::uint16_t>(line.number("the LID", 0, last_lid));
        const std::size_t port = port_number(line);
        return {*type, lid, port, line.hexadecimal("a GUID")};
    }

    /// The listing has only port GUIDs. Those of one CA count up from its node GUID.
    Place place_of(const Listed& listed, std::string_view description) {
        Node node{
            .type = listed.type, .guid = listed.guid, .description = std::string(description)};
        node.ports.resize(2);
        const std::string key =
            node.is_switch() ? node.usual_id()
                             : fmt::format("{:x} {}", listed.guid - listed.port, description);
        const auto [known, added] = listed_.emplace(key, 0);
        if (added)
            known->second = draft_.add_node(node, node.usual_id(), line_);
        draft_.grow(known->second, listed.port);

        Port& port = draft_.node(known->second).ports[node.is_switch() ? 0 : listed.port];
        port.guid = listed.guid;
        port.lid = listed.lid;
        return {known->second, listed.port};
    }

    void read_listing(Scanner line) {
        const Listed near = read_listed(line);
        const std::string_view rest = line.rest();
        const std::size_t first = rest.find('\'');
        const std::size_t last = rest.rfind('\'');
        if (first == last)
            line.refuse("a description in single quotes");
        const std::string_view names = rest.substr(first + 1, last - first - 1);
        if (rest.substr(0, first).find('-') == npos) {
            place_of(near, names);
            return;
        }

        Limits limits;
        limits.width = parse_link_choice("the width", line.word(), link_widths);
        limits.speed = parse_link_choice("the speed", line.word(), link_speeds);
        line.expect("-");
        const Listed far = read_listed(line);
        constexpr std::string_view between = "' - '";
        const std::size_t middle = names.find(between);
        if (middle == npos)
            line.refuse("two descriptions in single quotes");

        const Place from = place_of(near, names.substr(0, middle));
        const Place to = place_of(far, names.substr(middle + between.size()));
        draft_.add_cable({from, draft_.node(to.node).id(), to.port, 0, limits, line_});
    }

    TopologyDraft draft_;
    std::size_t line_ = 0;
    /// What the lines before a node have said of it.
    Node next_;
    std::uint64_t next_port_guid_ = 0;
    std::optional<std::size_t> current_;
    std::unordered_map<std::string, std::size_t> listed_;
};

std::string read_text(const std::string& path, const std::string& name) {
    const detail::Fd file(path == "-" ? ::dup(STDIN_FILENO)
                                      : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file)
        fail("read", name, errno);

    std::string text;
    std::vector<char> block(std::size_t{1} << 16);
    while (const ssize_t length = ::read(file.get(), block.data(), block.size())) {
        if (length < 0)
            fail("read", name, errno);
        const std::string_view part(block.data(), static_cast<std::size_t>(length));
        if (part.find('\0') != npos)
            throw std::runtime_error(name + " is not text in ASCII or UTF-8");
        text += part;
        if (text.size() > longest_file)
            throw std::runtime_error(fmt::format("{} has more than {} MiB, which is the limit",
                                                 name, longest_file >> 20));
    }
    return text;
}

} // namespace

Topology read_topology_file(const std::string& path) {
    const std::string name = path == "-" ? "standard input" : path;
    const std::string text = read_text(path, name);
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    std::string_view rest = text;
    if (rest.starts_with(byte_order_mark))
        rest.remove_prefix(byte_order_mark.size());

    Reader reader;
    Topology topology;
    std::size_t number = 0;
    try {
        while (!rest.empty()) {
            const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
            rest.remove_prefix(line.size());
            rest.remove_prefix(rest.starts_with("\r\n") ? 2
                                                        : std::min<std::size_t>(rest.size(), 1));
            ++number;
            if (line.size() > longest_line)
                throw std::runtime_error(
                    fmt::format("the line has more than {} bytes", longest_line));
            reader.read_line(line, number);
        }
        topology = reader.finish();
    } catch (const LineError& error) {
        throw std::runtime_error(fmt::format("{}:{}: {}", name, error.line, error.what()));
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(fmt::format("{}:{}: {}", name, number, error.what()));
    }
    if (topology.nodes.empty())
        throw std::runtime_error(name + " describes no node");
    return topology;
}

} // namespace softhca::tools
