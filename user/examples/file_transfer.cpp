// SPDX-License-Identifier: MIT
// Sends a file of any size through a small window of buffers, and verifies what was written.
#include <softhca/listener.hpp>

#include <filesystem>
#include <fstream>

namespace fs = std::filesystem;

constexpr softhca::ServiceId service = 0x5002;
constexpr std::uint32_t chunk_size = 128 * 1024;
constexpr std::uint32_t window = 8;

// The private data of the request.
struct Summary {
    std::uint64_t size = 0;
    std::uint64_t checksum = 0xcbf29ce484222325; // FNV-1a

    std::uint64_t chunks() const { return (size + chunk_size - 1) / chunk_size; }
    bool operator==(const Summary&) const = default;
};

// Each of the receiver's messages is one of these.
enum Answer : std::uint32_t { buffer_free, verified, corrupt };

std::fstream open_file(const fs::path& path, std::ios::openmode mode) {
    std::fstream file(path, mode | std::ios::binary);
    if (!file)
        throw std::system_error(errno, std::generic_category(), "cannot open " + path.string());
    return file;
}

Summary summarize(const fs::path& path) {
    Summary summary{.size = fs::file_size(path)};
    auto file = open_file(path, std::ios::in);
    std::vector<char> block(chunk_size);
    while (const auto count = file.read(block.data(), chunk_size).gcount())
        for (const char byte : std::span(block).first(static_cast<std::size_t>(count)))
            summary.checksum = (summary.checksum ^ static_cast<std::uint8_t>(byte)) * 0x100000001b3;
    return summary;
}

softhca::Completion next_message(softhca::Connection& link) {
    for (;;)
        if (const auto done = link.wait(); done.is_receive())
            return done;
}

void tell(softhca::Connection& link, Answer answer) {
    link.qp().send(softhca::inline_data(&answer, sizeof(answer)), {.id = answer}).check();
}

void send(const softhca::Device& hca, const softhca::Peer& peer, const fs::path& path) {
    const Summary summary = summarize(path);
    auto file = open_file(path, std::ios::in);
    auto link = softhca::begin_connect(hca, peer, service,
                                       {.private_data = softhca::PrivateData::of(summary)});
    std::vector<char> buffers(window * chunk_size);
    const auto memory = link.pd().register_memory(std::span{buffers}, softhca::Access::none);
    std::array<Answer, window + 1> answers{};
    const auto inbox = link.pd().register_memory(std::span{answers}, softhca::Access::local_write);
    const auto expect = [&](std::uint64_t index) {
        link.qp().receive(inbox.slice(index * sizeof(Answer), sizeof(Answer)), index).check();
    };
    for (std::uint64_t index = 0; index < answers.size(); ++index)
        expect(index);
    link.finish_handshake();

    for (std::uint64_t sent = 0, freed = 0; freed < summary.chunks();) {
        if (sent == summary.chunks() || sent - freed == window) {
            expect(next_message(link).id);
            ++freed;
            continue;
        }
        const std::size_t offset = sent % window * chunk_size;
        const auto length =
            static_cast<std::uint32_t>(file.read(&buffers[offset], chunk_size).gcount());
        link.qp().send(memory.slice(offset, length), {.id = sent++}).check();
    }
    if (answers[next_message(link).id] != verified)
        throw std::runtime_error("the copy differs from " + path.string());
    fmt::print("sent {} bytes to {}; checksum {:016x} verified\n", summary.size, link.peer(),
               summary.checksum);
}

void receive(const softhca::Device& hca, const fs::path& path) {
    const fs::path partial = path.string() + ".part";
    auto file = open_file(partial, std::ios::out);
    const auto listener = softhca::listen(hca, service);
    fmt::print(stderr, "listening on {}\n", hca.name());

    // The sender hears of us only at finish_handshake(), when the receives are in place.
    auto link = listener.next_request().begin_accept();
    const auto summary = link.private_data().as<Summary>();
    std::vector<char> buffers(window * chunk_size);
    const auto memory = link.pd().register_memory(std::span{buffers}, softhca::Access::local_write);
    for (std::size_t offset = 0; offset < buffers.size(); offset += chunk_size)
        link.qp().receive(memory.slice(offset, chunk_size), offset).check();
    link.finish_handshake();

    for (std::uint64_t chunk = 0; chunk < summary.chunks(); ++chunk) {
        const auto done = next_message(link);
        file.write(&buffers[done.id], done.length);
        link.qp().receive(memory.slice(done.id, chunk_size), done.id).check();
        tell(link, buffer_free);
    }
    file.close();

    const bool intact = file && summarize(partial) == summary;
    if (intact)
        fs::rename(partial, path);
    tell(link, intact ? verified : corrupt);
    static_cast<void>(link.wait_for_disconnect());
    if (!intact)
        throw std::runtime_error(partial.string() + " differs from what was sent");
    fmt::print("received {} bytes from {}; checksum {:016x} verified\n", summary.size, link.peer(),
               summary.checksum);
}

int main(int argc, char** argv) try {
    const std::vector<std::string_view> words(argv + 1, argv + argc);
    if (words.size() == 3 && words[0] == "receive")
        receive(softhca::Device::open(words[1]), words[2]);
    else if (words.size() == 4 && words[0] == "send")
        send(softhca::Device::open(words[1]), words[2], words[3]);
    else
        throw std::invalid_argument("usage: file_transfer receive HCA FILE\n"
                                    "       file_transfer send HCA PEER FILE");
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}
