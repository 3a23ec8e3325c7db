// SPDX-License-Identifier: MIT
// The operations that queue pairs, batches and shared receive queues have in common.
#pragma once

#include <softhca/rings.h>
#include <softhca/work.hpp>

#include <concepts>
#include <optional>
#include <utility>

namespace softhca {

/// The local side of an operation: nothing, one Sge, an array of them, or inline_data(). It refers
/// to the array, so use it only as an argument.
class Buffers {
public:
    /// No data.
    Buffers() = default;
    /// One piece.
    Buffers(const Sge& sge) noexcept : single_(sge), count_(1) {}
    /// A list, which is gathered or scattered in order.
    Buffers(std::span<const Sge> sges) noexcept : list_(sges.data()), count_(sges.size()) {}
    /// The same from an array or a vector.
    template <std::convertible_to<std::span<const Sge>> Array>
    Buffers(const Array& sges) noexcept : Buffers(std::span<const Sge>(sges)) {}

    /// The pieces.
    std::span<const Sge> sges() const noexcept { return {list_ ? list_ : &single_, count_}; }
    /// inline_data, or none.
    SendFlags flags() const noexcept { return flags_; }

private:
    Sge single_{};
    const Sge* list_ = nullptr;
    std::size_t count_ = 0;
    SendFlags flags_ = SendFlags::none;

    friend Buffers inline_data(const void* data, std::size_t size) noexcept;
};

/// Bytes that are copied as they are posted, and need not be registered. The QP's max_inline_data
/// limits them.
inline Buffers inline_data(const void* data, std::size_t size) noexcept {
    const auto length = static_cast<std::uint32_t>(size < UINT32_MAX ? size : UINT32_MAX);
    Buffers buffers(Sge{reinterpret_cast<std::uintptr_t>(data), length, 0});
    buffers.flags_ = SendFlags::inline_data;
    return buffers;
}

/// The same for a span.
template <class T, std::size_t Extent>
Buffers inline_data(std::span<T, Extent> data) noexcept {
    return inline_data(data.data(), data.size_bytes());
}

/// What each of the send operations takes last.
struct SendOptions {
    /// A request with an id is signalled. One without completes only if it fails, with the id 0,
    /// and keeps its place in the send queue until a later completion is polled.
    std::optional<std::uint64_t> id{};
    /// For send() and write(), which then consumes a receive.
    std::optional<std::uint32_t> immediate{};
    bool solicited = false; ///< Its receive wakes a CQ that is armed for solicited completions.
    bool fence = false;     ///< It waits for this QP's earlier reads and atomics.
    /// XRC: the SRQ at the other end.
    std::uint32_t srq_number = 0;
};

/// Each of these builds a SendRequest and passes it to Target::post(). So a QueuePair runs it at
/// once and returns a PostResult, and a Batch adds it and returns itself.
template <class Target>
class SendOperations {
public:
    /// A message, which takes one of the peer's receives.
    [[gnu::always_inline]] decltype(auto) send(const Buffers& data,
                                               const SendOptions& options = {}) noexcept {
        return target().post(request(send_opcode(options), data, {}, options));
    }

    /// For UD.
    decltype(auto) send_to(const Buffers& data, const Destination& destination,
                           const SendOptions& options = {}) noexcept {
        SendRequest datagram = request(send_opcode(options), data, {}, options);
        datagram.destination = destination;
        return target().post(datagram);
    }

    /// Also invalidates the peer's type 2 window that has the key `rkey`.
    decltype(auto) send_with_invalidate(const Buffers& data, std::uint32_t rkey,
                                        const SendOptions& options = {}) noexcept {
        return post_with_key(Opcode::send_with_invalidate, data, rkey, options);
    }

    /// Copies `data` into the peer's memory.
    [[gnu::always_inline]] decltype(auto) write(const Buffers& data, RemoteAddress to,
                                                const SendOptions& options = {}) noexcept {
        const Opcode opcode = options.immediate ? Opcode::write_with_immediate : Opcode::write;
        return target().post(request(opcode, data, to, options));
    }

    /// Copies from the peer's memory.
    decltype(auto) read(const Buffers& into, RemoteAddress from,
                        const SendOptions& options = {}) noexcept {
        return target().post(request(Opcode::read, into, from, options));
    }

    /// The word's earlier value goes to `result`, which is 8 bytes long.
    decltype(auto) fetch_add(const Buffers& result, RemoteAddress word, std::uint64_t amount,
                             const SendOptions& options = {}) noexcept {
        SendRequest atomic = request(Opcode::fetch_add, result, word, options);
        atomic.compare_add = amount;
        return target().post(atomic);
    }

