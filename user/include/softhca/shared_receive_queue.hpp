// SPDX-License-Identifier: MIT
// A receive queue that several QPs draw on.
#pragma once

#include <softhca/completion_queue.hpp>
#include <softhca/memory.hpp>
#include <softhca/operations.hpp>
#include <softhca/xrc_domain.hpp>

namespace softhca {

/// For making a SharedReceiveQueue.
struct SrqOptions {
    /// Rounded up to a power of two.
    std::uint32_t max_wr = 128;
    std::uint32_t max_sge = 1; ///< How many SGEs a receive may have.
    /// An XRC SRQ has both of these, and a plain one neither.
    const XrcDomain* xrc_domain = nullptr;
    CompletionQueue* cq = nullptr; ///< Where an XRC SRQ's receives complete.
    /// Drops this queue's lock: only one thread at a time may post to it or resize it.
    bool single_threaded = false;
    /// What its events carry; by default a value unique to it.
    std::optional<std::uint64_t> cookie{};
};

namespace detail {

struct SrqState {
    SrqState(std::shared_ptr<Context> owner, bool locking) noexcept
        : context(std::move(owner)), queue(*context, locking) {}
    SrqState(const SrqState&) = delete;
    SrqState& operator=(const SrqState&) = delete;
    ~SrqState() {
        if (xrc_cq && !object.is_inherited())
            xrc_cq->forget_xrc_srq(number);
    }

    std::shared_ptr<Context> context;
    std::shared_ptr<CqState> xrc_cq;
    ReceiveQueue queue;
    Object object;
    std::uint64_t cookie = 0;
    std::uint32_t number = 0;
    std::atomic<std::uint32_t> max_wr = 0;
    std::uint32_t max_sge = 0;
};

} // namespace detail

/// Threads: any number may post and call the rest at once, unless it is single-threaded.
class SharedReceiveQueue : public ReceiveOperations<SharedReceiveQueue> {
public:
    /// An empty one.
    SharedReceiveQueue() = default;
    SharedReceiveQueue(SharedReceiveQueue&&) noexcept = default;
    SharedReceiveQueue& operator=(SharedReceiveQueue&&) noexcept = default;

    /// Give it to QpOptions::srq or ConnectionOptions::srq.
    explicit SharedReceiveQueue(const ProtectionDomain& pd, const SrqOptions& options = {}) {
        const auto& context = detail::Internals::object(pd).context();
        constexpr std::string_view action = "create an SRQ";
        const bool xrc = options.xrc_domain != nullptr;
        context->require(xrc ? Features::xrc : Features::srq, action);
        if (xrc != (options.cq != nullptr))
            context->refuse(EINVAL, action, "an XRC SRQ needs both a domain and a CQ");
        const auto cq = xrc ? detail::Internals::state(*options.cq) : nullptr;
        if (xrc && (cq->context != context ||
                    detail::Internals::object(*options.xrc_domain).context() != context))
            context->refuse(EINVAL, action, "its CQ or domain is of another context");
        if (xrc && cq->is_inherited())
            context->refuse(EPERM, action, detail::inherited_queue.cause);
        state_ = std::make_shared<detail::SrqState>(context, !options.single_threaded);
        state_->cookie = options.cookie.value_or(detail::address_of(state_.get()));

        ib_uverbs_create_xsrq request{};
        request.user_handle = state_->cookie;
        request.srq_type = xrc;
        request.pd_handle = pd.handle();
        request.max_wr = options.max_wr;
        request.max_sge = options.max_sge;
        request.xrcd_handle = xrc ? options.xrc_domain->handle() : 0;
        request.cq_handle = xrc ? options.cq->handle() : 0;
        ib_uverbs_create_srq_resp response{};
        softhca_srq_resp rings{};
        int error =
            context->driver->execute({IB_USER_VERBS_CMD_CREATE_XSRQ, request, response, {}, rings});
        if (error == 0) {
            state_->object = {context, response.srq_handle, IB_USER_VERBS_CMD_DESTROY_SRQ};
            error = state_->queue.open_shared(rings.ring, response.srq_handle, response.max_sge);
        }
        if (error != 0)
            context->refuse(error, action,
                            error == ENOMEM ? detail::memlock_advice()
                            : error == EAGAIN
                                ? ""
                                : fmt::format("it may have 1 to {} receives of up to {} SGEs",
                                              context->limits.max_srq_wr,
                                              context->limits.max_srq_sge));
        state_->number = context->adapter ? response.srq_handle : rings.srq_num;
        state_->max_wr = response.max_wr;
        state_->max_sge = response.max_sge;
        if (xrc) {
            cq->add(SOFTHCA_TOKEN_SRQ, state_->number, &state_->queue);
            state_->xrc_cq = cq;
        }
    }

