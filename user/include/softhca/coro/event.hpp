// SPDX-License-Identifier: MIT
// A flag that coroutines can wait for.
#pragma once

#include <softhca/coro/loop.hpp>

namespace softhca::coro {

/// A flag that stays set until it is reset. Dropping it ends its waits with operation_canceled.
///
/// Threads: that of its loop. Another thread can end a wait through Wait's until().
class Event {
public:
    /// It starts reset.
    explicit Event(Loop& loop) noexcept : reactor_(loop.reactor_) {}
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    ~Event() { end_waits(std::errc::operation_canceled); }

    /// Ends all waits, even if reset() follows at once. Their coroutines resume later.
    void set() noexcept {
        is_set_ = true;
        end_waits({});
    }

    /// Makes later waits wait for the next set().
    void reset() noexcept { is_set_ = false; }
    /// Whether wait() would end at once.
    bool is_set() const noexcept { return is_set_; }

    /// Ends once the event is set.
    Wait wait() noexcept { return {reactor_, is_set_ ? nullptr : &waits_}; }

private:
    void end_waits(std::errc error) noexcept {
        while (Wait* const first = waits_.first())
            first->end(error);
    }

    detail::Reactor& reactor_;
    detail::ListNode<Wait> waits_;
    bool is_set_ = false;
};

} // namespace softhca::coro
