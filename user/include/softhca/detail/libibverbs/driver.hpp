// SPDX-License-Identifier: MIT
// A device that libibverbs has opened.
#pragma once

#include <softhca/detail/kernel_mode.hpp>
#include <softhca/detail/libibverbs/commands.hpp>
#include <softhca/detail/libibverbs/data_path.hpp>
#include <softhca/error.hpp>

namespace softhca::detail::ibv {

struct CloseDevice {
    void operator()(ibv_context* context) const noexcept { ibv_close_device(context); }
};

using OpenDevice = std::unique_ptr<ibv_context, CloseDevice>;

class LibraryDriver final : public Adapter {
public:
    explicit LibraryDriver(OpenDevice context) noexcept
        : Adapter(context->cmd_fd, Fd()), context_(std::move(context)) {}
    ~LibraryDriver() override { close(); }

    void close() noexcept override {
        const NoCancellation guard;
        // In a child of fork(), the objects are still the parent's.
        if (birthplace_.is_here()) {
            clear_shortcuts();
            objects_.destroy_all();
        } else {
            [[maybe_unused]] const ibv_context* const inherited = context_.release();
        }
        context_.reset();
        Driver::close();
    }

    int execute(const Command& command) noexcept override {
        if (!context_)
            return EBADF;
        int error = 0;
        const auto thrown =
            attempt([&] { error = Commands(context_.get(), objects_, command).run(); });
        return thrown ? thrown.value() : error;
    }

    void* object(std::uint32_t handle) noexcept override { return objects_.find(handle); }

    int query_port(std::uint8_t port, PortAttributes& attributes) noexcept override {
        ibv_port_attr found{};
        const int error = context_ ? errno_of(ibv_query_port(context_.get(), port, &found)) : EBADF;
        attributes = to_port_attributes(found);
        return error;
    }

    int query_gids(std::uint8_t port, std::vector<GidEntry>& entries) override {
        PortAttributes attributes{};
        if (const int error = query_port(port, attributes))
            return error;
        // An address names its source GID in eight bits.
        for (std::uint32_t index = 0; index < std::min(attributes.gid_table_length, 256U);
             ++index) {
            ibv_gid_entry found{};
            const int error = errno_of(ibv_query_gid_ex(context_.get(), port, index, &found, 0));
            if (error == 0)
                entries.push_back({to_gid(found.gid), static_cast<std::uint8_t>(index),
                                   found.gid_type == IBV_GID_TYPE_ROCE_V2});
            else if (error != ENODATA)
                return error;
        }
        return 0;
    }

    int prefetch(std::uint32_t pd, std::uint32_t advice, bool wait,
                 std::span<const Sge> ranges) noexcept override {
        auto* const domain = static_cast<ibv_pd*>(object(pd));
        if (!domain)
            return EBADF;
        return errno_of(ibv_advise_mr(domain, static_cast<ibv_advise_mr_advice>(advice),
                                      wait ? IBV_ADVISE_MR_FLAG_FLUSH : 0, to_sge_list(ranges),
                                      static_cast<std::uint32_t>(ranges.size())));
    }

    int read_async_event(ib_uverbs_async_event_desc& event) override {
        ibv_async_event found{};
        if (!context_)
            return EBADF;
        if (ibv_get_async_event(context_.get(), &found) != 0)
            return errno;
        event.event_type = found.event_type;
        event.element = element_of(found);
        ibv_ack_async_event(&found);
        return 0;
    }

    int read_completion_event(std::uint32_t channel, std::uint64_t& cookie) override {
        auto* const source = static_cast<ibv_comp_channel*>(object(channel));
        ibv_cq* cq = nullptr;
        void* entry = nullptr;
        if (!source)
            return EBADF;
        if (ibv_get_cq_event(source, &cq, &entry) != 0)
            return errno;
        cookie = cookie_in(entry);
        ibv_ack_cq_events(cq, 1);
        return 0;
    }

    PostResult post(const Shortcut& shortcut, QpType type, const SendRing& ring,
                    std::uint32_t first, std::uint32_t count) noexcept override {
        if (!shortcut.object)
            return refused_by_adapter(EBADF, 0);
        List list{static_cast<ibv_qp*>(shortcut.object)};
        for (std::uint32_t index = 0; index < count && list.error == 0; ++index)
            add(list, type, ring[first + index]);
        list.flush();
        return list.error == 0 ? PostResult{{}, count}
                               : refused_by_adapter(list.error, list.posted);
    }

