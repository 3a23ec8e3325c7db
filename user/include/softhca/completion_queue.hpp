// SPDX-License-Identifier: MIT
// Completion queues and their channels.
#pragma once

#include <softhca/detail/cq_state.hpp>
#include <softhca/device.hpp>

namespace softhca {

/// Where armed CQs report that they have a completion.
///
/// Threads: all const functions may be called at once.
class CompletionChannel {
public:
    /// An empty one.
    CompletionChannel() = default;

    /// Give its fd() to CqOptions::channel.
    explicit CompletionChannel(const Device& device) : context_(detail::Internals::state(device)) {
        ib_uverbs_create_comp_channel request{};
        ib_uverbs_create_comp_channel_resp response{};
        std::uint32_t handle = 0;
        context_->execute("create a completion channel",
                          {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL,
                           request,
                           response,
                           {},
                           context_->adapter ? detail::Buffer(handle) : detail::Buffer()});
        file_ = detail::Fd(static_cast<int>(response.fd));
        if (context_->adapter)
            foreign_ = {context_, handle, detail::Adapter::destroy_channel};
    }

    /// False if it is empty.
    explicit operator bool() const noexcept { return static_cast<bool>(file_); }
    /// Readable when next_event() would not wait.
    int fd() const noexcept { return file_.get(); }

    /// The cookie() of a CQ that has fired, or nothing if none did in time. The event needs no
    /// acknowledgment. Arm the CQ again, then poll it until it is empty.
    std::optional<std::uint64_t> next_event(std::chrono::milliseconds timeout = forever) const {
        std::uint64_t cookie = 0;
        static_assert(sizeof(cookie) == sizeof(ib_uverbs_comp_event_desc));
        const int error = detail::read_event(fd(), timeout, [&] {
            if (foreign_)
                return context_->adapter->read_completion_event(foreign_.handle(), cookie);
            return ::read(fd(), &cookie, sizeof(cookie)) < 0 ? errno : 0;
        });
        if (error == ETIMEDOUT)
            return std::nullopt;
        if (error != 0)
            context_->refuse(error, "read a completion event");
        return cookie;
    }

private:
    std::shared_ptr<detail::Context> context_;
    detail::Fd file_;
    detail::Object foreign_;
};

/// For making a CompletionQueue.
struct CqOptions {
    /// Rounded up to a power of two.
    std::uint32_t entries = 256;
    /// CompletionChannel::fd(), or -1.
    int channel = -1;
    std::uint32_t vector = 0; ///< Which of the device's interrupts raises its events.
    bool timestamps = false;  ///< Whether completions carry their time.
    /// Drops this queue's lock: only one thread at a time may poll or resize it, or reset or
    /// destroy its QPs.
    bool single_threaded = false;
    /// What its events carry; by default a value unique to it.
    std::optional<std::uint64_t> cookie{};
};

/// What one call of CompletionQueue::poll() found: a range of up to 16 completions.
class [[nodiscard]] Completions {
public:
    /// Throws std::system_error if the CQ has failed, and a loop over an earlier result passed over
    /// that with no call of error(). A program that never asks cannot then poll for ever.
    const Completion* begin() const {
        if (failed_) [[unlikely]]
            pass_over_error();
        return items_.data();
    }
    /// After the last.
    const Completion* end() const noexcept { return items_.data() + size(); }
    /// How many there are.
    std::size_t size() const noexcept { return result_.count; }
    /// True after an error too: see error().
    bool empty() const noexcept { return size() == 0; }
    /// `index` must be below size().
    const Completion& operator[](std::size_t index) const noexcept { return items_[index]; }
    /// As in PollResult.
    std::errc error() const noexcept {
        if (failed_) [[unlikely]] {
            noted_ = true;
            failed_->has_unread_error = false;
        }
        return result_.error;
    }

private:
    [[gnu::cold]] void pass_over_error() const {
        if (!std::exchange(noted_, true) && failed_->has_unread_error.exchange(true))
            failed_->refuse_poll(result_.error);
    }

    std::array<Completion, 16> items_;
    PollResult result_;
    std::shared_ptr<detail::CqState> failed_;
    mutable bool noted_ = false;

    friend class CompletionQueue;
};

/// Threads: any number may poll, arm and resize at once, unless it is single-threaded.
class CompletionQueue {
public:
    /// Keeps other threads from polling while it lives. Its thread may do anything meanwhile but
    /// poll in another way, or destroy the CQ.
    class Poller {
    public:
        /// Waits for other pollers of `cq`.
        explicit Poller(CompletionQueue& cq) noexcept : state_(cq.state_.get()) {
            state_->start_batch();
        }

        /// Takes one completion, if there is one.
        PollResult next(Completion& completion) noexcept {
            return state_->poll(1, [&](const Completion& found) { completion = found; });
        }

    private:
        struct EndBatch {
            void operator()(detail::CqState* state) const noexcept { state->end_batch(); }
        };

        std::unique_ptr<detail::CqState, EndBatch> state_;
    };

