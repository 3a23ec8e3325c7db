// SPDX-License-Identifier: MIT
// The keys that requests have used, and that have not earned a mapping yet.
#pragma once

#include <softhca/queue_file.h>

#include <array>
#include <cstdint>

namespace softhca::detail {

/// A scope's number from the grant, above a key. A ring has the key 0.
using MappingName = std::uint64_t;

constexpr std::uint64_t hash_of(MappingName name) noexcept {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return name * golden_ratio;
}

/// A small cache, in which a new key takes the place of another. When a program spreads its
/// requests over many more keys than could be mapped, each is forgotten before it has been used
/// often enough, and the engine serves them all. It starts as zeros.
class Candidates {
public:
    struct Entry {
        std::uint16_t print;
        std::uint8_t wait;    ///< Uses that must still go to the engine.
        std::uint8_t refusal; ///< Why they must.
    };

    /// The name's entry, which is a new one with that `wait` if it had none.
    Entry& find(MappingName name, std::uint8_t wait) noexcept {
        const std::uint64_t hash = hash_of(name);
        const auto print = static_cast<std::uint16_t>(hash >> 32 | 1);
        auto& row = rows_[static_cast<std::uint32_t>(hash >> (64 - row_bits))];
        Entry* place = &row[turn_++ % row.size()];
        for (Entry& entry : row) {
            if (entry.print == print)
                return entry;
            if (entry.print == 0)
                place = &entry;
        }
        return *place = {print, wait, SOFTHCA_REFUSAL_COLD};
    }

private:
    static constexpr int row_bits = 12;

    std::uint32_t turn_;
    std::array<std::array<Entry, 4>, 1 << row_bits> rows_;
};

} // namespace softhca::detail
