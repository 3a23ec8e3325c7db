// SPDX-License-Identifier: MIT
// What suspended coroutines wait in: timers, stop requests, descriptors and the ready list.
#pragma once

#include <softhca/detail/deadline.hpp>
#include <softhca/detail/list.hpp>

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <coroutine>
#include <optional>
#include <stop_token>

namespace softhca::detail {

class Reactor;

/// Told when a descriptor is readable. It may finish waiters, but resumes nothing.
class Watcher {
public:
    virtual void on_readable() noexcept = 0;

protected:
    ~Watcher() = default;
};

/// Something to wait for. It lives in the frame of the coroutine that waits.
class Waiter {
public:
    explicit Waiter(Reactor& reactor) noexcept : reactor_(reactor) {}
    /// No coroutine may be suspended in `other`, which is left finished with invalid_argument.
    Waiter(Waiter&& other) noexcept;
    Waiter& operator=(const Waiter&) = delete;

    void set_deadline(const Deadline& deadline) noexcept;
    void set_stop_token(const std::stop_token& token) noexcept;
    void suspend(std::coroutine_handle<> coroutine) noexcept;
    /// Undoes suspend().
    void forget_coroutine() noexcept {
        coroutine_ = {};
        if (finished_)
            queued_.unlink();
    }
    /// The coroutine is resumed later, from the ready list.
    void finish(std::errc error) noexcept;

    bool is_finished() const noexcept { return finished_; }
    std::errc error() const noexcept { return error_; }

protected:
    ~Waiter() = default;

    Reactor& reactor() const noexcept { return reactor_; }

    /// Its time is up, or it was asked to stop.
    virtual void interrupt(std::errc reason) noexcept { finish(reason); }

private:
    struct OnStop {
        void operator()() const noexcept;
        Waiter* waiter;
    };

    void drop_limits() noexcept {
        queued_.unlink();
        stoppable_.unlink();
    }

    Reactor& reactor_;
    std::coroutine_handle<> coroutine_;
    bool finished_ = false;
    std::errc error_{};
    Deadline::Clock::time_point deadline_ = Deadline::Clock::time_point::max();
    ListNode<Waiter> queued_{this}; ///< Among the timers, or once finished, the ready.
    ListNode<Waiter> stoppable_{this};
    std::atomic<bool> stop_requested_{false};
    std::stop_token stop_token_;
    std::optional<std::stop_callback<OnStop>> on_stop_;

    friend class Reactor;
};

/// Awaits an object in place, and yields its result().
template <class Awaited>
struct InPlaceAwaiter {
    bool await_ready() const noexcept { return !waiter || waiter->is_finished(); }
    void await_suspend(std::coroutine_handle<> coroutine) const noexcept {
        waiter->suspend(coroutine);
    }
    auto await_resume() const noexcept { return awaited.result(); }

