// SPDX-License-Identifier: MIT
#include "top.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <thread>

#include <fmt/format.h>
#include <softhca/queue_file.h>

#include "json.hpp"
#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using Clock = std::chrono::steady_clock;

constexpr std::string_view clear_screen = "\033[H\033[2J";

struct Qp {
    std::uint32_t qp = 0;
    std::string type;
    std::string state;
    int pid = 0;
    std::string command;
    std::uint32_t peer_lid = 0;
    std::uint32_t peer_qp = 0;
    std::string path;
    std::string reason;
    std::string why;
    std::uint64_t requests = 0;
    std::uint64_t bytes = 0;
    double requests_per_second = 0;
    double bytes_per_second = 0;
};

SOFTHCA_DEFINE_TO_JSON(Qp, qp, type, state, pid, command, peer_lid, peer_qp, path, reason, why,
                       requests, bytes, requests_per_second, bytes_per_second)

/// What is shown of an HCA: its name in JSON, its heading, its file, and the worth of one count.
struct Gauge {
    const char* key;
    const char* heading;
    const char* file;
    double unit = 1;
    /// The others are the same for both ports.
    bool per_port = false;
};

constexpr std::array gauges{
    Gauge{"tx_bytes_per_second", "TX B/s", "counters/port_xmit_data", 4, true},
    Gauge{"rx_bytes_per_second", "RX B/s", "counters/port_rcv_data", 4, true},
    Gauge{"direct_requests_per_second", "DIRECT REQ/s", "hw_counters/direct_requests"},
    Gauge{"engine_requests_per_second", "ENGINE REQ/s", "hw_counters/engine_requests"},
    Gauge{"retries_per_second", "RETRIES/s", "hw_counters/retries"},
};

struct Sample {
    std::string hca;
    Clock::time_point time;
    std::array<std::uint64_t, gauges.size()> counts{};
    std::array<double, gauges.size()> rates{};
    std::map<std::uint32_t, Qp> qps{};
};

std::string refusal_text(const std::string& name) {
#define REFUSAL_ENTRY(id, value, text) {#id, text},
    static const Options texts{SOFTHCA_REFUSAL_LIST(REFUSAL_ENTRY)};
#undef REFUSAL_ENTRY
    const auto found = texts.find(name);
    return found == texts.end() ? name : found->second;
}

/// A process chooses its own name, so none of it may reach a terminal as a control code.
std::string command_of(int pid) {
    std::string name = "-";
    if (pid != 0)
        std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), name);
    std::ranges::replace_if(
        name, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    return name;
}

Sample take_sample(const Hca& hca) {
    Sample sample{hca.name(), Clock::now()};
    for (std::size_t i = 0; i < gauges.size(); ++i)
        for (std::size_t port = gauges.at(i).per_port ? hca.port_count() : 1; port > 0; --port)
            sample.counts.at(i) += read_number(hca.port_file(gauges.at(i).file, port));

    std::istringstream lines(read_file(hca.control_file("qps")));
    for (std::string line; std::getline(lines, line);) {
        Qp qp;
        std::istringstream(line) >> qp.qp >> qp.type >> qp.state >> qp.pid >> qp.peer_lid >>
            qp.peer_qp >> qp.path >> qp.reason >> qp.requests >> qp.bytes;
        qp.command = command_of(qp.pid);
        qp.why = refusal_text(qp.reason);
        sample.qps[qp.qp] = qp;
    }
    return sample;
}

std::vector<Sample> take_samples(const std::optional<std::string>& name) {
    std::vector<Sample> samples;
    Hca::for_each(name, [&](const Hca& hca) { samples.push_back(take_sample(hca)); });
    return samples;
}

/// A counter that went back has been reset meanwhile.
double per_second(std::uint64_t count, std::uint64_t earlier, double seconds) {
    return static_cast<double>(count >= earlier ? count - earlier : count) / seconds;
}

