// SPDX-License-Identifier: MIT
#include "overlay.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <sstream>
#include <thread>
#include <utility>

#include "limits.hpp"
#include "rules.hpp"
#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;

constexpr auto patience_for_links = 30s;
/// The RDMA core queries the SA a second after a port becomes active. The next run would count
/// those packets as its own.
constexpr auto settling_time = 1500ms;

} // namespace

Overlay::Overlay(Topology topology) : topology_(std::move(topology)) {}

Place Overlay::cable_of(const Place& place) const {
    const Place other = topology_.at(place).peer.value_or(place);
    return place < other ? place : other;
}

void Overlay::reserve(const Layer& layer) {
    for (const Place& place : layer.links) {
        Link& link = links_.try_emplace(cable_of(place), Link{place}).first->second;
        link.before.merge(settings_before(topology_.at(place), layer.settings));
        link.present = link.before;
    }
    if (layer.scale && !scale_)
        scale_ = read_scale();
    for (const Hca& hca : layer.hcas)
        if (!limits_.contains(hca.name()))
            limits_[hca.name()] = read_limits(hca);
}

void Overlay::reserve(const Hca& hca, const Injection& injection) {
    if (!injection.waits())
        return;
    Injection before{injection.name, 0, injection.object};
    for (const Injection& pending : pending_injections(hca))
        if (pending.name == before.name && pending.object == before.object)
            before = pending;
    injections_.emplace_back(hca, before);
}

std::uint64_t Overlay::reserve_tag() {
    std::random_device source;
    return tags_.emplace_back(std::uniform_int_distribution<std::uint64_t>(1)(source));
}

void Overlay::reserve_checks() {
    Hca::for_each({}, [&](const Hca& hca) {
        checks_.push_back({hca, read_file(hca.control_file("check")),
                           read_file(hca.control_file("check_reports"))});
    });
}

void Overlay::turn_checks_on() const {
    for (const Checks& checks : checks_)
        write_file(checks.hca.control_file("check"), "on");
}

std::vector<std::string> Overlay::new_findings() const {
    std::vector<std::string> findings;
    for (const Checks& checks : checks_) {
        // The command may have removed the HCA.
        const auto file = checks.hca.control_file("check_reports");
        std::istringstream lines(std::filesystem::exists(file) ? read_file(file) : "");
        for (std::string line; std::getline(lines, line);)
            if (checks.reports.find(line) == std::string::npos)
                findings.push_back(line);
    }
    return findings;
}

void Overlay::lay(const Layer& layer) {
    layers_.push_back(&layer);
    update(layer);
}

void Overlay::lift(const Layer& layer) {
    if (std::erase(layers_, &layer) != 0)
        update(layer);
}

void Overlay::update_links(const std::vector<Place>& places) {
    std::map<Numbers, std::vector<Place>> changes;
    for (const Place& changed : places) {
        const Place cable = cable_of(changed);
        Link& link = links_.at(cable);
        Numbers wanted = link.before;
        for (const Layer* layer : layers_)
            if (std::ranges::any_of(layer->links,
                                    [&](const Place& place) { return cable_of(place) == cable; }))
                overlay_settings(wanted, layer->settings);
        if (std::exchange(link.present, wanted) != wanted)
            changes[wanted].push_back(changed);
    }
    for (const auto& [settings, alike] : changes)
        set_links(topology_, alike, settings);
}

void Overlay::update(const Layer& changed) {
    update_links(changed.links);

    if (changed.scale && scale_) {
        std::uint32_t scale = *scale_;
        for (const Layer* layer : layers_)
            scale = layer->scale.value_or(scale);
        write_scale(scale);
    }

    for (const Hca& hca : changed.hcas) {
        Options limits = limits_.at(hca.name());
        for (const Layer* layer : layers_)
            if (std::ranges::count(layer->hcas, hca.name(), &Hca::name) != 0)
                for (const auto& [key, value] : layer->limits)
                    limits[key] = value;
        write_limits(hca, limits);
    }
}

bool Overlay::restore() const {
    bool whole = true;
    const auto attempt = [&](const std::function<void()>& undo) {
        try {
            undo();
        } catch (const std::runtime_error& error) {
            note(fmt::format("the subnet is not as it was: {}", error.what()));
            whole = false;
        }
    };

    for (const std::uint64_t tag : tags_)
        attempt([&] { remove_tagged_rules(tag); });
    for (const auto& link : links_)
        attempt([&] { set_links(topology_, {link.second.place}, link.second.before); });
    if (const auto scale = scale_.value_or(0))
        attempt([&] { write_scale(scale); });
    for (const auto& limits : limits_)
        attempt([&] { write_limits(Hca::named(limits.first), limits.second); });
    for (const auto& injection : injections_)
        attempt([&] { inject(injection.first, injection.second); });
    for (const Checks& checks : checks_)
        attempt([&] { write_file(checks.hca.control_file("check"), checks.state); });
    return whole;
}

void Overlay::await_links() const {
    const auto deadline = std::chrono::steady_clock::now() + patience_for_links;
    for (const auto& [cable, link] : links_) {
        if (!topology_.at(link.place).is_active())
            continue;
        Node node = topology_.nodes[link.place.node];
        for (read_ports(node); !node.ports[link.place.port].is_active(); read_ports(node)) {
            if (std::chrono::steady_clock::now() > deadline) {
                note(fmt::format("the link of {} is up again, but no SM has made it active",
                                 topology_.name(link.place)));
                return;
            }
            std::this_thread::sleep_for(20ms);
        }
    }
    if (!links_.empty())
        std::this_thread::sleep_for(settling_time);
}

Guardian::Guardian(const Overlay& overlay) {
    std::array<int, 2> ends{};
    char nothing = 0;
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot make a socket");
    pid_ = ::fork();
    if (pid_ < 0)
        throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (pid_ == 0) {
        // A runner of CI jobs kills whole process groups.
        ::setsid();
        ::close(ends[1]);
        ::shutdown(ends[0], SHUT_WR);
        const bool restored = ::read(ends[0], &nothing, 1) == 0 && overlay.restore();
        ::_exit(restored ? 0 : 1);
    }
    ::close(ends[0]);
    lifeline_ = ends[1];
    // Nothing may change until it has left our group.
    ::recv(lifeline_, &nothing, 1, 0);
}

Guardian::~Guardian() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
    ::close(lifeline_);
}

} // namespace softhca::tools
