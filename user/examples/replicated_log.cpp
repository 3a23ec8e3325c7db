// SPDX-License-Identifier: MIT
// A leader copies the lines of its standard input to the file of each follower, once and in order,
// through lost packets, pulled cables and restarts.
//
// Each message is a WRITE with immediate into the next slot of the follower's ring. The follower
// answers it with the number of lines that it has stored. That answer is a credit, which frees the
// slot, and a sign of life. An idle leader sends empty messages as heartbeats.
#include <softhca/coro.hpp>

#include <fstream>

namespace coro = softhca::coro;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr softhca::ServiceId service = 0x5007;
constexpr std::uint32_t window = 16;
constexpr std::uint32_t slot_size = 256;
constexpr auto heartbeat_interval = 250ms;
constexpr auto longest_silence = 3s;
constexpr auto longest_absence = 60s;

// The immediate data of a message is the number of its line, or this.
constexpr std::uint32_t heartbeat = UINT32_MAX;

// The private data of a follower's reply.
struct Welcome {
    std::uint64_t ring;
    std::uint32_t rkey;
    std::uint32_t stored;
};

using Ring = std::array<char, window * slot_size>;
using Window = std::array<coro::Operation, window>;

struct Log {
    coro::Event changed;
    std::vector<std::string> lines{};
    bool is_complete = false;
};

coro::Task<> read_input(coro::Loop& loop, Log& log) {
    std::string line;
    std::array<char, 4096> text{};
    while (!log.is_complete) {
        if (pollfd input{STDIN_FILENO, POLLIN, 0}; ::poll(&input, 1, 0) == 0)
            co_await loop.readable(STDIN_FILENO);
        const auto length = ::read(STDIN_FILENO, text.data(), text.size());
        if (length < 0)
            throw std::system_error(errno, std::generic_category(), "cannot read the input");
        log.is_complete = length == 0;
        for (const char letter : std::span(text).first(static_cast<std::size_t>(length))) {
            if (letter == '\n')
                log.lines.push_back(std::exchange(line, {}));
            else if ((line += letter).size() > slot_size)
                throw std::length_error(fmt::format("a line may have up to {} bytes", slot_size));
        }
        if (log.is_complete && !line.empty())
            log.lines.push_back(line);
        log.changed.set();
    }
}

// One connection. It returns once the follower has the whole log, and throws if it is lost.
coro::Task<> feed(coro::Loop& loop, Log& log, softhca::Peer follower, Clock::time_point& heard) {
    Ring ring{};
    const auto memory = loop.pd().register_memory(std::span{ring}, softhca::Access::none);
    coro::Link link = coro::begin_connect(loop, follower, service, {.timeout = longest_silence});
    Window writes, credits;
    for (coro::Operation& credit : credits)
        credit = link.receive({});
    co_await link.finish_handshake();

    const auto welcome = link.connection().private_data().as<Welcome>();
    fmt::print(stderr, "{} has {} lines\n", follower, welcome.stored);
    std::uint32_t next = welcome.stored, stored = welcome.stored;
    std::uint64_t sent = 0, answered = 0;
    heard = Clock::now();

    while (!log.is_complete || stored < log.lines.size()) {
        coro::Operation& credit = credits[answered % window];
        const bool has_line = next < log.lines.size();
        const bool is_idle = sent == answered && Clock::now() - heard >= heartbeat_interval;
        if (credit.has_ended()) {
            stored = (co_await credit).check().immediate;
            (co_await writes[answered++ % window]).check();
            credit = link.receive({});
            heard = Clock::now();
        } else if (sent - answered < window && (has_line || is_idle)) {
            const std::size_t offset = sent % window * slot_size;
            const auto length = has_line ? log.lines[next].copy(&ring[offset], slot_size) : 0;
            writes[sent++ % window] =
                link.write(memory.slice(offset, static_cast<std::uint32_t>(length)),
                           {welcome.ring + offset, welcome.rkey},
                           {.immediate = has_line ? next++ : heartbeat});
        } else if (Clock::now() - heard > longest_silence) {
            throw std::system_error(std::make_error_code(std::errc::timed_out), "it is silent");
        } else {
            // The receive stays posted when the wait ends for another reason.
            log.changed.reset();
            coro::Wait news = log.changed.wait();
            co_await coro::when_any(credit, news.within(heartbeat_interval));
        }
    }
    fmt::print("{} has stored {} lines\n", follower, stored);
}

