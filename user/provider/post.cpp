// SPDX-License-Identifier: MIT
// Posting, by lists and by ibv_wr_*(). Requests are translated one at a time as the runtime asks
// for them, and SGE lists are read in place.
#include "objects.hpp"

namespace softhca::provider {
namespace {

static_assert(sizeof(Sge) == sizeof(ibv_sge) &&
              offsetof(Sge, length) == offsetof(ibv_sge, length) &&
              offsetof(Sge, lkey) == offsetof(ibv_sge, lkey));

/// A negative count becomes one that is larger than any queue allows.
std::span<const Sge> to_sges(const ibv_sge* list, int count) noexcept {
    return {reinterpret_cast<const Sge*>(list), static_cast<unsigned>(count)};
}

/// The window's own key names it. Only the low byte of the new key is the caller's to choose.
WindowBinding to_binding(const ibv_mw& mw, std::uint32_t rkey,
                         const ibv_mw_bind_info& info) noexcept {
    return {info.addr, info.length, info.mr != nullptr ? info.mr->lkey : 0,
            (mw.rkey & ~0xffU) | (rkey & 0xffU), static_cast<Access>(info.mw_access_flags)};
}

/// A type 1 window is bound only by ibv_bind_mw().
bool is_type_2(const ibv_mw* mw) noexcept {
    return mw != nullptr && mw->type == IBV_MW_TYPE_2;
}

/// Returns false for a request that has no translation.
[[gnu::always_inline]] inline bool translate(const ibv_send_wr& wr, ibv_qp_type type,
                                             SendRequest& request) noexcept {
    if (wr.num_sge < 0) [[unlikely]]
        return false;
    request.id = wr.wr_id;
    request.opcode = static_cast<Opcode>(wr.opcode);
    request.flags = static_cast<SendFlags>(wr.send_flags);
    request.sges = to_sges(wr.sg_list, wr.num_sge);
    request.immediate = wr.imm_data;
    request.remote = {wr.wr.rdma.remote_addr, wr.wr.rdma.rkey};

    if (type != IBV_QPT_RC) {
        if (type == IBV_QPT_UD)
            request.destination = {owner_or_null(wr.wr.ud.ah), wr.wr.ud.remote_qpn,
                                   wr.wr.ud.remote_qkey};
        request.srq_number = wr.qp_type.xrc.remote_srqn;
    }
    if (wr.opcode <= IBV_WR_RDMA_READ) [[likely]]
        return true;

    if (wr.opcode == IBV_WR_BIND_MW) {
        if (!is_type_2(wr.bind_mw.mw))
            return false;
        request.binding = to_binding(*wr.bind_mw.mw, wr.bind_mw.rkey, wr.bind_mw.bind_info);
    }
    request.remote.rkey = wr.wr.atomic.rkey;
    request.compare_add = wr.wr.atomic.compare_add;
    request.swap = wr.wr.atomic.swap;
    // An ibv_send_wr has no place for the operands of these.
    return request.opcode != Opcode::flush && request.opcode != Opcode::atomic_write;
}

template <class Request>
[[gnu::cold]] int refuse(Request* list, PostResult result, Request** bad) noexcept {
    for (std::uint32_t index = 0; index < result.posted && list != nullptr; ++index)
        list = list->next;
    if (bad != nullptr)
        *bad = list;
    detail::debug(detail::Log::provider, "refused request {} of a list: {}", result.posted,
                  result.cause != nullptr ? result.cause : "see the errno");
    return report(static_cast<int>(result.error));
}

[[gnu::noinline]] int post_list(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) noexcept {
    const ibv_qp_type type = qp->qp_type;
    const ibv_send_wr* wr = list;
    PostResult result = outer(qp).owner.post_each([&](SendRequest& request) {
        if (wr == nullptr || !translate(*wr, type, request))
            return false;
        wr = wr->next;
        return true;
    });
    if (result && wr == nullptr) [[likely]]
        return 0;
    if (result)
        result = {
            std::errc::invalid_argument, result.posted,
            "num_sge is negative, the window is not of type 2, or the opcode needs ibv_wr_*()"};
    return refuse(list, result, bad);
}

/// An RC request that comes alone can stay in registers all the way to the lane.
int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) noexcept {
    SendRequest request;
    if (list == nullptr || list->next != nullptr || qp->qp_type != IBV_QPT_RC ||
        !translate(*list, IBV_QPT_RC, request))
        return post_list(qp, list, bad);
    const PostResult result = outer(qp).owner.post(request);
    return result ? 0 : refuse(list, result, bad);
}

template <class Handle>
int post_receives(Handle* queue, ibv_recv_wr* list, ibv_recv_wr** bad) noexcept {
    const ibv_recv_wr* wr = list;
    const PostResult result = outer(queue).owner.post_each_receive([&](ReceiveRequest& request) {
        if (wr == nullptr)
            return false;
        request = {wr->wr_id, to_sges(wr->sg_list, wr->num_sge)};
        wr = wr->next;
        return true;
    });
    return result ? 0 : refuse(list, result, bad);
}

int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) noexcept {
    if ((bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0)
        return report(EINVAL);
    const SendRequest request{.id = bind->wr_id,
                              .opcode = Opcode::bind_window,
                              .flags = static_cast<SendFlags>(bind->send_flags),
                              .binding = to_binding(*mw, next_key(mw->rkey), bind->bind_info)};
    const PostResult result = outer(qp).owner.post(request);
    if (result)
        mw->rkey = request.binding.rkey;
    return report(static_cast<int>(result.error));
}

// ibv_wr_*(). Verbs allows these calls only after ibv_wr_start(), so the batch is there.
// NOLINTBEGIN(bugprone-unchecked-optional-access)

Batch& batch_of(ibv_qp_ex* qp) noexcept {
    return *outer(qp).batch;
}

void wr_start(ibv_qp_ex* handle) noexcept {
    Qp& qp = outer(handle);
    qp.batch.emplace(qp.owner.batch());
    qp.batch_error = 0;
}

/// The next thread may come in as soon as the batch ends, so it leaves the QP first.
Batch take_batch(ibv_qp_ex* qp) noexcept {
    Batch batch = std::move(batch_of(qp));
    outer(qp).batch.reset();
    return batch;
}

// NOLINTEND(bugprone-unchecked-optional-access)

int wr_complete(ibv_qp_ex* qp) noexcept {
    const int error = outer(qp).batch_error;
    Batch batch = take_batch(qp);
    return report(error != 0 ? error : static_cast<int>(batch.submit().error));
}

void wr_abort(ibv_qp_ex* qp) noexcept {
    take_batch(qp).abort();
}

/// Whether the data is inline is up to the setter that follows.
[[gnu::always_inline]] inline void begin(ibv_qp_ex* qp, SendRequest request) noexcept {
    request.id = qp->wr_id;
    request.flags = static_cast<SendFlags>(qp->wr_flags) & ~SendFlags::inline_data;
    (void)batch_of(qp).post(request);
}

void wr_send(ibv_qp_ex* qp) noexcept {
    begin(qp, {.opcode = Opcode::send});
}

template <Opcode Operation>
void wr_with_word(ibv_qp_ex* qp, std::uint32_t immediate_or_key) noexcept {
    begin(qp, {.opcode = Operation, .immediate = immediate_or_key});
}

template <Opcode Operation>
void wr_rdma(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address) noexcept {
    begin(qp, {.opcode = Operation, .remote = {address, rkey}});
}

void wr_write_immediate(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                        __be32 immediate) noexcept {
    begin(qp, {.opcode = Opcode::write_with_immediate,
               .remote = {address, rkey},
               .immediate = immediate});
}

void wr_compare_swap(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                     std::uint64_t compare, std::uint64_t swap) noexcept {
    begin(qp, {.opcode = Opcode::compare_swap,
               .remote = {address, rkey},
               .compare_add = compare,
               .swap = swap});
}

void wr_fetch_add(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                  std::uint64_t addend) noexcept {
    begin(qp, {.opcode = Opcode::fetch_add, .remote = {address, rkey}, .compare_add = addend});
}

void wr_atomic_write(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address,
                     const void* bytes) noexcept {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes, sizeof value);
    begin(qp, {.opcode = Opcode::atomic_write, .remote = {address, rkey}, .swap = value});
}

