// SPDX-License-Identifier: MIT
// The loop that resumes coroutines, and the waits that need no QP.
#pragma once

#include <softhca/coro/task.hpp>
#include <softhca/detail/completion_router.hpp>

namespace softhca::detail {

/// within() and until(), for an awaitable that has a waiter().
template <class Derived>
class Limited {
public:
    /// Ends the wait with timed_out once `timeout` has passed, counting from now.
    Derived& within(std::chrono::milliseconds timeout) noexcept {
        if (Waiter* const waiter = self().waiter())
            waiter->set_deadline(Deadline(timeout));
        return self();
    }

    /// Ends the wait with operation_canceled once a stop is requested, by any thread.
    Derived& until(const std::stop_token& stop) noexcept {
        if (Waiter* const waiter = self().waiter())
            waiter->set_stop_token(stop);
        return self();
    }

    InPlaceAwaiter<Derived> operator co_await() noexcept { return {self(), self().waiter()}; }

private:
    Derived& self() noexcept { return static_cast<Derived&>(*this); }
};

/// How when_any() and when_all() treat tasks, operations and waits alike.
struct Awaiting {
    template <class T>
    static void start(coro::Task<T>& task) {
        coro::Task<T>::start(task.handle_);
    }
    template <class T>
    static bool has_ended(coro::Task<T>& task) noexcept {
        return task.handle_.done();
    }
    template <class T>
    static void attach(coro::Task<T>& task, std::coroutine_handle<> coroutine) noexcept {
        task.handle_.promise().caller = coroutine;
    }
    template <class T>
    static void detach(coro::Task<T>& task) noexcept {
        attach(task, std::noop_coroutine());
    }
    template <class T>
    static T result(coro::Task<T>& task) {
        return task.handle_.promise().take();
    }

    template <class T>
    static void start(Limited<T>&) noexcept {}
    template <class T>
    static bool has_ended(Limited<T>& awaited) noexcept {
        return awaited.operator co_await().await_ready();
    }
    template <class T>
    static void attach(Limited<T>& awaited, std::coroutine_handle<> coroutine) noexcept {
        awaited.operator co_await().await_suspend(coroutine);
    }
    template <class T>
    static void detach(Limited<T>& awaited) noexcept {
        if (Waiter* const waiter = awaited.operator co_await().waiter)
            waiter->forget_coroutine();
    }
    template <class T>
    static auto result(Limited<T>& awaited) noexcept {
        return awaited.operator co_await().await_resume();
    }
};

} // namespace softhca::detail

namespace softhca::coro {

/// From Loop::readable(), Loop::sleep() and Event::wait(). Awaiting it yields a std::errc.
class [[nodiscard]] Wait final : public detail::Limited<Wait>,
                                 private detail::Waiter,
                                 private detail::Watcher {
public:
    /// No coroutine may be waiting in `other`.
    Wait(Wait&& other) noexcept
        : Waiter(std::move(static_cast<Waiter&>(other))), file_(std::move(other.file_)),
          is_sleep_(other.is_sleep_) {
        in_event_.replace(other.in_event_);
        if (file_)
            reactor().rewatch(file_.get(), *this);
    }
    ~Wait() { unwatch(); }

private:
    Wait(detail::Reactor& reactor, std::chrono::milliseconds duration) noexcept
        : Waiter(reactor), is_sleep_(true) {
        set_deadline(detail::Deadline(duration));
    }

    /// Joins an event's list, or without one has ended already.
    Wait(detail::Reactor& reactor, detail::ListNode<Wait>* waits) noexcept : Waiter(reactor) {
        if (waits)
            waits->insert_before(in_event_);
        else
            finish({});
    }

    // Through a duplicate, since epoll takes each descriptor only once.
    Wait(detail::Reactor& reactor, int fd)
        : Waiter(reactor), file_(::fcntl(fd, F_DUPFD_CLOEXEC, 0)) {
        if (!file_)
            detail::fail(errno, "the loop cannot wait for descriptor {}", fd);
        reactor.watch(file_.get(), *this);
    }

    void unwatch() noexcept {
        if (file_)
            reactor().unwatch(std::exchange(file_, {}).get());
    }

    void end(std::errc error) noexcept {
        unwatch();
        in_event_.unlink();
        finish(error);
    }

    void on_readable() noexcept override { end({}); }

    void interrupt(std::errc reason) noexcept override {
        end(is_sleep_ && reason == std::errc::timed_out ? std::errc{} : reason);
    }

    detail::Waiter* waiter() noexcept { return this; }
    std::errc result() const noexcept { return error(); }

    detail::Fd file_;
    detail::ListNode<Wait> in_event_{this};
    bool is_sleep_ = false;

    friend class Event;
    friend class Loop;
    friend class detail::Limited<Wait>;
    friend struct detail::InPlaceAwaiter<Wait>;
};

/// For making a Loop.
struct LoopOptions {
    /// How many operations may be outstanding at once. One more fails with no_buffer_space.
    std::uint32_t max_operations = 4096;
};

/// Runs coroutines, in the thread that calls run() or dispatch(). It has a PD, and one CQ for all
/// of their QPs. The device must outlive it, and it must outlive whatever is made from it.
///
/// Threads: one at a time, for the loop and all of its coroutines.
class Loop {
public:
    /// Makes the PD and the CQ. It starts no thread.
    explicit Loop(const Device& device, const LoopOptions& options = {})
        : device_(device), pd_(device), router_(device, reactor_, options.max_operations) {}
    Loop(const Loop&) = delete;
    Loop& operator=(const Loop&) = delete;

