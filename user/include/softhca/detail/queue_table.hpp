// SPDX-License-Identifier: MIT
// From a CQ's tokens to the queues that they name.
#pragma once

#include <softhca/detail/sync.hpp>

#include <bit>
#include <cstdint>
#include <forward_list>
#include <utility>
#include <vector>

namespace softhca::detail {

/// A hash table with linear probing, at most half full. No key is 0. One thread at a time changes
/// it. Others may find keys while it adds one, so creating a QP need not stop the poller.
class QueueTable {
public:
    QueueTable() { current_ = &tables_.emplace_front(16); }

    /// Null if the key is absent.
    [[gnu::always_inline]] void* find(std::uint32_t key) const noexcept {
        const Table& table = *current_.load(std::memory_order_acquire);
        for (std::size_t index = table.home(key);; index = table.next(index)) {
            const Slot& slot = table.slots[index];
            // Pairs with Table::place().
            const std::uint32_t found = load_acquire(slot.key);
            if (found == key) [[likely]]
                return slot.queue;
            if (found == 0)
                return nullptr;
        }
    }

    /// A key that is added several times stays until it has been removed as often.
    void add(std::uint32_t key, void* queue) {
        if (2 * (count_ + 1) > tables_.front().slots.size())
            grow();
        Table& table = tables_.front();
        if (Slot& slot = table.slots[table.locate(key)]; slot.key == key) {
            ++slot.uses;
        } else {
            table.place({queue, key, 1});
            ++count_;
        }
    }

    /// Does nothing if the key is absent. Nobody may find keys meanwhile.
    void remove(std::uint32_t key) noexcept {
        Table& table = tables_.front();
        std::size_t index = table.locate(key);
        if (table.slots[index].uses == 0 || --table.slots[index].uses != 0)
            return;
        table.slots[index] = {};
        --count_;
        // Those behind the gap may no longer be found, so place them again.
        for (index = table.next(index); table.slots[index].key != 0; index = table.next(index))
            table.place(std::exchange(table.slots[index], {}));
    }

private:
    struct Slot {
        void* queue = nullptr;
        std::uint32_t key = 0;
        std::uint32_t uses = 0;
    };

    struct Table {
        explicit Table(std::size_t size) : slots(size), shift(32 - std::countr_zero(size)) {}

        [[gnu::always_inline]] std::size_t home(std::uint32_t key) const noexcept {
            constexpr std::uint32_t golden_ratio = 0x9e3779b1;
            return key * golden_ratio >> shift;
        }

        std::size_t next(std::size_t index) const noexcept {
            return (index + 1) & (slots.size() - 1);
        }

        /// The key's slot, or the empty one where it belongs.
        std::size_t locate(std::uint32_t key) const noexcept {
            std::size_t index = home(key);
            while (slots[index].key != key && slots[index].key != 0)
                index = next(index);
            return index;
        }

        void place(const Slot& from) noexcept {
            Slot& slot = slots[locate(from.key)];
            slot.queue = from.queue;
            slot.uses = from.uses;
            store_release(slot.key, from.key);
        }

        std::vector<Slot> slots;
        int shift;
    };

    void grow() {
        const Table& old = tables_.front();
        Table& larger = tables_.emplace_front(2 * old.slots.size());
        for (const Slot& slot : old.slots) {
            if (slot.key != 0)
                larger.place(slot);
        }
        current_.store(&larger, std::memory_order_release);
    }

    std::atomic<const Table*> current_;
    /// The newest first. A poller may still be in an older one, and all of those together are
    /// smaller than the newest.
    std::forward_list<Table> tables_;
    std::size_t count_ = 0;
};

} // namespace softhca::detail