void wr_flush(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, std::size_t length,
              std::uint8_t type, std::uint8_t level) noexcept {
    if (type > (SOFTHCA_FLUSH_GLOBAL | SOFTHCA_FLUSH_PERSISTENT) || level > 1)
        outer(qp).batch_error = EINVAL;
    begin(qp, {.opcode = Opcode::flush,
               .remote = {address, rkey},
               .immediate = type | (level != 0 ? std::uint32_t{SOFTHCA_FLUSH_WHOLE_REGION} : 0U),
               .compare_add = length});
}

void wr_bind_mw(ibv_qp_ex* qp, ibv_mw* mw, std::uint32_t rkey,
                const ibv_mw_bind_info* info) noexcept {
    if (is_type_2(mw))
        begin(qp, {.opcode = Opcode::bind_window, .binding = to_binding(*mw, rkey, *info)});
    else
        outer(qp).batch_error = EINVAL;
}

void wr_set_ud_address(ibv_qp_ex* qp, ibv_ah* ah, std::uint32_t number,
                       std::uint32_t qkey) noexcept {
    (void)batch_of(qp).set_destination({owner_or_null(ah), number, qkey});
}

void wr_set_srq_number(ibv_qp_ex* qp, std::uint32_t number) noexcept {
    (void)batch_of(qp).set_srq_number(number);
}

