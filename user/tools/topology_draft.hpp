// SPDX-License-Identifier: MIT
// A topology while its file is read. It checks that the lines agree with each other.
#pragma once

#include <stdexcept>
#include <unordered_map>

#include "topology.hpp"

namespace softhca::tools {

/// A fault that shows only after its line has been read.
class LineError : public std::runtime_error {
public:
    LineError(std::size_t number, const std::string& cause)
        : std::runtime_error(cause), line(number) {}
    std::size_t line;
};

class TopologyDraft {
public:
    /// A cable as one line states it. The other end may come later in the file.
    struct Cable {
        Place from;
        std::string peer_id;
        std::size_t peer_port = 0;
        std::uint64_t peer_guid = 0;
        std::optional<Limits> limits{};
        std::size_t line = 0;
    };

    /// `node` has its ports. Without a GUID it gets the one in its id, or a new one.
    std::size_t add_node(Node node, const std::string& id, std::size_t line);
    /// For a form that does not say how many ports a node has.
    void grow(std::size_t node, std::size_t ports);
    void add_cable(Cable cable);

    Node& node(std::size_t index) { return topology_.nodes.at(index); }
    std::optional<std::size_t> find(const std::string& id) const;

    Topology finish();

private:
    void count_ports(std::size_t more);
    void connect(const Cable& cable);
    void give_port_guids();

    Topology topology_;
    std::vector<std::size_t> lines_;
    std::unordered_map<std::string, std::size_t> ids_;
    std::unordered_map<std::uint64_t, std::size_t> guids_;
    std::vector<Cable> cables_;
    std::size_t ports_ = 0;
};

} // namespace softhca::tools
