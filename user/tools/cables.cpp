// SPDX-License-Identifier: MIT
#include "cables.hpp"

#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "service.hpp"
#include "sockets.hpp"
#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using Json = nlohmann::json;

/// A cable, the process that keeps it, or both.
struct Entry {
    std::string address;
    std::optional<ServiceRecord> service{};
    std::optional<Node> far{};
    std::size_t port = 0;

    bool listens() const { return service && service->role == "listen"; }
};

std::vector<Entry> read_entries() {
    // Services outlive the module, and wait for its return.
    const Topology topology =
        std::filesystem::exists("/sys/module/softhca") ? read_subnet() : Topology{};
    std::vector<Entry> entries;
    for (const Node& node : topology.nodes)
        if (node.remote)
            entries.push_back({.address = node.remote->address,
                               .far = node,
                               .port = node.ports.at(1).peer.value_or(Place{}).port});

    for (const ServiceRecord& service : running_services()) {
        bool has_cable = false;
        for (Entry& entry : entries) {
            if (entry.far && entry.address == service.address) {
                entry.service = service;
                has_cable = true;
            }
        }
        if (!has_cable || service.role == "listen")
            entries.push_back({.address = service.address, .service = service});
    }
    return entries;
}

std::uint16_t host_of(const Node& node) {
    return node.remote ? node.remote->host : std::uint16_t{0};
}

Json describe(const Entry& entry) {
    Json text{{"address", entry.address},
              {"role", entry.service ? entry.service->role : "none"},
              {"state", entry.listens() ? "listening" : "down"}};
    if (entry.far)
        text.update({{"state", "up"},
                     {"host", host_of(*entry.far)},
                     {"name", entry.far->description},
                     {"port", entry.port}});
    else if (entry.service)
        text["note"] = entry.service->note;
    if (entry.service)
        text["pid"] = entry.service->pid;
    return text;
}

} // namespace

void list_cables(const Options& options) {
    Json all = Json::array();
    Table table{{"ADDRESS", "ROLE", "STATE", "HOST", "NAME", "PORT", "LATEST"}};
    for (const Entry& entry : read_entries()) {
        const Json text = describe(entry);
        all.push_back(text);
        table.push_back({entry.address, text["role"], text["state"],
                         entry.far ? text["host"].dump() : "", text.value("name", ""),
                         entry.far ? text["port"].dump() : "", text.value("note", "")});
    }
    if (options.contains("json"))
        print_json(all);
    else
        print_table(table);
}

void remove_cables(const Options& options) {
    const auto wanted = option(options, "cable");
    if (!wanted && !options.contains("all"))
        throw std::runtime_error("name a cable by its address or its host, or give --all");
    if (::geteuid() != 0)
        throw std::runtime_error("cannot remove a cable: run as root");

    std::vector<Entry> entries = read_entries();
    const auto is_named = [&](const Entry& entry) {
        return entry.far && normalised(entry.far->description) == normalised(*wanted);
    };
    const bool by_host = wanted && std::ranges::any_of(entries, is_named);
    const std::string address = wanted && !by_host ? CableAddress(*wanted).text() : "";
    std::erase_if(entries, [&](const Entry& entry) {
        return wanted && (by_host ? !is_named(entry) : entry.address != address);
    });
    if (wanted && entries.empty())
        throw std::runtime_error(fmt::format(
            "no cable has the address or host '{}'; see 'softhca cable list'", *wanted));

    // First, so that nothing connects again. A listener serves other hosts too.
    for (const Entry& entry : entries)
        if (entry.service && !(by_host && entry.listens()))
            stop_service(*entry.service);
    for (const Entry& entry : entries)
        if (entry.far)
            Request(SOFTHCA_CMD_REMOVE_CABLES)
                .number(SOFTHCA_A_HOST, host_of(*entry.far))
                .send("remove the cable");
}

} // namespace softhca::tools