    /// Stores `desired` if the word is `expected`. Its earlier value goes to `result`.
    decltype(auto) compare_swap(const Buffers& result, RemoteAddress word, std::uint64_t expected,
                                std::uint64_t desired, const SendOptions& options = {}) noexcept {
        SendRequest atomic = request(Opcode::compare_swap, result, word, options);
        atomic.compare_add = expected;
        atomic.swap = desired;
        return target().post(atomic);
    }

    /// Stores an aligned word whole, after all that this QP has written before.
    decltype(auto) atomic_write(RemoteAddress word, std::uint64_t value,
                                const SendOptions& options = {}) noexcept {
        const Buffers none;
        SendRequest atomic = request(Opcode::atomic_write, none, word, options);
        atomic.swap = value;
        return target().post(atomic);
    }

    /// Completes once this QP's earlier writes to those bytes, or with no `length` to their whole
    /// region, are visible to all. That region and the peer's QP need Access::flush_global.
    decltype(auto) flush(RemoteAddress start, std::optional<std::uint32_t> length = {},
                         const SendOptions& options = {}) noexcept {
        const Buffers none;
        SendRequest flushing = request(Opcode::flush, none, start, options);
        flushing.immediate = SOFTHCA_FLUSH_GLOBAL | (length ? 0 : SOFTHCA_FLUSH_WHOLE_REGION);
        flushing.compare_add = length.value_or(0);
        return target().post(flushing);
    }

    /// See MemoryWindow::next_binding().
    decltype(auto) bind(const WindowBinding& binding, const SendOptions& options = {}) noexcept {
        const Buffers none;
        SendRequest bound = request(Opcode::bind_window, none, {}, options);
        bound.binding = binding;
        return target().post(bound);
    }

    /// Invalidates a local type 2 window.
    decltype(auto) invalidate(std::uint32_t rkey, const SendOptions& options = {}) noexcept {
        return post_with_key(Opcode::local_invalidate, {}, rkey, options);
    }

private:
    Target& target() noexcept { return static_cast<Target&>(*this); }

    static Opcode send_opcode(const SendOptions& options) noexcept {
        return options.immediate ? Opcode::send_with_immediate : Opcode::send;
    }

    [[gnu::always_inline]] static SendRequest request(Opcode opcode, const Buffers& data,
                                                      RemoteAddress remote,
                                                      const SendOptions& options) noexcept {
        return {.id = options.id.value_or(0),
                .opcode = opcode,
                .flags = data.flags() | (options.id ? SendFlags::signaled : SendFlags::none) |
                         (options.solicited ? SendFlags::solicited : SendFlags::none) |
                         (options.fence ? SendFlags::fence : SendFlags::none),
                .sges = data.sges(),
                .remote = remote,
                .immediate = options.immediate.value_or(0),
                .srq_number = options.srq_number};
    }

    decltype(auto) post_with_key(Opcode opcode, const Buffers& data, std::uint32_t rkey,
                                 const SendOptions& options) noexcept {
        SendRequest keyed = request(opcode, data, {}, options);
        keyed.immediate = rkey;
        return target().post(keyed);
    }
};

/// The ways to post receives to a QueuePair or a SharedReceiveQueue.
template <class Target>
class ReceiveOperations {
public:
    /// Offers memory for one message, whose completion will have `id`.
    [[gnu::always_inline]] PostResult receive(const Buffers& into, std::uint64_t id = 0) noexcept {
        return static_cast<Target&>(*this).receive_queue().template post<Target::is_shared>(
            id, into.sges());
    }

    /// Posts in order, up to the first that is refused.
    [[gnu::always_inline]] PostResult
    post_receives(std::span<const ReceiveRequest> requests) noexcept {
        return post_each_receive(
            [requests, next = requests.begin()](ReceiveRequest& request) mutable {
                if (next == requests.end())
                    return false;
                request = *next++;
                return true;
            });
    }

    /// The same for a list in any form: `next(ReceiveRequest&)` fills in a request, or returns
    /// false at the end. It may be called beyond the request that is refused.
    template <class Next>
    [[gnu::always_inline]] PostResult post_each_receive(Next next) noexcept {
        return static_cast<Target&>(*this).receive_queue().template post_each<Target::is_shared>(
            next);
    }
};

} // namespace softhca
