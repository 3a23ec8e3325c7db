// SPDX-License-Identifier: MIT
// Usage: scale_costs hcas|qps|regions|message
//
// Prints the CPU time of each of many objects, as a percentage of that of each of a tenth as many,
// for the step of the scenario where it is highest. A cost in proportion to the number gives 1000.
#include <support/stress/scale.hpp>

#include <ctime>

namespace {

using namespace stress;
using namespace stress::scale;

double cpu_microseconds() {
    timespec now{};
    must(::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now), "clock_gettime");
    return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
}

void print_worst_step(void (*scenario)(const Measure&)) {
    double worst = 0;
    scenario([&](std::string_view, std::size_t count, bool, const Action& action) {
        const auto [tenth, all] = costs(count, action, cpu_microseconds);
        worst = std::max(worst, all / tenth);
    });
    fmt::print("{:.1f}\n", 100 * worst);
}

/// The engine's workers do most of this, so the time is that of all CPUs.
double busy_ticks() {
    const std::string line = read_line("/proc/stat");
    double user = 0;
    double nice = 0;
    double system = 0;
    expect(std::sscanf(line.c_str(), "cpu %lf %lf %lf", &user, &nice, &system) == 3, "/proc/stat");
    return user + nice + system;
}

/// A GiB in one message, against a GiB in ten.
void message(const Arguments&) {
    Node sender("softhca0", long_message);
    Node receiver("softhca1", long_message);
    Wire wire(sender, receiver);
    warm_for_long_messages(wire);

    const double start = busy_ticks();
    for (int i = 0; i < 10; ++i)
        wire.send(long_message / 10);
    const double middle = busy_ticks();
    wire.send(long_message);
    fmt::print("{:.1f}\n", 100 * (busy_ticks() - middle) / (middle - start));
}

} // namespace

int main(int argc, char** argv) {
    return dispatch(argc, argv,
                    {{"hcas", [](const Arguments&) { print_worst_step(many_hcas); }},
                     {"qps", [](const Arguments&) { print_worst_step(many_qps); }},
                     {"regions", [](const Arguments&) { print_worst_step(many_regions); }},
                     {"message", message}});
}