void work_out_rates(Sample& now, const Sample& then) {
    const double seconds = std::chrono::duration<double>(now.time - then.time).count();
    const auto rate = [seconds](std::uint64_t count, std::uint64_t earlier) {
        return per_second(count, earlier, seconds);
    };
    for (std::size_t i = 0; i < gauges.size(); ++i)
        now.rates.at(i) = gauges.at(i).unit * rate(now.counts.at(i), then.counts.at(i));
    for (auto& [number, qp] : now.qps) {
        const Qp earlier = then.qps.contains(number) ? then.qps.at(number) : Qp{};
        qp.requests_per_second = rate(qp.requests, earlier.requests);
        qp.bytes_per_second = rate(qp.bytes, earlier.bytes);
    }
}

void print_json(const std::vector<Sample>& samples) {
    auto all = nlohmann::json::array();
    for (const auto& sample : samples) {
        nlohmann::json hca{{"hca", sample.hca}, {"qps", nlohmann::json::array()}};
        for (std::size_t i = 0; i < gauges.size(); ++i)
            hca[gauges.at(i).key] = sample.rates.at(i);
        for (const auto& [number, qp] : sample.qps)
            hca["qps"].push_back(qp);
        all.push_back(hca);
    }
    tools::print_json(all, -1);
}

/// Such as "12.3M".
std::string abbreviate(double value) {
    constexpr std::array prefixes{"", "k", "M", "G", "T"};
    std::size_t power = 0;
    for (; value >= 999.5 && power + 1 < prefixes.size(); ++power)
        value /= 1000;
    return fmt::format("{:.3g}{}", value, prefixes.at(power));
}

Table hca_table(const std::vector<Sample>& samples) {
    Table table{{"HCA"}};
    for (const auto& gauge : gauges)
        table.back().emplace_back(gauge.heading);
    for (const auto& sample : samples) {
        table.push_back({sample.hca});
        std::ranges::transform(sample.rates, std::back_inserter(table.back()), abbreviate);
    }
    return table;
}

/// The busiest first, and the kernel's QP0 and QP1 last among the idle.
Table qp_table(const std::vector<Sample>& samples) {
    std::vector<std::pair<std::string, Qp>> qps;
    for (const auto& sample : samples)
        for (const auto& [number, qp] : sample.qps)
            qps.emplace_back(sample.hca, qp);
    std::ranges::stable_sort(qps, std::greater{}, [](const auto& entry) {
        return std::pair(entry.second.requests_per_second, entry.second.qp > 1);
    });

    Table table{{"HCA", "QP", "TYPE", "STATE", "PID", "COMMAND", "REQ/s", "B/s", "PATH", "WHY"}};
    for (const auto& [hca, qp] : qps)
        table.push_back({hca, std::to_string(qp.qp), qp.type, qp.state,
                         qp.pid != 0 ? std::to_string(qp.pid) : "-", qp.command,
                         abbreviate(qp.requests_per_second), abbreviate(qp.bytes_per_second),
                         qp.path, qp.path == "direct" ? "" : qp.why});
    return table;
}

void print_text(const std::vector<Sample>& samples, bool redraw) {
    const Table hcas = hca_table(samples);
    Table qps = qp_table(samples);
    if (redraw) {
        fmt::print("{}", clear_screen);
        winsize window{};
        const std::size_t taken = hcas.size() + 2;
        if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > taken)
            qps.resize(std::min(qps.size(), window.ws_row - taken));
    }
    print_table(hcas);
    fmt::print("\n");
    print_table(qps);
}

/// Shows what has happened since it was last called.
using View = std::function<void()>;

View view_hcas(const std::optional<std::string>& name, bool json, bool live) {
    return [=, earlier = take_samples(name)]() mutable {
        auto samples = take_samples(name);
        for (auto& sample : samples)
            if (const auto then = std::ranges::find(earlier, sample.hca, &Sample::hca);
                then != earlier.end())
                work_out_rates(sample, *then);
        if (json)
            print_json(samples);
        else
            print_text(samples, live);
        earlier = std::move(samples);
    };
}

