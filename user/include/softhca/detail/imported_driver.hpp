// SPDX-License-Identifier: MIT
// The driver of a context that another process has created.
#pragma once

#include <softhca/detail/driver.hpp>

namespace softhca::detail {

/// The commands that create queues would send their events to the context's first event file,
/// which is that other process's. So these are made of the methods that can name another file.
class ImportedDriver final : public Driver {
public:
    explicit ImportedDriver(int uverbs) noexcept : Driver(uverbs, {}) {}

    /// The event file is the one whose descriptor `fd` holds when a queue is created.
    void follow_event_file(const int& fd) noexcept { event_fd_ = &fd; }

    int execute(const Command& command) noexcept override {
        switch (command.number) {
        case IB_USER_VERBS_CMD_GET_CONTEXT:
            return import_context(command);
        case extended(IB_USER_VERBS_EX_CMD_CREATE_CQ):
            return create_cq(command);
        case extended(IB_USER_VERBS_EX_CMD_CREATE_QP):
            return create_qp(command);
        case IB_USER_VERBS_CMD_CREATE_XSRQ:
            return create_srq(command);
        default:
            return Driver::execute(command);
        }
    }

private:
    /// A method that makes an object, whose handle is its first attribute.
    class Creation {
    public:
        explicit Creation(unsigned handle_id) noexcept { handle(handle_id, 0); }

        void handle(unsigned id, std::uint64_t value) noexcept { add(handle_attribute(id, value)); }
        void in(unsigned id, Buffer value) noexcept { add(input_attribute(id, value)); }
        void out(unsigned id, Buffer place) noexcept { add(output_attribute(id, place)); }

        int run(const Driver& driver, unsigned object, unsigned method, const Command& command,
                __u32& created) noexcept {
            out(UVERBS_ATTR_UHW_OUT, command.driver_response);
            const int error = driver.method(object, method, {attributes_.data(), count_});
            created = static_cast<__u32>(attributes_[0].data);
            return error;
        }

    private:
        void add(const ib_uverbs_attr& attribute) noexcept { attributes_[count_++] = attribute; }

        std::array<ib_uverbs_attr, max_attributes> attributes_{};
        std::size_t count_ = 0;
    };

    template <class T>
    static T& as(Buffer buffer) noexcept {
        return *static_cast<T*>(buffer.data);
    }

    std::uint64_t event_file() const noexcept { return static_cast<std::uint64_t>(*event_fd_); }

    int import_context(const Command& command) noexcept {
        auto& response = as<ib_uverbs_get_context_resp>(command.response);
        std::array attributes{
            output_attribute(SOFTHCA_ATTR_IMPORT_CONTEXT_TERMS, command.driver_response),
            output_attribute(SOFTHCA_ATTR_IMPORT_CONTEXT_VECTORS, response.num_comp_vectors)};
        int error = method(SOFTHCA_OBJECT_DEVICE, SOFTHCA_METHOD_IMPORT_CONTEXT, attributes);
        if (error == 0)
            error = open_event_file(response.async_fd);
        own_event_fd_ = static_cast<int>(response.async_fd);
        // A module older than the method.
        return error == EPROTONOSUPPORT ? EOPNOTSUPP : error;
    }

    int create_cq(const Command& command) const noexcept {
        auto& request = as<ib_uverbs_ex_create_cq>(command.request);
        auto& response = as<ib_uverbs_ex_create_cq_resp>(command.response).base;
        Creation cq(UVERBS_ATTR_CREATE_CQ_HANDLE);
        cq.in(UVERBS_ATTR_CREATE_CQ_CQE, request.cqe);
        cq.in(UVERBS_ATTR_CREATE_CQ_USER_HANDLE, request.user_handle);
        cq.in(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, request.comp_vector);
        cq.in(UVERBS_ATTR_CREATE_CQ_FLAGS, request.flags);
        if (request.comp_channel >= 0)
            cq.handle(UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL,
                      static_cast<std::uint64_t>(request.comp_channel));
        cq.handle(UVERBS_ATTR_CREATE_CQ_EVENT_FD, event_file());
        cq.out(UVERBS_ATTR_CREATE_CQ_RESP_CQE, response.cqe);
        return cq.run(*this, UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, command,
                      response.cq_handle);
    }

