// SPDX-License-Identifier: MIT
// Finds out which libibverbs is running. Distributions backport ops without changing the private
// ABI's number, so the number only narrows the choice: the layouts are then tried on scratch
// objects.
#include "library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>

#include <fmt/format.h>
#include <softhca/abi.h>

namespace softhca::provider {
namespace {

/// An op that verbs_set_ops() also copies to a public place.
struct Witness {
    abi::Op op;
    std::size_t offset; // in this build's verbs_context
};

#define PUBLIC(op)                                                                                 \
    { #op, offsetof(verbs_context, context.ops.op) }
#define COMPAT(op)                                                                                 \
    { #op, offsetof(verbs_context, context.ops._compat_##op) }
#define EXTENDED(op)                                                                               \
    { #op, offsetof(verbs_context, op) }
// Every op that the provider sets is here, or lies before one that is, but for the three unimport
// ops at the end, which have no public place.
// clang-format off
constexpr auto witnesses = std::to_array<Witness>({
    PUBLIC(alloc_mw), EXTENDED(alloc_parent_domain), COMPAT(alloc_pd), EXTENDED(alloc_td),
    COMPAT(attach_mcast), PUBLIC(bind_mw), EXTENDED(close_xrcd), COMPAT(create_ah),
    COMPAT(create_cq), EXTENDED(create_flow_action_esp), COMPAT(create_qp), EXTENDED(create_qp_ex),
    COMPAT(create_srq), EXTENDED(create_srq_ex), PUBLIC(dealloc_mw), COMPAT(dealloc_pd),
    EXTENDED(dealloc_td), COMPAT(dereg_mr), COMPAT(destroy_ah), COMPAT(destroy_cq),
    COMPAT(destroy_qp), COMPAT(destroy_srq), COMPAT(detach_mcast), EXTENDED(free_dm),
    EXTENDED(get_srq_num), COMPAT(modify_qp), COMPAT(modify_srq), EXTENDED(open_qp),
    EXTENDED(open_xrcd), PUBLIC(poll_cq), PUBLIC(post_recv), PUBLIC(post_send),
    PUBLIC(post_srq_recv), EXTENDED(query_device_ex), COMPAT(query_qp), EXTENDED(query_rt_values),
    COMPAT(query_srq), COMPAT(reg_mr), PUBLIC(req_notify_cq), COMPAT(rereg_mr), COMPAT(resize_cq),
});
// clang-format on
#undef PUBLIC
#undef COMPAT
#undef EXTENDED

std::uintptr_t word_at(const std::byte* address) noexcept {
    std::uintptr_t word = 0;
    std::memcpy(&word, address, sizeof word);
    return word;
}

/// The offset of the ibv_context in a new verbs_context: it follows sz and starts with the device.
std::size_t find_context(const std::byte* start, const ibv_device* device) {
    constexpr std::size_t smallest =
        offsetof(verbs_context, context) - offsetof(verbs_context, query_port);
    for (auto offset = smallest; offset + sizeof(ibv_context) < abi::context_room;
         offset += sizeof(void*)) {
        if (word_at(start + offset) == reinterpret_cast<std::uintptr_t>(device) &&
            word_at(start + offset - sizeof(std::size_t)) == offset + sizeof(ibv_context))
            return offset;
    }
    throw std::runtime_error("its contexts have an unknown layout");
}

/// The first op that is not where the release has it, after each slot was set to its index + 1.
const Witness* misplaced_op(const std::byte* context, const abi::Release& release) noexcept {
    for (const auto& witness : witnesses) {
        const auto distance = static_cast<std::ptrdiff_t>(witness.offset) -
                              static_cast<std::ptrdiff_t>(offsetof(verbs_context, context));
        if (word_at(context + distance) != witness.op.index_in(release) + 1)
            return &witness;
    }
    return nullptr;
}

template <class Function>
void resolve(Function*& function, void* handle, const std::string& name, int number) {
    const auto version = fmt::format("IBVERBS_PRIVATE_{}", number);
    function = reinterpret_cast<Function*>(::dlvsym(handle, name.c_str(), version.c_str()));
}

} // namespace

const Library& Library::get() {
    static const Library library;
    return library;
}

Library::Library() {
    // RTLD_DEFAULT would miss a library that was itself opened with RTLD_LOCAL. The handle is never
    // closed, since the library must outlive the functions found through it.
    void* handle = ::dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (handle == nullptr)
        throw std::runtime_error("it is not loaded as the shared library libibverbs.so.1");
    resolve_private_functions(handle);
    identify_release();
    locate_qp_mask(handle);
}

void Library::resolve_private_functions(void* handle) {
    for (const auto& release : abi::releases) {
        const int number = release.number;
        resolve(register_driver_, handle, fmt::format("verbs_register_driver_{}", number), number);
        resolve(alloc_context_, handle, "_verbs_init_and_alloc_context", number);
        resolve(set_ops_, handle, "verbs_set_ops", number);
        resolve(uninit_context_, handle, "verbs_uninit_context", number);
        if (register_driver_ && alloc_context_ && set_ops_ && uninit_context_) {
            release_ = &release;
            return;
        }
    }
    throw std::runtime_error("its private ABI has an unknown number");
}

void Library::identify_release() {
    abi::Device device{};
    device.references = 1;
    const auto discard = [this](std::byte* start) {
        uninit_context_(start);
        std::free(start);
    };
    const std::unique_ptr<std::byte, decltype(discard)> scratch(
        static_cast<std::byte*>(
            alloc_context_(&device, -1, abi::context_room, nullptr, SOFTHCA_DRIVER_ID)),
        discard);
    if (!scratch)
        throw std::runtime_error("it could not allocate a context");
    context_offset_ = find_context(scratch.get(), &device);

    abi::OpTable numbered{};
    for (std::size_t index = 0; index < numbered.size(); ++index)
        numbered[index] = index + 1;
    set_ops_(scratch.get(), &numbered);

    const Witness* misplaced = nullptr;
    for (const auto& release : abi::releases) {
        if (release.number != release_->number)
            continue;
        release_ = &release;
        misplaced = misplaced_op(scratch.get() + context_offset_, release);
        if (misplaced == nullptr)
            return;
    }
    throw std::runtime_error(
        fmt::format("it has private ABI {}, but {} is not where rdma-core {} has it (a backport?)",
                    release_->number, misplaced->op.name(), release_->last));
}

void Library::locate_qp_mask(void* handle) {
    auto* to_extended =
        reinterpret_cast<decltype(ibv_qp_to_qp_ex)*>(::dlsym(handle, "ibv_qp_to_qp_ex"));
    for (qp_mask_offset_ = offsetof(ibv_qp_ex, wr_abort) + sizeof(void*);
         to_extended != nullptr && qp_mask_offset_ < sizeof(abi::Qp);
         qp_mask_offset_ += sizeof(void*)) {
        abi::Qp qp{};
        mark_extended(qp);
        if (to_extended(&qp.qp_base) != nullptr)
            return;
    }
    throw std::runtime_error("its queue pairs have an unknown layout");
}

ibv_context* Library::new_context(ibv_device* device, int cmd_fd) const noexcept {
    const std::size_t size = context_offset_ + sizeof(ibv_context) + sizeof(void*);
    auto* start =
        static_cast<std::byte*>(alloc_context_(device, cmd_fd, size, nullptr, SOFTHCA_DRIVER_ID));
    return start != nullptr ? reinterpret_cast<ibv_context*>(start + context_offset_) : nullptr;
}

void Library::set_ops(ibv_context* context, std::span<const Implementation> ops) const noexcept {
    abi::OpTable table{};
    for (const auto& [op, address] : ops) {
        if (op.is_in(*release_))
            table[op.index_in(*release_)] = address;
    }
    set_ops_(start_of(context), &table);
}

void Library::delete_context(ibv_context* context) const noexcept {
    void* start = start_of(context);
    uninit_context_(start);
    std::free(start);
}

void* Library::start_of(ibv_context* context) const noexcept {
    return reinterpret_cast<std::byte*>(context) - context_offset_;
}

bool Library::set_function(abi::Qp& qp, abi::LaterFunction which,
                           std::uintptr_t address) const noexcept {
    const std::size_t offset =
        offsetof(ibv_qp_ex, wr_abort) + static_cast<std::size_t>(which) * sizeof(void*);
    if (offset < qp_mask_offset_)
        std::memcpy(reinterpret_cast<std::byte*>(&qp) + offset, &address, sizeof address);
    return offset < qp_mask_offset_;
}

void Library::mark_extended(abi::Qp& qp) const noexcept {
    std::memcpy(reinterpret_cast<std::byte*>(&qp) + qp_mask_offset_, &abi::Qp::is_extended,
                sizeof abi::Qp::is_extended);
}

} // namespace softhca::provider
