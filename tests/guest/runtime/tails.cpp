// SPDX-License-Identifier: MIT
// A program may poll on the end of a WRITE. This suite is also built for 32 bits.
#include "support/host.hpp"

#include <catch2/catch.hpp>
#include <softhca/softhca.hpp>

#include <thread>

using namespace softhca;

namespace {

struct Layout {
    std::uint32_t offset;
    std::uint32_t length;
    /// The length of the second piece of the source, if it has two.
    std::uint32_t last_piece;
};

/// Writes one message after another, each of one repeated byte, while a thread polls on the Word
/// at their end. Returns how often that was torn, or had come before the start of its message.
template <class Word>
int faults_seen(Mode mode, Layout layout) {
    const Device device = Device::open("softhca0", {.mode = mode});
    const ProtectionDomain pd(device);
    CompletionQueue cq(device);
    const std::uint32_t half = (layout.offset + layout.length + 4095) / 4096 * 4096;
    const host::Pages pages(2 * half);
    const MemoryRegion mr = pd.register_memory(pages.span(), Access::all);
    QueuePair qp(pd, {.send_cq = &cq, .capacity = {16, 1, 2, 1, 0}});
    qp.connect(qp.endpoint());

    char* const target = pages.data() + layout.offset;
    const std::atomic_ref tail(*reinterpret_cast<Word*>(target + layout.length - sizeof(Word)));
    const std::atomic_ref first(*reinterpret_cast<std::uint8_t*>(target));
    std::atomic<int> faults{0};
    std::atomic<std::uint8_t> seen{0};
    std::jthread poller([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            const Word word = tail;
            const auto byte = static_cast<std::uint8_t>(word);
            faults += word != static_cast<Word>(byte * 0x0101010101010101U) ||
                      static_cast<std::int8_t>(first - byte) < 0;
            seen = byte;
        }
    });

    const std::uint32_t cut = layout.length - layout.last_piece;
    const std::array pieces{mr.slice(half, cut), mr.slice(half + cut, layout.last_piece)};
    const std::span sges(pieces.data(), layout.last_piece != 0 ? 2 : 1);
    for (int i = 1; i <= (layout.length > 4096 ? 200 : 1000); ++i) {
        std::memset(pages.data() + half, i, layout.length);
        qp.post({0, Opcode::write, SendFlags::signaled, sges, mr.remote(layout.offset)}).check();
        host::await([&] { return !cq.poll().empty(); });
        // The poller is never half a lap of the byte behind.
        if (i % 100 == 0)
            host::await([&] { return seen == static_cast<std::uint8_t>(i); });
    }
    CHECK((qp.direct_requests() != 0) == (mode == Mode::direct));
    return faults;
}

} // namespace

TEST_CASE("the aligned last 2, 4 or 8 bytes of a WRITE land last and whole") {
    const Mode mode = GENERATE(Mode::direct, Mode::doorbell);
    const std::uint32_t last_piece = GENERATE(0U, 1U);
    CAPTURE(mode, last_piece);
    CHECK(faults_seen<std::uint16_t>(mode, {0, 2, last_piece}) == 0);
    CHECK(faults_seen<std::uint32_t>(mode, {0, 4, last_piece}) == 0);
    CHECK(faults_seen<std::uint32_t>(mode, {1, 299, last_piece}) == 0);
    CHECK(faults_seen<std::uint64_t>(mode, {0, 8, last_piece}) == 0);
    CHECK(faults_seen<std::uint64_t>(mode, {3, 301, last_piece}) == 0);
}