    int create_qp(const Command& command) const noexcept {
        constexpr __u32 signal_all = 1 << 12;
        constexpr __u8 xrc_send = 9;
        constexpr __u8 xrc_receive = 10;
        auto& request = as<ib_uverbs_ex_create_qp>(command.request);
        auto& response = as<ib_uverbs_ex_create_qp_resp>(command.response).base;
        // The five sizes lie in the method's order in both the request and the response.
        constexpr std::size_t sizes = 5 * sizeof(__u32);
        std::uint64_t type = request.qp_type;
        __u32 flags = request.create_flags | (request.sq_sig_all != 0 ? signal_all : 0);

        Creation qp(UVERBS_ATTR_CREATE_QP_HANDLE);
        if (type == xrc_receive) {
            qp.handle(UVERBS_ATTR_CREATE_QP_XRCD_HANDLE, request.pd_handle);
        } else {
            qp.handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE, request.pd_handle);
            qp.handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, request.send_cq_handle);
        }
        if (type != xrc_send && type != xrc_receive)
            qp.handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, request.recv_cq_handle);
        if (request.is_srq != 0)
            qp.handle(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, request.srq_handle);
        qp.in(UVERBS_ATTR_CREATE_QP_USER_HANDLE, request.user_handle);
        qp.in(UVERBS_ATTR_CREATE_QP_CAP, {&request.max_send_wr, sizes});
        qp.in(UVERBS_ATTR_CREATE_QP_TYPE, type);
        qp.in(UVERBS_ATTR_CREATE_QP_FLAGS, flags);
        qp.handle(UVERBS_ATTR_CREATE_QP_EVENT_FD, event_file());
        qp.out(UVERBS_ATTR_CREATE_QP_RESP_CAP, {&response.max_send_wr, sizes});
        qp.out(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, response.qpn);
        return qp.run(*this, UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, command,
                      response.qp_handle);
    }

    int create_srq(const Command& command) const noexcept {
        auto& request = as<ib_uverbs_create_xsrq>(command.request);
        auto& response = as<ib_uverbs_create_srq_resp>(command.response);
        std::uint64_t type = request.srq_type;
        Creation srq(UVERBS_ATTR_CREATE_SRQ_HANDLE);
        srq.handle(UVERBS_ATTR_CREATE_SRQ_PD_HANDLE, request.pd_handle);
        if (type != 0) {
            srq.handle(UVERBS_ATTR_CREATE_SRQ_XRCD_HANDLE, request.xrcd_handle);
            srq.handle(UVERBS_ATTR_CREATE_SRQ_CQ_HANDLE, request.cq_handle);
            srq.out(UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM, response.srqn);
        }
        srq.in(UVERBS_ATTR_CREATE_SRQ_TYPE, type);
        srq.in(UVERBS_ATTR_CREATE_SRQ_USER_HANDLE, request.user_handle);
        srq.in(UVERBS_ATTR_CREATE_SRQ_MAX_WR, request.max_wr);
        srq.in(UVERBS_ATTR_CREATE_SRQ_MAX_SGE, request.max_sge);
        srq.in(UVERBS_ATTR_CREATE_SRQ_LIMIT, request.srq_limit);
        srq.handle(UVERBS_ATTR_CREATE_SRQ_EVENT_FD, event_file());
        srq.out(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, response.max_wr);
        srq.out(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, response.max_sge);
        return srq.run(*this, UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, command,
                       response.srq_handle);
    }

    int own_event_fd_ = -1;
    const int* event_fd_ = &own_event_fd_;
};

} // namespace softhca::detail
