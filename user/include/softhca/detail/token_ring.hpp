// SPDX-License-Identifier: MIT
// The ring of a completion queue, from both of its ends. The algorithms are in cq_ring.h.
#pragma once

#include <softhca/cq_ring.h>
#include <softhca/detail/ring.hpp>
#include <softhca/detail/sync.hpp>

namespace softhca::detail {

/// The ring is passed in parts, which stay in registers.
[[gnu::noinline]] inline bool push_token_further_on(void* header, void* entries, __u32 mask,
                                                    __u64& cursor, __u64 token) noexcept {
    // Races lost for the tail, after which the kernel is left to try.
    constexpr __u32 max_tries = 64;
    const softhca_ring_view ring{header, entries, mask, sizeof(token)};
    __u64 position = load_relaxed(cursor);
    if (softhca_cq_ring_push_on(ring, &position, token, softhca_cq_ring_peek(ring, position),
                                max_tries) != SOFTHCA_PUSHED)
        return false;
    store_relaxed(cursor, position + 1);
    return true;
}

/// `cursor` is where the tail is expected, and any number of threads may share it. False if the
/// kernel must try. Success is a full fence, for [ARM].
[[gnu::always_inline]] inline bool push_token(softhca_ring_view ring, __u64& cursor,
                                              __u64 token) noexcept {
    const __u64 position = load_relaxed(cursor);
    __u64 found = 0;
    if (!softhca_cq_ring_push_at(ring, position, token, &found)) [[unlikely]]
        return push_token_further_on(ring.header, ring.entries, ring.mask, cursor, token);
    store_relaxed(cursor, position + 1);
    return true;
}

/// After a push: whether the kernel must be told.
[[gnu::always_inline]] inline bool must_wake(softhca_ring_view ring, bool solicited) noexcept {
    const __u32 matching =
        SOFTHCA_ARM_NEXT | SOFTHCA_ARM_YIELD | (solicited ? SOFTHCA_ARM_SOLICITED : 0);
    return (load_ordered(softhca_cq_ring_header(ring)->arm) & matching) != 0;
}

/// Any number of threads may push and arm. The other functions are the poller's.
class TokenRing {
public:
    using Memory = Ring<softhca_cq_header, __u64>;

    TokenRing() = default;
    explicit TokenRing(Memory memory) noexcept
        : ring_(std::move(memory)), head_(softhca_cq_ring_head(ring_.view())), cursor_(head_) {}

    std::uint32_t size() const noexcept { return ring_.size(); }
    void blank() const noexcept { ring_.blank(); }

    [[gnu::always_inline]] softhca_ring_view view() const noexcept { return ring_.view(); }

    /// `ring` is view().
    [[gnu::always_inline]] bool push(softhca_ring_view ring, __u64 token) noexcept {
        return push_token(ring, cursor_, token);
    }

    void arm(bool solicited_only) noexcept {
        // [ARM], with the load in peek().
        shared(ring_.header().arm)
            .fetch_or(solicited_only ? SOFTHCA_ARM_SOLICITED : SOFTHCA_ARM_NEXT);
    }

    /// Where the poller is. It is read once for each token, since every atomic access would make
    /// the compiler load it again.
    struct Head {
        softhca_ring_view ring;
        __u64 position;
    };

    [[gnu::always_inline]] Head head() const noexcept { return {ring_.view(), head_}; }

    /// The oldest entry, which may not be a token.
    [[gnu::always_inline]] static __u64 peek(const Head& head) noexcept {
        return softhca_cq_ring_peek(head.ring, head.position);
    }

    /// Removes the token that peek() gave.
    [[gnu::always_inline]] void drop(const Head& head) noexcept {
        head_ = head.position + 1;
        softhca_cq_ring_vacate(head.ring, head.position);
    }

    /// The errno to report, once no token is left.
    [[gnu::always_inline]] int error() const noexcept {
        const __u32 code = load_acquire(ring_.header().error);
        return code == 0 || SOFTHCA_IS_TOKEN(peek(head())) ? 0 : static_cast<int>(code);
    }

    bool is_checking() const noexcept { return load_relaxed(ring_.header().checking) != 0; }

    /// For a ring that the kernel has let go of.
    void set_error(int code) noexcept {
        store_release(ring_.header().error, static_cast<__u32>(code));
    }

    /// Removes the tokens for which `discard` is true. Producers may push meanwhile.
    template <class Discard>
    void purge(Discard discard) noexcept {
        const auto call = [](void* data, __u64 token) -> bool {
            return (*static_cast<Discard*>(data))(token);
        };
        head_ = softhca_cq_ring_purge(ring_.view(), head_, call, &discard);
    }

private:
    Memory ring_;
    __u64 head_ = 0;
    alignas(8) __u64 cursor_ = 0;
};

/// Tells, with no lock, that a CQ is empty. A resize could unmap the ring under it. So it knows
/// only the first ring, whose addresses it keeps, and after a resize it can tell nothing.
class EmptyCheck {
public:
    /// For each ring that the CQ gets, with the one that it replaces.
    void follow(softhca_ring_view ring, TokenRing old) noexcept {
        if (!first_.header) {
            first_ = ring;
        } else if (!retired_.exchange(true)) {
            old.blank();
            kept_ = std::move(old);
        }
    }

    /// The first ring must be mapped in this process.
    [[gnu::always_inline]] bool is_empty() const noexcept {
        const __u64 head = softhca_cq_ring_head(first_);
        return softhca_cq_ring_peek(first_, head) == SOFTHCA_CQ_EMPTY(head) &&
               load_acquire(softhca_cq_ring_header(first_)->error) == 0 && !retired_;
    }

private:
    softhca_ring_view first_{};
    std::atomic<bool> retired_{false};
    TokenRing kept_;
};

/// What the posters of a CQ's QPs use of it.
struct CompletionTarget {
    TokenRing ring;
    /// While this is set no lane opens, so nobody in this process pushes.
    std::atomic<bool> resizing{false};
    bool timestamps = false;
};

} // namespace softhca::detail
