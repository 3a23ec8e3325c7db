// SPDX-License-Identifier: MIT
// The type that a coroutine returns.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace softhca::coro {

template <class T>
class Task;

} // namespace softhca::coro

namespace softhca::detail {

struct Awaiting;

struct TaskPromiseBase {
    struct Return : std::suspend_always {
        std::coroutine_handle<> await_suspend(std::coroutine_handle<>) const noexcept {
            return caller;
        }
        std::coroutine_handle<> caller;
    };

    std::suspend_always initial_suspend() const noexcept { return {}; }
    Return final_suspend() const noexcept { return {{}, caller}; }
    void unhandled_exception() noexcept { exception = std::current_exception(); }

    void rethrow() const {
        if (exception)
            std::rethrow_exception(exception);
    }

    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr exception;
    bool has_started = false;
};

template <class T>
struct TaskPromise : TaskPromiseBase {
    coro::Task<T> get_return_object() noexcept { return coro::Task<T>(*this); }
    void return_value(T result) { value.emplace(std::move(result)); }

    T take() {
        rethrow();
        return std::move(value).value();
    }

    std::optional<T> value;
};

template <>
struct TaskPromise<void> : TaskPromiseBase {
    coro::Task<void> get_return_object() noexcept;
    void return_void() const noexcept {}
    void take() const { rethrow(); }
};

} // namespace softhca::detail

namespace softhca::coro {

/// A coroutine that starts when it is awaited, or given to a Loop. Its frame is allocated when it
/// is called, and destroyed with the Task.
///
/// Threads: that of its loop.
template <class T = void>
class [[nodiscard]] Task {
public:
    /// For the compiler.
    using promise_type = detail::TaskPromise<T>;

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    Task& operator=(Task other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Task() {
        if (handle_)
            handle_.destroy();
    }

    /// Starts it unless it has started, and yields its value or throws its exception.
    auto operator co_await() && noexcept { return Awaiter{handle_}; }

private:
    using Handle = std::coroutine_handle<promise_type>;

    // A task that ends without suspending returns to its caller as a function does. Handing over
    // to the caller instead would grow the stack wherever the compiler makes no tail call.
    struct Awaiter {
        bool await_ready() const {
            start(handle);
            return handle.done();
        }
        void await_suspend(std::coroutine_handle<> caller) const noexcept {
            handle.promise().caller = caller;
        }
        T await_resume() const { return handle.promise().take(); }

        Handle handle;
    };

    static void start(Handle handle) {
        if (!std::exchange(handle.promise().has_started, true))
            handle.resume();
    }

    explicit Task(promise_type& promise) noexcept : handle_(Handle::from_promise(promise)) {}

    Handle handle_;

    friend promise_type;
    friend class Loop;
    friend struct detail::Awaiting;
};

} // namespace softhca::coro

inline softhca::coro::Task<void> softhca::detail::TaskPromise<void>::get_return_object() noexcept {
    return coro::Task<void>(*this);
}
