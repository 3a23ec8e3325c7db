// SPDX-License-Identifier: MIT
// A wait for a request that leaves the request alone when its time is up.
#pragma once

#include <softhca/detail/completion_router.hpp>

namespace softhca::detail {

/// Awaits a request for a limited time, and yields whether it has ended.
class [[nodiscard]] TimedLook final : private Waiter {
public:
    TimedLook(PostedRequest& request, std::chrono::milliseconds timeout) noexcept
        : Waiter(request.reactor()), request_(&request) {
        set_deadline(Deadline(timeout));
    }
    TimedLook(TimedLook&& other) noexcept
        : Waiter(std::move(static_cast<Waiter&>(other))), request_(other.request_) {}
    ~TimedLook() { detach(); }

    bool await_ready() const noexcept { return request_->is_finished(); }

    void await_suspend(std::coroutine_handle<> coroutine) noexcept {
        attached_ = true;
        suspend(coroutine);
        request_->suspend(coroutine);
    }

    bool await_resume() noexcept {
        detach();
        return request_->is_finished();
    }

private:
    void detach() noexcept {
        forget_coroutine();
        if (std::exchange(attached_, false))
            request_->forget_coroutine();
    }

    PostedRequest* request_;
    bool attached_ = false;
};

} // namespace softhca::detail