    /// False if it is empty.
    explicit operator bool() const noexcept { return state_ != nullptr; }
    /// Its name within its context.
    std::uint32_t handle() const noexcept { return state_->object.handle(); }
    /// What its events carry.
    std::uint64_t cookie() const noexcept { return state_->cookie; }
    /// By which XRC senders name it.
    std::uint32_t number() const noexcept { return state_->number; }
    /// How many receives it holds, which is at least what was asked for.
    std::uint32_t max_wr() const noexcept { return state_->max_wr; }
    /// How many SGEs a receive may have.
    std::uint32_t max_sge() const noexcept { return state_->max_sge; }

    /// Its size and its limit, as of now.
    SrqAttributes query() const {
        ib_uverbs_query_srq request{};
        request.srq_handle = handle();
        ib_uverbs_query_srq_resp response{};
        state_->context->execute("query an SRQ", {IB_USER_VERBS_CMD_QUERY_SRQ, request, response});
        return {response.max_wr, response.max_sge, response.srq_limit};
    }

    /// Asks for one srq_limit_reached event when fewer than `limit` receives are left.
    void set_limit(std::uint32_t limit) {
        constexpr std::uint32_t limit_bit = 1 << 1;
        ib_uverbs_modify_srq request{};
        request.srq_handle = handle();
        request.attr_mask = limit_bit;
        request.srq_limit = limit;
        state_->context->execute("set an SRQ's limit", {IB_USER_VERBS_CMD_MODIFY_SRQ, request},
                                 "it is above the queue's size");
    }

    /// Makes room for at least `max_wr` receives, while it is in use. It never shrinks.
    void resize(std::uint32_t max_wr) {
        constexpr std::uint32_t max_wr_bit = 1 << 0;
        constexpr std::string_view action = "resize an SRQ";
        const detail::Context& context = *state_->context;
        context.require(Features::resize_srq, action);
        if (state_->queue.is_inherited())
            context.refuse(EPERM, action, detail::inherited_queue.cause);

        ib_uverbs_modify_srq request{};
        request.srq_handle = handle();
        request.attr_mask = max_wr_bit;
        request.max_wr = max_wr;
        softhca_srq_resp rings{};
        auto room = std::make_unique<detail::LaterRing>();
        const std::lock_guard guard(state_->queue.lock);
        int error = context.driver->execute({IB_USER_VERBS_CMD_MODIFY_SRQ, request, {}, {}, rings});
        if (error == 0)
            error = state_->queue.grow(rings.ring, room);
        if (error != 0)
            context.refuse(error, action,
                           error == ENOMEM
                               ? detail::memlock_advice()
                               : fmt::format("it may have 1 to {} receives", int{SOFTHCA_MAX_WR}));
        state_->max_wr = rings.ring.entries / 2;
    }

    /// Leaves this empty. After an error, such as EBUSY, the queue is as it was.
    [[nodiscard]] std::error_code destroy(EventCounts* counts = nullptr) noexcept {
        return detail::destroy_state(state_, counts);
    }

private:
    static constexpr bool is_shared = true;

    detail::ReceiveQueue& receive_queue() noexcept { return state_->queue; }

    std::shared_ptr<detail::SrqState> state_;

    friend class ReceiveOperations<SharedReceiveQueue>;
    friend struct detail::Internals;
};

} // namespace softhca