    /// An empty one.
    CompletionQueue() = default;
    CompletionQueue(CompletionQueue&&) noexcept = default;
    CompletionQueue& operator=(CompletionQueue&&) noexcept = default;

    /// It must have room for all the completions that its QPs can have outstanding.
    explicit CompletionQueue(const Device& device, const CqOptions& options = {}) {
        const auto& context = detail::Internals::state(device);
        if (options.timestamps)
            context->require(Features::timestamps, "create a CQ with timestamps");
        state_ = std::make_shared<detail::CqState>(context, options.timestamps,
                                                   !options.single_threaded);
        state_->cookie = options.cookie.value_or(detail::address_of(state_.get()));

        ib_uverbs_ex_create_cq request{};
        request.user_handle = state_->cookie;
        request.cqe = options.entries;
        request.comp_vector = options.vector;
        request.comp_channel = options.channel;
        request.flags = options.timestamps ? IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION : 0;
        ib_uverbs_ex_create_cq_resp response{};
        softhca_cq_resp rings{};
        int error = context->driver->execute(
            {detail::extended(IB_USER_VERBS_EX_CMD_CREATE_CQ), request, response, {}, rings});
        if (error == 0) {
            state_->object = {context, response.base.cq_handle, IB_USER_VERBS_CMD_DESTROY_CQ};
            error = state_->adopt(rings.ring, response.base.cqe);
            if (context->adapter)
                state_->shortcut.bind(*context->adapter, handle());
        }
        if (error != 0)
            context->refuse(error, fmt::format("create a CQ of {} entries", options.entries),
                            diagnose(error, options));
    }

    /// False if it is empty.
    explicit operator bool() const noexcept { return state_ != nullptr; }
    /// Its name within its context.
    std::uint32_t handle() const noexcept { return state_->object.handle(); }
    /// What its events carry.
    std::uint64_t cookie() const noexcept { return state_->cookie; }
    /// How many completions it holds, which is at least what was asked for.
    std::uint32_t capacity() const noexcept { return state_->capacity.load(); }

    /// Passes up to `limit` completions to `sink(const Completion&)`, which must not throw. It may
    /// post, arm and create QPs, but not poll or resize this CQ, nor reset or destroy one of its
    /// QPs.
    template <class Sink>
    [[gnu::always_inline]] PollResult poll(std::uint32_t limit, Sink&& sink) noexcept {
        detail::CqState& state = *state_;
        state.lock.lock();
        const PollResult result = state.poll(limit, sink);
        state.lock.unlock();
        return result;
    }

    /// Takes as many completions as fit.
    PollResult poll(std::span<Completion> completions) noexcept {
        Completion* next = completions.data();
        return poll(static_cast<std::uint32_t>(completions.size()),
                    [&](const Completion& found) { *next++ = found; });
    }

    /// Takes up to 16 completions.
    Completions poll() noexcept {
        Completions found;
        found.result_ = poll(found.items_);
        if (found.result_.error != std::errc{}) [[unlikely]]
            found.failed_ = state_;
        return found;
    }

    /// Asks for one event on the channel, at the next completion; or at the next that is a
    /// solicited receive or an error. Those that are in the queue already raise none.
    [[nodiscard]] std::errc arm(bool solicited_only = false) noexcept {
        return static_cast<std::errc>(state_->arm(solicited_only));
    }

    /// Keeps the completions that are in the queue, and refuses a size too small for them.
    void resize(std::uint32_t entries) {
        const detail::Context& context = *state_->context;
        context.require(Features::resize_cq, "resize a CQ");
        if (const int error = state_->resize(entries))
            context.refuse(error, fmt::format("resize a CQ to {} entries", entries),
                           error == EINVAL && is_valid_size(entries)
                               ? "it holds more completions than that, or has overrun"
                               : diagnose(error, {.entries = entries}));
    }

    /// Leaves this empty. After an error, such as EBUSY, the queue is as it was.
    [[nodiscard]] std::error_code destroy(EventCounts* counts = nullptr) noexcept {
        return detail::destroy_state(state_, counts);
    }

private:
    bool is_valid_size(std::uint32_t entries) const noexcept {
        return entries >= 1 && entries <= state_->context->limits.max_cqe;
    }

    std::string diagnose(int error, const CqOptions& options) const {
        const std::uint32_t vectors = state_->context->completion_vectors;
        if (error == EPERM)
            return detail::inherited_queue.cause;
        if (error == ENOMEM)
            return detail::memlock_advice();
        if (!is_valid_size(options.entries))
            return fmt::format("the size must be from 1 to {}", state_->context->limits.max_cqe);
        if (options.vector >= vectors)
            return fmt::format("the vector must be below {}", vectors);
        return options.channel >= 0 && error != EAGAIN
                   ? "the descriptor is not a channel of this device"
                   : "";
    }

    std::shared_ptr<detail::CqState> state_;

    friend struct detail::Internals;
};

} // namespace softhca