coro::Task<> replicate(coro::Loop& loop, Log& log, softhca::Peer follower) {
    for (auto heard = Clock::now();;) {
        try {
            co_return co_await feed(loop, log, follower, heard);
        } catch (const std::system_error& error) {
            if (error.code() == std::errc::invalid_argument || loop.device().is_removed() ||
                Clock::now() - heard > longest_absence)
                throw;
            fmt::print(stderr, "lost {}: {}\n", follower, error.what());
        }
        co_await loop.sleep(heartbeat_interval);
    }
}

struct Copy {
    std::fstream file;
    std::uint32_t lines = 0;
};

// One connection, until it is lost.
coro::Task<> store(coro::Loop& loop, softhca::Request request, Copy& copy) try {
    using enum softhca::Access;
    Ring ring{};
    const auto memory = loop.pd().register_memory(std::span{ring}, local_write | remote_write);
    const Welcome welcome{memory.iova(), memory.rkey(), copy.lines};
    coro::Link link = coro::begin_accept(loop, std::move(request),
                                         {.private_data = softhca::PrivateData::of(welcome)});
    Window arrivals;
    for (coro::Operation& arrival : arrivals)
        arrival = link.receive({});
    co_await link.finish_handshake();

    for (std::size_t slot = 0; co_await arrivals[slot].wait_for(longest_silence);
         slot = (slot + 1) % window) {
        const softhca::Completion message = (co_await arrivals[slot]).check();
        if (message.immediate == copy.lines) {
            copy.file.write(&ring[slot * slot_size], message.length) << std::endl;
            if (!copy.file)
                throw std::runtime_error("cannot write the file");
            ++copy.lines;
        }
        arrivals[slot] = link.receive({});
        coro::Operation credit = link.send({}, {.immediate = copy.lines});
        (co_await credit).check();
    }
    fmt::print(stderr, "the leader is silent\n");
} catch (const std::system_error& error) {
    fmt::print(stderr, "lost the leader: {}\n", error.what());
}

coro::Task<> follow(coro::Loop& loop, const char* path) {
    Copy copy{std::fstream(path, std::ios::in | std::ios::app)};
    if (!copy.file)
        throw std::system_error(errno, std::generic_category(),
                                fmt::format("cannot open {}", path));
    for (std::string line; std::getline(copy.file, line);)
        ++copy.lines;
    copy.file.clear();

    const auto listener = softhca::listen(loop.device(), service);
    fmt::print(stderr, "listening on {}\n", loop.device().name());
    for (auto request = co_await coro::next_request(loop, listener);;) {
        // A leader that calls again has given up its last connection, which is dropped with it.
        coro::Task<> session = store(loop, std::move(request), copy);
        coro::Task<softhca::Request> successor = coro::next_request(loop, listener);
        if (const std::size_t first = co_await coro::when_any(session, successor); first == 0)
            co_await std::move(session);
        request = co_await std::move(successor);
    }
}

int main(int argc, char** argv) try {
    const std::string_view role = argc >= 4 ? argv[1] : "";
    if (role != "lead" && (role != "follow" || argc != 4))
        throw std::invalid_argument("usage: replicated_log follow HCA FILE\n"
                                    "       replicated_log lead HCA FOLLOWER...");
    const auto hca = softhca::Device::open(argv[2]);
    if (!hca.supports(softhca::Opcode::write_with_immediate))
        throw std::runtime_error(hca.name() + " has no WRITE with immediate");

    // The log outlives the tasks that the loop destroys after an error.
    std::unique_ptr<Log> log;
    coro::Loop loop(hca);
    if (role == "follow") {
        loop.spawn(follow(loop, argv[3]));
    } else {
        log.reset(new Log{coro::Event(loop)});
        loop.spawn(read_input(loop, *log));
        for (int index = 3; index < argc; ++index)
            loop.spawn(replicate(loop, *log, argv[index]));
    }
    loop.run();
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
