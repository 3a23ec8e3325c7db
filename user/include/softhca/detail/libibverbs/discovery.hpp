// SPDX-License-Identifier: MIT
// Finding a device of libibverbs, opening it, and learning what it can do.
#pragma once

#include <softhca/detail/context.hpp>
#include <softhca/detail/libibverbs/driver.hpp>

namespace softhca::detail::ibv {

class DeviceList {
public:
    DeviceList() noexcept : devices_(ibv_get_device_list(&count_)) {}
    DeviceList(const DeviceList&) = delete;
    DeviceList& operator=(const DeviceList&) = delete;
    ~DeviceList() {
        if (devices_)
            ibv_free_device_list(devices_);
    }

    ibv_device** begin() const noexcept { return devices_; }
    ibv_device** end() const noexcept { return devices_ ? devices_ + count_ : nullptr; }

private:
    int count_ = 0;
    ibv_device** devices_;
};

/// Verbs has no attribute for some of what a device may lack, so this tries each thing once.
class Probe {
public:
    Probe(const Context& context, ibv_context* device)
        : pd_(ibv_alloc_pd(device), ibv_dealloc_pd),
          cq_(pd_ ? ibv_create_cq(device, 1, nullptr, nullptr, 0) : nullptr, ibv_destroy_cq) {
        if (const int error = cq_ ? 0 : errno_of(-1))
            context.refuse(error, "create a context", error == ENOMEM ? memlock_advice() : "");
    }

    /// How much inline data such a QP was granted, or nothing if it was refused.
    std::optional<std::uint32_t> make_qp(ibv_qp_type type, std::uint32_t inline_data) const {
        ibv_qp_init_attr init{nullptr, cq_.get(), cq_.get(), nullptr, {1, 1, 1, 1, inline_data},
                              type,    0};
        ibv_qp* const qp = ibv_create_qp(pd_.get(), &init);
        if (!qp)
            return std::nullopt;
        ibv_destroy_qp(qp);
        return init.cap.max_inline_data;
    }

    std::uint32_t max_inline() const {
        for (std::uint32_t wanted = 512; wanted >= 16; wanted /= 2) {
            if (make_qp(IBV_QPT_RC, wanted))
                return wanted;
        }
        return 0;
    }

    bool resizes_cq() const { return ibv_resize_cq(cq_.get(), cq_->cqe + 1) == 0; }

    bool reregisters() const {
        std::uint64_t word = 0;
        const std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> mr(
            ibv_reg_mr_iova2(pd_.get(), &word, sizeof(word), address_of(&word), 0), ibv_dereg_mr);
        return mr && ibv_rereg_mr(mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &word,
                                  sizeof(word) / 2, 0) == 0;
    }

private:
    std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd_;
    std::unique_ptr<ibv_cq, int (*)(ibv_cq*)> cq_;
};

inline void learn_abilities(Context& context, ibv_context* device) {
    ibv_device_attr_ex extended{};
    if (const int error = errno_of(ibv_query_device_ex(device, nullptr, &extended)))
        context.refuse(error, "query the device");
    const ibv_device_attr& found = extended.orig_attr;
    const auto count = [](int value) { return static_cast<std::uint32_t>(std::max(value, 0)); };
    context.limits = {.max_wr = count(found.max_qp_wr),
                      .max_sge = count(found.max_sge),
                      .max_cqe = count(found.max_cqe),
                      .max_srq_wr = count(found.max_srq_wr),
                      .max_srq_sge = count(found.max_srq_sge),
                      .max_rd_atomic = static_cast<std::uint8_t>(
                          std::min({found.max_qp_rd_atom, found.max_qp_init_rd_atom, 255}))};

    constexpr std::uint32_t siw_vendor = 0x626d74;
    context.loses_late_requests = found.vendor_id == siw_vendor;

    const Probe probe(context, device);
    const auto add = [&](Features feature, bool present) {
        context.features |= present ? feature : Features::none;
    };
    add(Features::port_speed, true);
    add(Features::uc, probe.make_qp(IBV_QPT_UC, 0).has_value());
    add(Features::ud, probe.make_qp(IBV_QPT_UD, 0).has_value());
    add(Features::multicast, has(context.features, Features::ud) && found.max_mcast_grp > 0);
    add(Features::srq, found.max_srq > 0);
    add(Features::atomics, found.atomic_cap != IBV_ATOMIC_NONE);
    add(Features::mw, (found.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0);
    add(Features::odp, (extended.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0);
    add(Features::resize_cq, probe.resizes_cq());
    add(Features::rereg_mr, probe.reregisters());
    context.max_inline = probe.max_inline();

    if (device->device->transport_type == IBV_TRANSPORT_IWARP)
        context.transport = Transport::iwarp;
    else if (context.query_port(1).link_layer == IBV_LINK_LAYER_ETHERNET)
        context.transport = Transport::roce;
}

inline std::vector<std::string> list_devices() {
    std::vector<std::string> names;
    for (ibv_device* device : DeviceList())
        names.emplace_back(ibv_get_device_name(device));
    return names;
}

inline std::shared_ptr<Context> open_device(std::string_view name) {
    const NoCancellation guard;
    const DeviceList devices;
    const auto* found = std::find_if(devices.begin(), devices.end(), [&](ibv_device* device) {
        return name == ibv_get_device_name(device);
    });
    if (found == devices.end())
        return nullptr;
    errno = 0;
    OpenDevice opened(ibv_open_device(*found));
    if (!opened)
        fail(errno_of(-1), "cannot open {} through libibverbs", name);

    ibv_context* const device = opened.get();
    auto driver = std::make_unique<LibraryDriver>(std::move(opened));
    auto context = std::make_shared<Context>();
    context->name = name;
    context->adapter = driver.get();
    context->driver = std::move(driver);
    context->completion_vectors = static_cast<std::uint32_t>(device->num_comp_vectors);
    context->async_events = Fd(::fcntl(device->async_fd, F_DUPFD_CLOEXEC, 0));
    if (!context->async_events)
        context->refuse(errno, "create a context");
    learn_abilities(*context, device);
    return context;
}

inline const bool is_registered = (adapter_finder = {list_devices, open_device}, true);

} // namespace softhca::detail::ibv