    int receive(const Shortcut& queue, bool shared,
                const ReceiveRequest& request) noexcept override {
        return errno_of(ibv::receive(queue, shared, request));
    }

    PollResult poll(const Shortcut& cq, std::span<Completion> completions) noexcept override {
        if (!cq.object)
            return {0, std::errc::bad_file_descriptor};
        auto store = [next = completions.data()](const Completion& found) mutable {
            *next++ = found;
        };
        return ibv::poll(cq, static_cast<std::uint32_t>(completions.size()), store);
    }

private:
    /// Work requests that go to the provider together.
    struct List {
        explicit List(ibv_qp* target) noexcept : qp(target) {}

        void flush() noexcept {
            if (size == 0)
                return;
            ibv_send_wr* refused = requests.data();
            error = errno_of(ibv_post_send(qp, requests.data(), &refused));
            posted += error == 0 ? size : static_cast<std::uint32_t>(refused - requests.data());
            size = 0;
        }

        /// Ends the list before a request that cannot be translated.
        void refuse() noexcept {
            flush();
            error = error != 0 ? error : EINVAL;
        }

        ibv_qp* qp;
        std::array<ibv_send_wr, 32> requests;
        std::array<Sge, 32> inline_data;
        std::uint32_t size = 0;
        std::uint32_t posted = 0;
        int error = 0;
    };

    void add(List& list, QpType type, softhca_send_entry& entry) noexcept {
        ibv_send_wr& wr = list.requests[list.size];
        SendRequest request;
        decode(entry, request, list.inline_data[list.size]);
        translate(request, wr);
        wr.sg_list = to_sge_list(request.sges);
        if (type == QpType::ud) {
            wr.wr.ud = {static_cast<ibv_ah*>(object(address_handle_of(entry))), entry.ud.qp_num,
                        entry.ud.qkey};
            if (!wr.wr.ud.ah)
                return list.refuse();
        } else if (request.opcode == Opcode::bind_window) {
            auto* const mw = objects_.find_alias<ibv_mw>(Kind::mw, entry.bind.rkey >> 8);
            auto* const mr = objects_.find_alias<ibv_mr>(Kind::mr, entry.bind.lkey);
            if (!mw || (!mr && entry.bind.length != 0))
                return list.refuse();
            wr.bind_mw = {
                mw, entry.bind.rkey, {mr, entry.bind.addr, entry.bind.length, entry.bind.access}};
            if (mw->type == IBV_MW_TYPE_1)
                return bind_type_1(list, wr);
        }
        if (list.size != 0)
            list.requests[list.size - 1].next = &wr;
        if (++list.size == list.requests.size())
            list.flush();
    }

    /// It has a verb of its own, which gives the window the key after the one that it has.
    static void bind_type_1(List& list, const ibv_send_wr& wr) noexcept {
        ibv_mw_bind bind{wr.wr_id, wr.send_flags, wr.bind_mw.bind_info};
        ibv_mw* const mw = wr.bind_mw.mw;
        list.flush();
        if (list.error != 0)
            return;
        mw->rkey = (wr.bind_mw.rkey & ~0xffU) | ((wr.bind_mw.rkey - 1) & 0xffU);
        list.error = errno_of(ibv_bind_mw(list.qp, mw, &bind));
        list.posted += list.error == 0;
    }

    static std::uint64_t cookie_in(const void* entry) noexcept {
        return static_cast<const Entry*>(entry)->cookie;
    }

    static std::uint64_t element_of(const ibv_async_event& event) noexcept {
        switch (event.event_type) {
        case IBV_EVENT_CQ_ERR:
            return cookie_in(event.element.cq->cq_context);
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
        case IBV_EVENT_COMM_EST:
        case IBV_EVENT_SQ_DRAINED:
        case IBV_EVENT_PATH_MIG:
        case IBV_EVENT_PATH_MIG_ERR:
        case IBV_EVENT_QP_LAST_WQE_REACHED:
            return cookie_in(event.element.qp->qp_context);
        case IBV_EVENT_SRQ_ERR:
        case IBV_EVENT_SRQ_LIMIT_REACHED:
            return cookie_in(event.element.srq->srq_context);
        default:
            return static_cast<std::uint32_t>(event.element.port_num);
        }
    }

    OpenDevice context_;
    ObjectTable objects_;
};

} // namespace softhca::detail::ibv
