// SPDX-License-Identifier: MIT
// Set-up throws std::system_error, with the errno that verbs specifies and a text that names the
// call, the cause and the cure. The data path and destroy() throw nothing.
#pragma once

#include <softhca/detail/posix.hpp>

#include <new>
#include <system_error>

namespace softhca {

/// Calls `action`, and returns what it threw as a code: the non-throwing form of any set-up call.
template <class Action>
[[nodiscard]] std::error_code attempt(Action&& action) noexcept {
    const detail::NoCancellation guard;
    try {
        action();
        return {};
    } catch (const std::system_error& error) {
        return error.code();
    } catch (const std::bad_alloc&) {
        return std::make_error_code(std::errc::not_enough_memory);
    }
}

} // namespace softhca
