// SPDX-License-Identifier: MIT
// The subnet while a scenario or a flap has it: what was there before, and the changes that lie on
// top.
#pragma once

#include "injections.hpp"
#include "link_settings.hpp"

namespace softhca::tools {

/// Settings that lie over those that the subnet had. Where two are in force, the later one wins.
struct Layer {
    std::vector<Place> links{};
    Numbers settings{};
    std::optional<std::uint32_t> scale{};
    std::vector<Hca> hcas{};
    Options limits{};
};

/// Whatever is to change is reserved first, so that a copy can restore it without knowing more.
class Overlay {
public:
    explicit Overlay(Topology topology);

    const Topology& topology() const noexcept { return topology_; }

    void reserve(const Layer& layer);
    void reserve(const Hca& hca, const Injection& injection);
    /// Returns a tag for rules, which restore() removes.
    std::uint64_t reserve_tag();
    void reserve_checks();

    void turn_checks_on() const;
    /// The reports of the checks since they were reserved.
    std::vector<std::string> new_findings() const;
    /// The layer must stay where it is until it is lifted.
    void lay(const Layer& layer);
    void lift(const Layer& layer);
    /// After a change to the values in a layer.
    void update(const Layer& changed);

    /// Goes on past any failure, which it notes. Returns whether there was none.
    bool restore() const;
    /// Waits for the reserved links that were active, as an SM may have to bring them up.
    void await_links() const;

private:
    struct Link {
        /// The end through which it is restored.
        Place place;
        Numbers before{};
        Numbers present{};
    };
    struct Checks {
        Hca hca;
        std::string state;
        std::string reports;
    };

    Place cable_of(const Place& place) const;
    void update_links(const std::vector<Place>& places);

    Topology topology_;
    std::vector<const Layer*> layers_;
    std::map<Place, Link> links_;
    std::optional<std::uint32_t> scale_;
    std::map<std::string, Options> limits_;
    std::vector<std::pair<Hca, Injection>> injections_;
    std::vector<std::uint64_t> tags_;
    std::vector<Checks> checks_;
};

/// A process that restores the subnet if we are killed before this object is destroyed.
class Guardian {
public:
    explicit Guardian(const Overlay& overlay);
    Guardian(const Guardian&) = delete;
    Guardian& operator=(const Guardian&) = delete;
    ~Guardian();

    pid_t pid() const noexcept { return pid_; }

private:
    pid_t pid_ = 0;
    int lifeline_ = -1;
};

} // namespace softhca::tools
