// SPDX-License-Identifier: MIT
// The grammar of the softhca command. A group of subcommands does its work in a file of its own,
// and is declared by one function here or by a table (grammar.hpp): CLI11 is slow to compile, so no
// other file includes it.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "cable_key.hpp"
#include "cables.hpp"
#include "cabling.hpp"
#include "capture.hpp"
#include "checks.hpp"
#include "doctor.hpp"
#include "faults.hpp"
#include "grammar.hpp"
#include "graph.hpp"
#include "hcas.hpp"
#include "help_layout.hpp"
#include "link_settings.hpp"
#include "links.hpp"
#include "net.hpp"
#include "rules.hpp"
#include "run.hpp"
#include "shapes.hpp"
#include "subnet.hpp"
#include "table.hpp"
#include "top.hpp"
#include "topo.hpp"
#include "values.hpp"
#include "vm.hpp"

namespace softhca::tools {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;
constexpr const char* version = "softhca 0.1.0";

CLI::App* add_command(CLI::App& parent, const char* name, const char* summary,
                      const std::string& examples) {
    return parent.add_subcommand(name, summary)->footer("Examples:\n" + examples);
}

void declare_hca_commands(CLI::App& app) {
    struct Arguments {
        bool json = false;
        std::string name;
        std::string ports = "1";
        std::vector<std::string> changes;
    };
    const auto args = std::make_shared<Arguments>();

    auto* list = add_command(app, "list", "List the HCAs",
                             "  softhca list\n"
                             "  softhca list --json | jq '.[].lid'");
    list->add_flag("--json", args->json, "Print a JSON array, with more detail");
    list->callback([args] { list_hcas(args->json); });

    auto* add = add_command(app, "add", "Add an HCA and cable it to a switch",
                            "  softhca add softhca2\n"
                            "  softhca add dual --ports 2");
    add->add_option("NAME", args->name, "The new HCA's name")->required();
    add->add_option("--ports", args->ports, "1 or 2")->type_name("N");
    add->callback([args] { add_hca(args->name, args->ports); });

    auto* remove = add_command(app, "remove", "Remove an HCA, even one that is in use",
                               "  softhca remove softhca2");
    remove->add_option("NAME", args->name, "The HCA")->required();
    remove->callback([args] { remove_hca(args->name); });

    auto* features =
        add_command(app, "features", "Show or limit what programs started later may use",
                    "  softhca features softhca0\n"
                    "  softhca features softhca0 -xrc -atomics +srq\n"
                    "  softhca features softhca0 all\n\nFeatures: " +
                        feature_names());
    features->positionals_at_end(); // -xrc is not an option
    features->add_option("NAME", args->name, "The HCA")->required();
    features->add_option("CHANGE", args->changes, "+FEATURE allows, -FEATURE forbids, all resets");
    features->callback([args] {
        if (std::ranges::any_of(args->changes,
                                [](const auto& word) { return word == "--help" || word == "-h"; }))
            throw CLI::CallForHelp();
        change_features(args->name, args->changes);
    });
}

/// An option whose value is checked by the code that uses it, which can say more of a bad one.
CLI::Option* add_value(CLI::App* command, const char* name, const char* type, const char* help) {
    return command->add_option(name)->description(help)->type_name(type);
}

CLI::Option* add_switch(CLI::App* command, const char* name, const char* help) {
    return command->add_flag(name)->description(help)->disable_flag_override();
}

void add_parameters(CLI::App* command, const Parameters& parameters) {
    for (const auto& [name, type, help, required] : parameters) {
        auto* added = type ? add_value(command, name, type, help) : add_switch(command, name, help);
        added->required(required);
        if (type && type[0] == '[')
            added->expected(0, 1);
    }
}

/// Has the command call `action` with what it was given. Positionals are named in lower case.
void on_run(CLI::App* command, const std::function<void(const Options&)>& action) {
    command->callback([command, action] {
        Options options;
        for (const auto* given : command->parse_order()) {
            const auto& names = given->get_lnames();
            options[names.empty() ? CLI::detail::to_lower(given->get_name()) : names.front()] =
                given->as<std::string>();
        }
        action(options);
    });
}

/// NAME and --port, which choose ports of any node.
CLI::Option* add_ports(CLI::App* command, const char* help) {
    auto* name = add_value(command, "NAME", "TEXT", help);
    add_value(command, "--port", "N", "Only this port of it, as NAME:N says too")->needs(name);
    return name;
}

void add_rate(CLI::App* command) {
    add_value(command, "--width", "WIDTH", "1x, 2x, 4x, 8x or 12x");
    add_value(command, "--speed", "SPEED", "SDR, DDR, QDR, FDR10, FDR, EDR, HDR or NDR");
}

void declare_link_command(CLI::App& app, int& status) {
    auto* command = add_command(app, "link", "Show a link, pull its cable, limit it, or time it",
                                "  softhca link softhca0 down\n"
                                "  softhca link softhca0 up --width 1x --speed SDR --mtu 1024\n"
                                "  softhca link spine0 down\n"
                                "  softhca link softhca0 flap --down 200ms --up 2s --count 5\n"
                                "  softhca link softhca0 --rate 400Mb/s --latency 500us\n"
                                "  softhca link all --timed on --scale 100\n"
                                "  softhca link leaf1:3 --counter SymbolErrorCounter=120\n"
                                "  softhca link softhca0 --json\n\nCounters: " +
                                    counter_names());
    add_ports(command, "An HCA; any node's id, GUID or description; all for every link")
        ->required();
    add_value(command, "STATE", "TEXT", "up, down or flap");
    add_parameters(command, link_parameters());
    add_value(command, "--counter", "NAME=VALUE", "Set a port counter. May be repeated")
        ->delimiter(',')
        ->multi_option_policy(CLI::MultiOptionPolicy::Join);
    add_switch(command, "--counters", "Print the port counters");
    add_switch(command, "--json", "Print the link and its counters as JSON");
    on_run(command, [&status](const Options& options) { status = link(options); });
}

void declare_generators(CLI::App& topo) {
    const auto finish = [](CLI::App* command, Topology (*make)(const Options&)) {
        add_rate(command);
        add_value(command, "-o,--output", "FILE", "Where to write it (standard output)");
        on_run(command, [make](const Options& options) {
            write_topology(make(options), option(options, "output"));
        });
    };

    auto* tree = add_command(topo, "fat-tree", "Write the file of a fat tree",
                             "  softhca topo fat-tree --hosts 128 --radix 16 > tree.net");
    add_value(tree, "--hosts", "N", "How many CAs (8)");
    add_value(tree, "--radix", "N", "The ports of a switch (as few as will do)");
    add_value(tree, "--levels", "N", "2 or 3");
    finish(tree, make_fat_tree);

    auto* torus = add_command(topo, "torus", "Write the file of a torus",
                              "  softhca topo torus --size 4x4x4 > torus.net");
    add_value(torus, "--size", "SIZE", "The switches in each dimension (4x4)");
    add_value(torus, "--hosts-per-switch", "N", "The CAs on each switch (1)");
    finish(torus, make_torus);

    auto* dragonfly =
        add_command(topo, "dragonfly", "Write the file of a dragonfly",
                    "  softhca topo dragonfly --groups 9 --switches 4 > dragonfly.net");
    add_value(dragonfly, "--groups", "N", "How many groups (5)");
    add_value(dragonfly, "--switches", "N", "The switches in each group (4)");
    add_value(dragonfly, "--hosts-per-switch", "N", "The CAs on each switch (1)");
    finish(dragonfly, make_dragonfly);
}

void declare_topology_commands(CLI::App& app) {
    auto* topo = add_command(app, "topo", "Draw the subnet, or replace it",
                             "  softhca topo\n"
                             "  softhca topo --dot | dot -Tsvg > subnet.svg\n"
                             "  softhca topo fat-tree | softhca topo load - --sm");
    topo->require_subcommand(0, 1);
    auto* dot = add_switch(topo, "--dot", "Print a graph for Graphviz");
    auto* json = add_switch(topo, "--json", "Print JSON")->excludes(dot);
    topo->callback([=] {
        if (!topo->get_subcommands().empty())
            return;
        if (dot->count() != 0)
            print_graph(read_subnet());
        else
            show_topology(json->count() != 0);
    });

    auto* load =
        add_command(*topo, "load", "Replace the subnet, and every HCA, by a file's",
                    "  softhca topo load cluster.net --hca a=node01 --hca b=node42 --sm\n\n"
                    "The file is what ibnetdiscover prints, also with -g or -p, or ibsim's.");
    auto* file =
        add_value(load, "FILE", "TEXT", "The topology, or - for standard input")->required();
    load->add_option("--hca")
        ->description("Make an HCA of the node with that id, GUID or description. May be repeated")
        ->type_name("NAME=NODE")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    auto* sm = add_switch(load, "--sm", "Start opensm, and wait until the ports are active");
    auto* check = add_switch(load, "--check", "Only say whether it would load");
    load->callback([=] {
        load_topology(file->as<std::string>(), load->get_option("--hca")->results(),
                      sm->count() != 0, check->count() != 0);
    });

    auto* save = add_command(*topo, "save", "Write the subnet as a file that loads again",
                             "  softhca topo save subnet.net");
    add_value(save, "FILE", "TEXT", "Where to write it (standard output)");
    on_run(save,
           [](const Options& options) { write_topology(read_subnet(), option(options, "file")); });

    add_command(*topo, "reset", "Return to one switch and the first HCAs", "  softhca topo reset")
        ->callback(reset_topology);

    declare_generators(*topo);
    for (auto* subcommand : topo->get_subcommands({}))
        subcommand->excludes(dot)->excludes(json);
}

void declare_cable_commands(CLI::App& app) {
    auto* cable = add_command(app, "cable", "Join this host's switch to those of other hosts",
                              "  softhca cable keygen cable.key\n"
                              "  softhca cable listen 192.0.2.1:18520 --key cable.key\n"
                              "  softhca cable list");
    cable->require_subcommand(1);

    auto* keygen = add_command(*cable, "keygen", "Make a key, for all hosts of a subnet",
                               "  softhca cable keygen cable.key");
    add_value(keygen, "FILE", "TEXT", "A new file (standard output)");
    on_run(keygen, [](const Options& options) { generate_key(option(options, "file")); });

    const auto finish = [](CLI::App* command, void (*action)(const Options&)) {
        add_value(command, "ADDRESS", "TEXT", "HOST:PORT, [IPV6]:PORT, unix:PATH or vsock:CID:PORT")
            ->required();
        add_value(command, "--key", "FILE", "The same key as at the other end")->required();
        add_value(command, "--timeout", "TIME", "The silence that takes the link down (5s)");
        add_switch(command, "--foreground", "Do not go to the background");
        on_run(command, action);
    };
    finish(add_command(*cable, "listen", "Take cables from any host that has the key",
                       "  softhca cable listen 192.0.2.1:18520 --key cable.key"),
           listen_for_cables);
    finish(add_command(*cable, "connect", "Make a cable to a listener, and again when it breaks",
                       "  softhca cable connect 192.0.2.1:18520 --key cable.key"),
           connect_cable);

    auto* list = add_command(*cable, "list", "List the cables and the listeners",
                             "  softhca cable list --json | jq '.[].state'");
    add_switch(list, "--json", "Print a JSON array");
    on_run(list, list_cables);

    auto* remove = add_command(*cable, "remove", "Remove a cable, or a listener with its cables",
                               "  softhca cable remove 192.0.2.1:18520\n"
                               "  softhca cable remove --all");
    auto* name = add_value(remove, "CABLE", "TEXT", "Its address, or the other host's name");
    add_switch(remove, "--all", "Every cable and listener")->excludes(name);
    on_run(remove, remove_cables);
}

void declare_fault_commands(CLI::App& app) {
    auto* fault = add_command(app, "fault", "Break packets, queues and HCAs on purpose",
                              "  softhca fault add softhca0 --drop 5% --seed 1\n"
                              "  softhca fault list\n"
                              "  softhca fault clear");
    fault->require_subcommand(1);

    auto* add = add_command(*fault, "add", "Add rules for a port's packets, or cause one error",
                            "  softhca fault add softhca0 --drop 5% --reorder 0.01 --seed 1\n"
                            "  softhca fault add softhca0 --delay 10ms --rate 50% --qp 17\n"
                            "  softhca fault add softhca0 --drop --nth 1 --mad-class cm\n"
                            "  softhca fault add all --drop --nth 1-3 --cm-message rep\n"
                            "  softhca fault add softhca0 --drop --peer softhca1 --for 2s\n"
                            "  softhca fault add leaf0:5 --corrupt 1%\n"
                            "  softhca fault add softhca0 --fail-qp 17\n\n" +
                                filter_names());
    add_ports(add, "An HCA; any node's id, GUID or description; all for every HCA")->required();
    add_parameters(add, fault_parameters());
    on_run(add, add_fault);

    auto* list = add_command(*fault, "list", "List the faults, with their hit counts",
                             "  softhca fault list\n"
                             "  softhca fault list softhca0 --json | jq '.[].hits'");
    add_ports(list, "Only this node's");
    add_switch(list, "--json", "Print a JSON array");
    on_run(list, list_faults);

    auto* clear = add_command(*fault, "clear", "Remove the faults, and deliver what they hold",
                              "  softhca fault clear\n"
                              "  softhca fault clear softhca0");
    add_ports(clear, "Only this node's");
    on_run(clear, clear_faults);
}

void declare_check_commands(CLI::App& app) {
    auto* check = add_command(app, "check", "Look for bugs that hardware hides, or show them",
                              "  softhca check softhca0 on\n"
                              "  softhca check softhca0 --fail\n"
                              "  softhca check softhca0 --json | jq '.reports[].kind'");
    add_value(check, "NAME", "TEXT", "The HCA")->required();
    add_value(check, "ACTION", "TEXT", "on, off, or clear to forget the reports");
    add_switch(check, "--json", "Print the state and the reports as JSON");
    add_switch(check, "--fail", "Exit with 1 if there are reports");
    on_run(check, [](const Options& options) {
        if (options.contains("action"))
            change_checks(options.at("name"), options.at("action"));
        if (!options.contains("action") || options.contains("json") || options.contains("fail"))
            show_checks(options.at("name"), options.contains("json"));
        if (options.contains("fail"))
            fail_on_findings(options.at("name"));
    });

    auto* explain =
        add_command(app, "explain", "Say why a work request failed", "  softhca explain 0x194");
    add_value(explain, "VENDOR_ERR", "NUMBER", "From the error completion")->required();
    on_run(explain, [](const Options& options) { explain_error(options.at("vendor_err")); });
}

void declare_watching_commands(CLI::App& app) {
    auto* record = add_command(app, "capture", "Record packets for Wireshark, until interrupted",
                               "  softhca capture -w ib.pcap\n"
                               "  softhca capture softhca0 -c 100 -w - | tshark -r -");
    add_ports(record, "Only what this node sends and receives");
    add_value(record, "-w,--write", "FILE", "The pcap file, or - for a pipe")->required();
    add_value(record, "-c,--count", "COUNT", "End after so many packets");
    add_value(record, "-B,--buffer", "KIB", "The size of the kernel's buffer (16384)");
    on_run(record, capture);

    auto* rates = add_command(app, "top", "Show rates, and which path each QP takes and why",
                              "  softhca top\n"
                              "  softhca top softhca0 --json -c 10 -i 100ms");
    add_ports(rates, "Only this HCA, or the ports of another node");
    add_value(rates, "-i,--interval", "TIME", "Between samples (1s)");
    add_value(rates, "-c,--count", "COUNT", "Of samples (endless on a terminal, otherwise 1)");
    add_switch(rates, "--json", "Print one line of JSON for each sample");
    on_run(rates, top);
}

/// The arguments of the program that "run" starts. They are kept from CLI11, which would take
/// options among them for ours, and split a word such as "[a,b]".
std::span<char*> program_arguments(std::span<char*> words) {
    if (words.size() < 2 || normalised(words[1]) != "run")
        return {};
    std::size_t program = 2;
    while (program < words.size() && words[program][0] == '-') {
        const std::string word = normalised(words[program++]);
        if (word == "--")
            break;
        if (word == "--hca")
            ++program;
    }
    return words.subspan(std::min(program + 1, words.size()));
}

/// For a tabled subcommand that runs a program, "--" and all that follows it, for the same reason.
std::span<char*> trailing_command(std::span<char*> words) {
    for (const Subcommand& subcommand : tabled_subcommands())
        if (subcommand.runs_program && words.size() > 1 && normalised(words[1]) == subcommand.name)
            return {std::ranges::find(words, std::string_view("--")), words.end()};
    return {};
}

void declare_tabled_commands(CLI::App& app, std::span<char*> trailing, int& status) {
    const CommandLine program(trailing.begin() + (trailing.empty() ? 0 : 1), trailing.end());
    for (const Subcommand& subcommand : tabled_subcommands()) {
        auto* command = add_command(app, subcommand.name, subcommand.summary, subcommand.examples);
        add_parameters(command, subcommand.parameters);
        if (subcommand.runs_program)
            add_value(command, "PROGRAM", "TEXT", "After --: what to run, and its arguments")
                ->expected(0, CLI::detail::expected_max_vector_size)
                ->each([](const std::string&) {
                    throw CLI::ValidationError("write -- before the command");
                });
        on_run(command, [action = subcommand.action, program, &status](const Options& options) {
            status = action(options, program);
        });
    }
}

/// Sets `status` to what the command is to exit with.
void declare_host_commands(CLI::App& app, std::span<char*> arguments, int& status) {
    auto* launch = add_command(
        app, "run", "Run a program with MPI, UCX and libfabric on softhca, and report the traffic",
        "  softhca run -- mpirun -n 2 ./app\n"
        "  softhca run --hca softhca1 -- fi_pingpong\n\n"
        "Variables that are set already are kept. The exit status is the program's.");
    add_value(launch, "--hca", "NAME",
              "Use this HCA, in its network namespace if 'net up' made one");
    add_value(launch, "PROGRAM", "TEXT", "What to run")->required();
    add_value(launch, "ARGUMENT", "TEXT", "Passed on unchanged")
        ->expected(0, CLI::detail::expected_max_vector_size);
    on_run(launch, [arguments, &status](const Options& options) {
        CommandLine command{options.at("program")};
        command.insert(command.end(), arguments.begin(), arguments.end());
        status = run_on_softhca(option(options, "hca"), command);
    });

    auto* network =
        add_command(app, "net", "Give each HCA a network namespace and an IPoIB address",
                    "  softhca net up\n"
                    "  softhca run --hca softhca1 -- rping -s &\n"
                    "  softhca run --hca softhca0 -- rping -c -a 192.0.2.2 -C 10\n"
                    "  softhca net down");
    add_value(network, "STATE", "TEXT", "up or down");
    add_switch(network, "--json", "Print the addresses as a JSON array");
    on_run(network, net);

    add_command(app, "doctor", "Check this host, and give the cure for each problem",
                "  softhca doctor\n\nThe exit status is 1 if there is a problem.")
        ->callback([&status] { status = examine_host() ? 0 : exit_failure; });
}

int run(int argc, char** argv) {
    // The runner reads its own options, and has its own help.
    if (argc > 1 && normalised(argv[1]) == "vm")
        become_guest_runner({argv + 2, argv + argc});

    CLI::App app("Manage softhca's software InfiniBand adapters (HCAs).", "softhca");
    app.formatter(std::make_shared<HelpLayout>());
    app.footer("Examples:\n"
               "  softhca list\n"
               "  softhca add softhca2\n"
               "  softhca fault add softhca0 --drop 5% --seed 1\n"
               "  softhca capture -w ib.pcap\n"
               "  softhca fault --help");
    app.require_subcommand(0, 1);
    app.ignore_case();
    app.set_version_flag("--version", version);
    int status = 0;
    declare_hca_commands(app);
    declare_link_command(app, status);
    declare_topology_commands(app);
    declare_cable_commands(app);
    declare_fault_commands(app);
    declare_check_commands(app);
    declare_watching_commands(app);
    const std::span words(argv, static_cast<std::size_t>(argc));
    const auto trailing = trailing_command(words);
    declare_tabled_commands(app, trailing, status);
    const auto arguments = program_arguments(words);
    declare_host_commands(app, arguments, status);
    app.add_subcommand("vm", "Run a command, or a shell, in a QEMU guest that has softhca loaded");

    const auto ours = words.first(words.size() - arguments.size() - trailing.size());
    refuse_empty_rates(ours);
    try {
        app.parse(static_cast<int>(ours.size()), argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : exit_usage;
    }
    if (app.get_subcommands().empty()) {
        fmt::print(stderr, "{}", app.help());
        return exit_usage;
    }
    flush_output();
    return status;
}

} // namespace
} // namespace softhca::tools

int main(int argc, char** argv) {
    try {
        return softhca::tools::run(argc, argv);
    } catch (const std::exception& error) {
        // The message may quote a name or an argument.
        std::istringstream lines(error.what());
        std::fputs("softhca: ", stderr);
        for (std::string line; std::getline(lines, line);)
            fmt::print(stderr, "{}\n", softhca::tools::printable(line));
        return softhca::tools::exit_failure;
    }
}