    /// Destroys the tasks that have not ended, the latest first.
    ~Loop() {
        while (Spawned::promise_type* task = tasks_.last())
            std::coroutine_handle<Spawned::promise_type>::from_promise(*task).destroy();
    }

    /// The one that it was made with.
    const Device& device() const noexcept { return device_; }
    /// For registering memory.
    const ProtectionDomain& pd() const noexcept { return pd_; }
    /// For making QPs. Only the loop polls it.
    CompletionQueue& cq() noexcept { return router_.cq(); }

    /// Runs `task` until it first waits, and keeps it until it ends. What it throws comes out of
    /// run() or dispatch().
    void spawn(Task<> task) { own(std::move(task)); }

    /// Whether a spawned task has yet to end.
    bool has_tasks() const noexcept { return tasks_.first() != nullptr; }

    /// Runs until all spawned tasks have ended.
    void run() {
        const Running running(*this);
        run_until([&] { return !has_tasks(); });
    }

    /// Runs until `task` has ended, and gives its result. Spawned tasks run meanwhile.
    template <class T>
    T run(Task<T> task) {
        const Running running(*this);
        detail::Awaiting::start(task);
        run_until([&] { return task.handle_.done(); });
        return task.handle_.promise().take();
    }

    /// For another event loop: call dispatch() whenever this is readable.
    int fd() const noexcept { return reactor_.fd(); }

    /// Does a bounded amount of what is due, without waiting.
    void dispatch() {
        Running running(*this);
        reactor_.check_descriptors(false);
        step(Clock::now());
        running.more_to_do = !prepare_to_sleep();
    }

    /// A wait that ends after `duration`.
    Wait sleep(std::chrono::milliseconds duration) noexcept { return {reactor_, duration}; }
    /// A wait that ends once the descriptor is readable.
    Wait readable(int fd) { return {reactor_, fd}; }

private:
    using Clock = detail::Deadline::Clock;

    /// How long a busy loop may go without the system call that looks at descriptors.
    static constexpr std::chrono::milliseconds descriptor_interval{1};

    struct Spawned {
        struct promise_type {
            promise_type(Loop& owner, const Task<>&) noexcept : loop(owner) {
                loop.tasks_.insert_before(node);
            }
            Spawned get_return_object() const noexcept { return {}; }
            std::suspend_never initial_suspend() const noexcept { return {}; }
            std::suspend_never final_suspend() const noexcept { return {}; }
            void return_void() const noexcept {}
            void unhandled_exception() const {
                loop.exceptions_.push_back(std::current_exception());
                loop.reactor_.ring();
            }

            Loop& loop;
            detail::ListNode<promise_type> node{this};
        };
    };

    /// Unless it is known that nothing is due, leaves fd() readable.
    struct Running {
        explicit Running(Loop& loop) : reactor(loop.reactor_) {
            if (std::exchange(reactor.running, true))
                detail::fail(EDEADLK, "a coroutine cannot run its own loop; co_await instead");
        }
        Running(const Running&) = delete;
        Running& operator=(const Running&) = delete;
        ~Running() {
            reactor.running = false;
            if (more_to_do)
                reactor.ring();
        }

        detail::Reactor& reactor;
        bool more_to_do = true;
    };

    Spawned own(Task<> task) { co_await std::move(task); }

    void rethrow() {
        if (exceptions_.empty())
            return;
        const std::exception_ptr exception = exceptions_.front();
        exceptions_.erase(exceptions_.begin());
        std::rethrow_exception(exception);
    }

    /// Returns whether anything happened.
    bool step(Clock::time_point now) {
        const bool polled = router_.poll();
        reactor_.check_limits(now);
        const bool resumed = reactor_.resume_ready();
        rethrow();
        return polled || resumed;
    }

    /// True if fd() will become readable when there is something to do, and there is nothing yet.
    bool prepare_to_sleep() noexcept {
        reactor_.set_timer();
        router_.arm();
        return !router_.poll() && !reactor_.has_ready();
    }

    template <class Done>
    void run_until(const Done& done) {
        rethrow();
        Clock::time_point checked = Clock::now(), worked = checked;
        while (!done()) {
            const Clock::time_point now = Clock::now();
            if (step(now)) {
                worked = Clock::now();
            } else if (now - worked >= detail::spin_time && prepare_to_sleep()) {
                reactor_.check_descriptors(true);
                checked = Clock::now();
            }
            if (now - checked >= descriptor_interval) {
                reactor_.check_descriptors(false);
                checked = now;
            }
        }
    }

    const Device& device_;
    ProtectionDomain pd_;
    detail::Reactor reactor_;
    detail::CompletionRouter router_;
    detail::ListNode<Spawned::promise_type> tasks_;
    std::vector<std::exception_ptr> exceptions_;

    friend class Event;
    friend class Queue;
    friend class Link;
};

} // namespace softhca::coro
