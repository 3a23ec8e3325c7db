// SPDX-License-Identifier: MIT
// The steps of a direct request, at which a test can stop the sender. A program gets the hook by
// defining SOFTHCA_TEST_HOOKS in all of its sources; otherwise the steps compile to nothing.
#pragma once

namespace softhca::detail {

enum class Step {
    checked,   ///< Keys and bounds are in order, and nothing has been touched.
    announced, ///< The claim word names the peer's receive.
    claimed,   ///< That receive is HELD.
    copied,    ///< The data is in place, but for the tail of a WRITE.
    verified,  ///< No fault so far: the committing access is next.
    committed, ///< The committing access has been made, and its verdict not yet read.
    published, ///< The peer's CQ has the token.
    woken,     ///< The peer has been woken if it was armed, and the claim word is still set.
    finished,  ///< Only the sender's own completion is left.
};

#ifdef SOFTHCA_TEST_HOOKS
inline void (*step_hook)(Step) = nullptr;
#endif

[[gnu::always_inline]] inline void reached([[maybe_unused]] Step step) noexcept {
#ifdef SOFTHCA_TEST_HOOKS
    if (step_hook)
        step_hook(step);
#endif
}

} // namespace softhca::detail
