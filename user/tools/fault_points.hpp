// SPDX-License-Identifier: MIT
// The places in a run at which something could go wrong, and a sample of them.
#pragma once

#include "overlay.hpp"
#include "rules.hpp"

namespace softhca::tools {

inline constexpr std::array<std::string_view, 6> point_kinds{"packets", "cm",  "objects",
                                                             "qps",     "cqs", "links"};

/// One step of a scenario.
struct FaultPoint {
    using Fields = std::vector<std::pair<std::string, std::string>>;

    std::string description;
    Fields step;
    Fields trigger{};
};

/// The points that differ only in their number, such as "drop the n-th write".
struct Series {
    /// One of point_kinds.
    std::string_view kind;
    std::uint64_t size;
    std::function<FaultPoint(std::uint64_t)> at;
};

/// Counts what one run does on each HCA.
class Census {
public:
    void reserve(Overlay& overlay);
    void start();
    void finish();

    const std::vector<Series>& series() const noexcept { return series_; }

private:
    Topology topology_;
    std::uint64_t tag_ = 0;
    std::map<std::string, std::map<std::string_view, std::uint64_t>> creations_;
    std::vector<Series> series_;
};

/// Takes from each series in turn: its first point, and then the others in a seeded order.
class Sampler {
public:
    Sampler(const std::vector<Series>& series, std::uint64_t seed);

    std::uint64_t left() const;
    /// There must be one left.
    FaultPoint next();
    /// That of the last point.
    std::string_view kind() const { return walks_[turn_].series->kind; }
    /// Gives no more from the series of the last point.
    void abandon();

private:
    struct Walk {
        const Series* series;
        std::uint64_t stride;
        std::uint64_t left;
        std::uint64_t position = 0;
    };

    std::vector<Walk> walks_;
    std::size_t turn_ = 0;
};

/// The text of a scenario file, of one step or none.
std::string scenario_text(const std::optional<FaultPoint>& point, bool checks,
                          std::optional<std::chrono::nanoseconds> timeout);

} // namespace softhca::tools