void wr_set_sge(ibv_qp_ex* qp, std::uint32_t lkey, std::uint64_t address,
                std::uint32_t length) noexcept {
    const Sge sge{address, length, lkey};
    (void)batch_of(qp).set_data({&sge, 1}, false);
}

void wr_set_sge_list(ibv_qp_ex* qp, std::size_t count, const ibv_sge* list) noexcept {
    (void)batch_of(qp).set_data({reinterpret_cast<const Sge*>(list), count}, false);
}

void wr_set_inline_data(ibv_qp_ex* qp, void* data, std::size_t size) noexcept {
    (void)batch_of(qp).append_inline(data, size);
}

void wr_set_inline_list(ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* list) noexcept {
    for (const ibv_data_buf& piece : std::span(list, count))
        wr_set_inline_data(qp, piece.addr, piece.length);
}

} // namespace

std::uint64_t set_work_request_functions(abi::Qp& qp) noexcept {
    qp.wr_start = wr_start;
    qp.wr_complete = wr_complete;
    qp.wr_abort = wr_abort;
    qp.wr_send = wr_send;
    qp.wr_send_imm = wr_with_word<Opcode::send_with_immediate>;
    qp.wr_send_inv = wr_with_word<Opcode::send_with_invalidate>;
    qp.wr_local_inv = wr_with_word<Opcode::local_invalidate>;
    qp.wr_rdma_read = wr_rdma<Opcode::read>;
    qp.wr_rdma_write = wr_rdma<Opcode::write>;
    qp.wr_rdma_write_imm = wr_write_immediate;
    qp.wr_atomic_cmp_swp = wr_compare_swap;
    qp.wr_atomic_fetch_add = wr_fetch_add;
    qp.wr_bind_mw = wr_bind_mw;
    qp.wr_set_ud_addr = wr_set_ud_address;
    qp.wr_set_xrc_srqn = wr_set_srq_number;
    qp.wr_set_sge = wr_set_sge;
    qp.wr_set_sge_list = wr_set_sge_list;
    qp.wr_set_inline_data = wr_set_inline_data;
    qp.wr_set_inline_data_list = wr_set_inline_list;

    const auto lacking = [&](abi::LaterFunction which, auto* function, std::uint64_t flag) {
        const auto address = reinterpret_cast<std::uintptr_t>(function);
        return Library::get().set_function(qp, which, address) ? 0 : flag;
    };
    return lacking(abi::LaterFunction::atomic_write, wr_atomic_write, abi::with_atomic_write) |
           lacking(abi::LaterFunction::flush, wr_flush, abi::with_flush);
}

std::span<const Implementation> post_ops() noexcept {
    static const Implementation ops[] = {
        {"post_send", post_send},
        {"post_recv", post_receives<ibv_qp>},
        {"post_srq_recv", post_receives<ibv_srq>},
        {"bind_mw", bind_mw},
    };
    return ops;
}

} // namespace softhca::provider