/// Each is the sum of some counters of a port.
struct PortGauge {
    const char* key;
    const char* heading;
    std::vector<unsigned> counters;
    double unit = 1;
};

std::vector<PortGauge> port_gauges() {
    return {
        {"tx_bytes_per_second", "TX B/s", {SOFTHCA_PORT_XMIT_WORDS}, 4},
        {"rx_bytes_per_second", "RX B/s", {SOFTHCA_PORT_RCV_WORDS}, 4},
        {"tx_packets_per_second", "TX PKT/s", {SOFTHCA_PORT_XMIT_PACKETS}},
        {"rx_packets_per_second", "RX PKT/s", {SOFTHCA_PORT_RCV_PACKETS}},
        {"drops_per_second",
         "DROPS/s",
         {SOFTHCA_PORT_RCV_ERRORS, SOFTHCA_PORT_RELAY_ERRORS, SOFTHCA_PORT_XMIT_DISCARDS,
          SOFTHCA_PORT_XMIT_CONSTRAINT, SOFTHCA_PORT_RCV_CONSTRAINT}},
    };
}

View view_ports(Topology topology, const Selection& chosen, bool json, bool live) {
    read_counters(topology.nodes[chosen.node]);
    return [=, topology = std::move(topology), then = Clock::now()]() mutable {
        Node& node = topology.nodes[chosen.node];
        const std::vector<Port> earlier = node.ports;
        read_counters(node);
        const std::chrono::duration<double> time = Clock::now() - std::exchange(then, Clock::now());

        auto all = nlohmann::json::array();
        Table table{{"PORT", "PEER", "STATE"}};
        for (const auto& gauge : port_gauges())
            table.front().emplace_back(gauge.heading);
        for (const std::size_t number : chosen.ports) {
            const Port& port = node.ports[number];
            const std::string peer = port.peer ? topology.name(*port.peer) : "-";
            const std::string state(port.state_name());
            all.push_back(
                {{"node", node.name()}, {"port", number}, {"peer", peer}, {"state", state}});
            table.push_back({topology.name({chosen.node, number}), peer, state});
            for (const auto& gauge : port_gauges()) {
                double rate = 0;
                for (const unsigned counter : gauge.counters)
                    rate +=
                        gauge.unit * per_second(port.counters.at(counter),
                                                earlier[number].counters.at(counter), time.count());
                all.back()[gauge.key] = rate;
                table.back().push_back(abbreviate(rate));
            }
        }

        if (json) {
            tools::print_json(all, -1);
            return;
        }
        fmt::print("{}", live ? clear_screen : "");
        print_table(table);
    };
}

/// An HCA as a whole shows its QPs, and anything else its ports.
View choose_view(const Options& options, bool json, bool live) {
    const auto name = option(options, "name");
    if (!name)
        return view_hcas(name, json, live);

    Topology topology = read_subnet();
    const Selection chosen = topology.select(*name, option(options, "port"));
    if (const Node& node = topology.nodes[chosen.node]; chosen.whole && !node.hca.empty())
        return view_hcas(node.hca, json, live);
    return view_ports(std::move(topology), chosen, json, live);
}

} // namespace

void top(const Options& options) {
    const bool json = options.contains("json");
    const bool live = !json && !options.contains("count") && ::isatty(STDOUT_FILENO) != 0;
    const auto interval = parse_time("--interval", option(options, "interval").value_or("1s"), 1h);
    const auto count = parse_number("--count", option(options, "count").value_or("1"), 1);

    const View show = choose_view(options, json, live);
    for (std::uint64_t round = 0; live || round < count; ++round) {
        std::this_thread::sleep_for(interval);
        show();
        flush_output();
    }
}

} // namespace softhca::tools