    Awaited& awaited;
    /// Null for an empty object.
    Waiter* waiter;
};

class Reactor {
public:
    Reactor()
        : epoll_(adopt(::epoll_create1(EPOLL_CLOEXEC))),
          timer_(adopt(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC))),
          bell_(adopt(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC))) {
        watch(timer_.file.get(), timer_);
        watch(bell_.file.get(), bell_);
    }

    int fd() const noexcept { return epoll_.get(); }

    void watch(int descriptor, Watcher& watcher) {
        epoll_event event{EPOLLIN, {&watcher}};
        if (::epoll_ctl(fd(), EPOLL_CTL_ADD, descriptor, &event) < 0)
            fail(errno, "the loop cannot wait for descriptor {}", descriptor);
    }

    /// For a watcher that has moved.
    void rewatch(int descriptor, Watcher& watcher) noexcept {
        epoll_event event{EPOLLIN, {&watcher}};
        ::epoll_ctl(fd(), EPOLL_CTL_MOD, descriptor, &event);
    }

    void unwatch(int descriptor) noexcept { ::epoll_ctl(fd(), EPOLL_CTL_DEL, descriptor, nullptr); }

    /// Makes fd() readable. Any thread may.
    void ring() const noexcept {
        const NoCancellation guard;
        ::eventfd_write(bell_.file.get(), 1);
    }

    void check_descriptors(bool block) {
        std::array<epoll_event, 64> events;
        const int count = ::epoll_wait(fd(), events.data(), events.size(), block ? -1 : 0);
        if (count < 0 && errno != EINTR)
            fail(errno, "the loop cannot wait");
        for (int i = 0; i < count; ++i)
            static_cast<Watcher*>(events[static_cast<std::size_t>(i)].data.ptr)->on_readable();
    }

    /// Interrupts the waiters whose time is up, and those asked to stop.
    void check_limits(Deadline::Clock::time_point now) noexcept {
        while (timers_.first() && timers_.first()->deadline_ <= now)
            interrupt(*timers_.first(), std::errc::timed_out);
        if (!stops_pending_.load(std::memory_order_relaxed) || !stops_pending_.exchange(false))
            return;
        for (auto* node = &stoppable_.next(); node->owner();) {
            Waiter& waiter = *node->owner();
            node = &node->next();
            if (waiter.stop_requested_.load())
                interrupt(waiter, std::errc::operation_canceled);
        }
    }

    /// Resumes the coroutines that are ready now, and no others. Returns whether there were any.
    bool resume_ready() {
        if (!has_ready())
            return false;
        ListNode<Waiter> end;
        ready_.insert_before(end);
        while (Waiter* waiter = ready_.first()) {
            waiter->queued_.unlink();
            waiter->coroutine_.resume();
        }
        return true;
    }

    bool has_ready() const noexcept { return ready_.first() != nullptr; }

    /// Has fd() become readable when the first timer is due.
    void set_timer() noexcept {
        const Waiter* first = timers_.first();
        if (!first || first->deadline_ == timer_due_)
            return;
        timer_due_ = first->deadline_;
        const std::chrono::nanoseconds due = timer_due_.time_since_epoch();
        const auto seconds = std::chrono::floor<std::chrono::seconds>(due);
        itimerspec setting{};
        setting.it_value.tv_sec = static_cast<time_t>(seconds.count());
        setting.it_value.tv_nsec = static_cast<long>((due - seconds).count());
        ::timerfd_settime(timer_.file.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
    }

    /// While this is false the owner may be asleep on fd(), and must be woken for new work.
    bool running = false;

private:
    /// A timerfd or an eventfd, which only serves to end a wait.
    struct Counter final : Watcher {
        explicit Counter(Fd opened) noexcept : file(std::move(opened)) {}
        void on_readable() noexcept override {
            eventfd_t count = 0;
            ::eventfd_read(file.get(), &count);
        }

        Fd file;
    };

    static Fd adopt(int fd) {
        if (fd < 0)
            fail(errno, "cannot create the descriptors of a loop");
        return Fd(fd);
    }

    static void interrupt(Waiter& waiter, std::errc reason) noexcept {
        waiter.drop_limits();
        waiter.interrupt(reason);
    }

    void notice() const noexcept {
        if (!running)
            ring();
    }

    Fd epoll_;
    Counter timer_;
    Counter bell_;
    Deadline::Clock::time_point timer_due_;
    ListNode<Waiter> timers_; ///< In order of deadline.
    ListNode<Waiter> stoppable_;
    ListNode<Waiter> ready_;
    std::atomic<bool> stops_pending_{false};

    friend class Waiter;
};

inline Waiter::Waiter(Waiter&& other) noexcept
    : reactor_(other.reactor_), finished_(std::exchange(other.finished_, true)),
      error_(std::exchange(other.error_, std::errc::invalid_argument)), deadline_(other.deadline_) {
    queued_.replace(other.queued_);
    other.on_stop_.reset();
    // A stop that has been acted on must not interrupt it again.
    if (&other.stoppable_.next() != &other.stoppable_)
        set_stop_token(other.stop_token_);
    other.drop_limits();
}

inline void Waiter::set_deadline(const Deadline& deadline) noexcept {
    if (finished_ || deadline.at() >= deadline_)
        return;
    queued_.unlink();
    deadline_ = deadline.at();
    // New deadlines tend to be the latest, so search from the end.
    ListNode<Waiter>* follower = &reactor_.timers_;
    while (follower->previous().owner() && follower->previous().owner()->deadline_ > deadline_)
        follower = &follower->previous();
    follower->insert_before(queued_);
    reactor_.notice();
}

inline void Waiter::set_stop_token(const std::stop_token& token) noexcept {
    if (finished_ || !token.stop_possible())
        return;
    reactor_.stoppable_.insert_before(stoppable_);
    stop_token_ = token;
    on_stop_.emplace(token, OnStop{this});
}

inline void Waiter::OnStop::operator()() const noexcept {
    waiter->stop_requested_.store(true);
    waiter->reactor_.stops_pending_.store(true);
    waiter->reactor_.ring();
}

inline void Waiter::suspend(std::coroutine_handle<> coroutine) noexcept {
    coroutine_ = coroutine;
    reactor_.notice();
}

inline void Waiter::finish(std::errc error) noexcept {
    if (std::exchange(finished_, true))
        return;
    error_ = error;
    drop_limits();
    if (coroutine_) {
        reactor_.ready_.insert_before(queued_);
        reactor_.notice();
    }
}

} // namespace softhca::detail
