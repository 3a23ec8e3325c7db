// SPDX-License-Identifier: MIT
// Completion queues, basic and extended: one kind of object, with two ways to poll it.
#include "objects.hpp"

#include <cstring>

namespace softhca::provider {
namespace {

/// Verbs defines only the id, the status, the QP number and the vendor's code of an error
/// completion. With checks on, the rest is garbage.
[[gnu::cold, gnu::noinline]] Completion as_failed(Cq& cq, Completion found) noexcept {
    if (!detail::Internals::state(cq.owner)->is_checking())
        return found;
    const auto spoil = [](auto&... fields) { (std::memset(&fields, 0xa5, sizeof(fields)), ...); };
    // Programs tell receives by one bit of the opcode, which must be wrong too.
    constexpr unsigned send_side = 0x5a, receive_side = 0xa5;
    found.opcode = static_cast<CompletionOpcode>(found.is_receive() ? send_side : receive_side);
    spoil(found.length, found.immediate, found.source_qp, found.flags, found.pkey_index, found.slid,
          found.sl, found.dlid_path_bits);
    return found;
}

/// Middleware spins on several CQs, which are nearly always empty.
[[gnu::always_inline]] inline bool is_surely_empty(const Cq& cq) noexcept {
    return detail::Internals::state(cq.owner)->is_surely_empty();
}

[[gnu::noinline]] int take_completions(ibv_cq* cq, int limit, ibv_wc* wc) noexcept {
    const auto copy = [&wc](const Completion& found) __attribute__((always_inline)) {
        *wc++ = {.wr_id = found.id,
                 .status = static_cast<ibv_wc_status>(found.status),
                 .opcode = static_cast<ibv_wc_opcode>(found.opcode),
                 .vendor_err = found.vendor_error,
                 .byte_len = found.length,
                 .imm_data = found.immediate,
                 .qp_num = found.qp_number,
                 .src_qp = found.source_qp,
                 .wc_flags = static_cast<unsigned>(found.flags),
                 .pkey_index = found.pkey_index,
                 .slid = found.slid,
                 .sl = found.sl,
                 .dlid_path_bits = found.dlid_path_bits};
    };
    const auto store = [&](const Completion& found) __attribute__((always_inline)) {
        if (found.ok()) [[likely]]
            copy(found);
        else
            copy(as_failed(outer(cq), found));
    };
    if (limit <= 0) [[unlikely]]
        return limit == 0 ? 0 : -EINVAL;
    const PollResult result = outer(cq).owner.poll(static_cast<std::uint32_t>(limit), store);
    return result.count != 0 ? static_cast<int>(result.count) : -static_cast<int>(result.error);
}

int poll_cq(ibv_cq* cq, int limit, ibv_wc* wc) noexcept {
    return limit >= 0 && is_surely_empty(outer(cq)) ? 0 : take_completions(cq, limit, wc);
}

int advance(Cq& cq, CompletionQueue::Poller& poller) noexcept {
    const PollResult result = poller.next(cq.current);
    if (result.count == 0)
        return result.error == std::errc{} ? ENOENT : static_cast<int>(result.error);
    if (!cq.current.ok()) [[unlikely]]
        cq.current = as_failed(cq, cq.current);
    cq.wr_id = cq.current.id;
    cq.status = static_cast<ibv_wc_status>(cq.current.status);
    return 0;
}

int start_poll(ibv_cq_ex* handle, ibv_poll_cq_attr* attr) noexcept {
    if (attr != nullptr && attr->comp_mask != 0) [[unlikely]]
        return EINVAL;
    Cq& cq = outer(handle);
    if (is_surely_empty(cq))
        return ENOENT;
    CompletionQueue::Poller poller(cq.owner);
    const int error = advance(cq, poller);
    if (error == 0)
        cq.poller.emplace(std::move(poller));
    return error;
}

int next_poll(ibv_cq_ex* handle) noexcept {
    Cq& cq = outer(handle);
    return cq.poller ? advance(cq, *cq.poller) : EINVAL;
}

void end_poll(ibv_cq_ex* handle) noexcept {
    // The next thread may come in as soon as the poller ends, so it leaves the CQ first.
    const auto poller = std::move(outer(handle).poller);
    outer(handle).poller.reset();
}

/// Makes `reader` return one field of the current completion.
template <auto Field, class Result>
void set_reader(Result (*&reader)(ibv_cq_ex*)) noexcept {
    reader = [](ibv_cq_ex* cq) { return static_cast<Result>(outer(cq).current.*Field); };
}

void set_poll_functions(ibv_cq_ex& cq) noexcept {
    cq.start_poll = start_poll;
    cq.next_poll = next_poll;
    cq.end_poll = end_poll;
    set_reader<&Completion::opcode>(cq.read_opcode);
    set_reader<&Completion::vendor_error>(cq.read_vendor_err);
    set_reader<&Completion::length>(cq.read_byte_len);
    set_reader<&Completion::immediate>(cq.read_imm_data);
    set_reader<&Completion::qp_number>(cq.read_qp_num);
    set_reader<&Completion::source_qp>(cq.read_src_qp);
    set_reader<&Completion::flags>(cq.read_wc_flags);
    set_reader<&Completion::slid>(cq.read_slid);
    set_reader<&Completion::sl>(cq.read_sl);
    set_reader<&Completion::dlid_path_bits>(cq.read_dlid_path_bits);
    set_reader<&Completion::timestamp>(cq.read_completion_ts);
}

CqOptions to_options(const ibv_cq_init_attr_ex& attr) {
    constexpr std::uint64_t fields =
        std::uint64_t{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    const std::uint32_t flags =
        (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attr.flags : 0;
    check_bits("the CQ's comp_mask", attr.comp_mask,
               IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD);
    check_bits("the CQ's flags", flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
               IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
    check_bits("the CQ's wc_flags", attr.wc_flags, fields, ~fields);

    bool single_threaded = (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0;
    if ((attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
        if (attr.parent_domain == nullptr || !outer(attr.parent_domain).is_parent_domain)
            detail::fail(EINVAL, "the CQ's parent_domain is not a parent domain");
        single_threaded |= outer(attr.parent_domain).single_threaded;
    }
    return {.entries = attr.cqe,
            .channel = attr.channel != nullptr ? attr.channel->fd : -1,
            .vector = attr.comp_vector,
            .timestamps = (attr.wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) != 0,
            .single_threaded = single_threaded};
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attr) noexcept {
    return create<Cq>([&](Cq& cq) {
        if (attr->channel != nullptr && attr->channel->context != context)
            detail::fail(EINVAL, "the CQ's channel is of another context");
        CqOptions options = to_options(*attr);
        options.cookie = detail::address_of(static_cast<ibv_cq_ex*>(&cq));
        cq.owner = CompletionQueue(*device_of(context), options);
        set_identity<ibv_cq_ex>(&cq, context, cq.owner.handle());
        cq.cqe = static_cast<int>(cq.owner.capacity());
        set_poll_functions(cq);
    });
}

ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel,
                  int vector) noexcept {
    ibv_cq_init_attr_ex attr{};
    attr.cqe = static_cast<std::uint32_t>(entries);
    attr.channel = channel;
    attr.comp_vector = static_cast<std::uint32_t>(vector);
    return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

int req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
    if (!is_intact(cq)) [[unlikely]]
        return report(ENOENT);
    return report(static_cast<int>(outer(cq).owner.arm(solicited_only != 0)));
}

int resize_cq(ibv_cq* handle, int entries) noexcept {
    return to_errno([&] {
        Cq& cq = checked(handle);
        cq.owner.resize(static_cast<std::uint32_t>(entries));
        cq.cqe = static_cast<int>(cq.owner.capacity());
    });
}

int destroy_cq(ibv_cq* handle) noexcept {
    if (!is_intact(handle))
        return report(ENOENT);
    Cq& cq = outer(handle);
    EventCounts events;
    if (const auto error = cq.owner.destroy(&events))
        return report(error.value());
    await_acknowledgments(cq, cq.comp_events_completed, events.completion);
    await_acknowledgments(cq, cq.async_events_completed, events.async);
    delete &cq;
    return 0;
}

} // namespace

std::span<const Implementation> cq_ops() noexcept {
    static const Implementation ops[] = {
        {"create_cq", create_cq}, {"create_cq_ex", create_cq_ex},   {"poll_cq", poll_cq},
        {"resize_cq", resize_cq}, {"req_notify_cq", req_notify_cq}, {"destroy_cq", destroy_cq},
    };
    return ops;
}

} // namespace softhca::provider
