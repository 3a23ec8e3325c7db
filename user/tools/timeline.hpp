// SPDX-License-Identifier: MIT
// Plays a scenario's steps on the subnet.
#pragma once

#include <deque>

#include "overlay.hpp"
#include "rules.hpp"
#include "scenario.hpp"

namespace softhca::tools {

class Timeline {
public:
    using Clock = std::chrono::steady_clock;

    /// Fits the steps to the subnet and reserves what they change. It changes nothing itself.
    Timeline(const Scenario& scenario, Overlay& overlay);
    Timeline(const Timeline&) = delete;
    Timeline& operator=(const Timeline&) = delete;

    /// Sets the triggers, and takes the steps that do not wait. Throws if one of those fails.
    void start(Ownership owns);
    /// Takes the steps that are due, and says when to call again.
    Clock::time_point advance();
    /// A remark for each step that has failed or has had no effect so far.
    std::vector<std::string> idle_steps() const;

private:
    /// A step, fitted to the subnet.
    struct Cue {
        const Step* step;
        PlacedRules trigger{};
        std::uint64_t trigger_tag = 0;
        PlacedRules rules{};
        std::uint64_t tag = 0;
        std::vector<Hca> targets{};
        Layer layer{};
        /// What a flap switches.
        Layer cut{};
        bool started = false;
        bool ended = false;
        /// Whether its rules had hit when they were removed.
        bool hit = false;
        std::string failure{};
    };

    void fit(Cue& cue);
    void require_room(const Cue& cue) const;
    void begin(Cue& cue);
    void end(Cue& cue);
    void flap(Cue& cue, const Flap& rhythm, std::uint64_t round);
    void later(Cue& cue, std::chrono::nanoseconds wait, std::function<void()> action);
    bool has_hit(const PlacedRules& rules, std::uint64_t tag) const;
    std::string why_idle(const Cue& cue) const;

    Overlay& overlay_;
    Ownership owns_;
    std::deque<Cue> cues_;
    /// The time of the event in hand, from which later() counts.
    Clock::time_point now_;
    std::multimap<Clock::time_point, std::pair<Cue*, std::function<void()>>> events_;
};

} // namespace softhca::tools
