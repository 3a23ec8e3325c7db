// SPDX-License-Identifier: MIT
// An open HCA.
#pragma once

#include <softhca/detail/capabilities.hpp>
#include <softhca/detail/causes.hpp>
#include <softhca/detail/context.hpp>
#include <softhca/detail/discovery.hpp>
#include <softhca/detail/imported_driver.hpp>

#include <charconv>

namespace softhca {

/// As a timeout: wait without limit.
inline constexpr std::chrono::milliseconds forever{-1};

/// What the runtime offers the module. Change it only to test a fallback.
struct AbiOffer {
    std::uint16_t major_version = SOFTHCA_ABI_MAJOR;
    std::uint16_t minor_version = SOFTHCA_ABI_MINOR;
    Features features = Features::all;
};

struct DeviceOptions {
    /// By default SOFTHCA_MODE decides, else it is direct. SOFTHCA_DIRECT=0 overrules direct.
    std::optional<Mode> mode{};
    /// Drops the locks of all queues: each must then be used by one thread at a time.
    bool single_threaded = false;
    AbiOffer abi{};
};

struct AsyncEvent {
    EventType type;
    /// The cookie() of the CQ, QP or SRQ; or the number of the port.
    std::uint64_t element;
};

namespace detail {

inline Features features_to_offer(const DeviceOptions& options) {
    const std::string_view name = environment("SOFTHCA_MODE");
    const std::string_view direct = environment("SOFTHCA_DIRECT");
    if (!name.empty() && !spells(name, "direct") && !spells(name, "doorbell") &&
        !spells(name, "kernel"))
        fail(EINVAL, "SOFTHCA_MODE is '{}'; it must be direct, doorbell or kernel", name);
    if (!direct.empty() && direct != "0" && direct != "1")
        fail(EINVAL, "SOFTHCA_DIRECT is '{}'; it must be 0 or 1", direct);

    const Mode mode = options.mode.value_or(spells(name, "kernel")     ? Mode::kernel
                                            : spells(name, "doorbell") ? Mode::doorbell
                                                                       : Mode::direct);
    Features features = options.abi.features;
    if (mode == Mode::kernel)
        features &= ~Features::mapped_rings;
    if (mode != Mode::direct || direct == "0" || !has(features, Features::mapped_rings))
        features &= ~Features::direct;
    return features;
}

inline std::uint8_t map_after_from_environment() {
    // Making and ending a mapping costs up to about this many requests to the engine.
    std::uint8_t uses = 32;
    const std::string_view text = environment("SOFTHCA_MAP_AFTER");
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), uses);
    if (!text.empty() && (error != std::errc{} || end != text.data() + text.size()))
        fail(EINVAL, "SOFTHCA_MAP_AFTER is '{}'; it must be a number from 0 to 255", text);
    return uses;
}

inline std::shared_ptr<Context> open_context(std::unique_ptr<Driver> driver, std::string name,
                                             const DeviceOptions& options,
                                             std::string_view action = "create a context") {
    auto context = std::make_shared<Context>();
    context->driver = std::move(driver);
    context->name = std::move(name);
    context->locking = !options.single_threaded;
    context->map_after = map_after_from_environment();

    ib_uverbs_get_context request{};
    ib_uverbs_get_context_resp response{};
    softhca_context_req offer{options.abi.major_version, options.abi.minor_version, 0,
                              raw(features_to_offer(options))};
    softhca_context_resp terms{};
    int error =
        context->driver->execute({IB_USER_VERBS_CMD_GET_CONTEXT, request, response, offer, terms});
    if (error == EPROTO)
        context->refuse(error, action,
                        fmt::format("this program has ABI version {} and the module has version "
                                    "{}; rebuild the program, or load the matching module",
                                    options.abi.major_version,
                                    uverbs_attribute(context->driver->fd(), "abi_version")));
    if (error != 0)
        context->refuse(error, action,
                        error == EOPNOTSUPP ? "it was created without the feature 'import'" : "");

    context->async_events = Fd(static_cast<int>(response.async_fd));
    context->completion_vectors = response.num_comp_vectors;
    context->features = static_cast<Features>(terms.features);
    context->abi_minor = terms.abi_minor;
    context->max_inline = terms.max_inline;

    error = context->driver->open_queue_file();
    if (error == 0)
        error = context->driver->map(terms.device_page_offset, terms.device_page_size, false,
                                     context->page);
    if (error != 0)
        context->refuse(error, "open the queue file");
    context->clock_offset = context->device_page().clock_offset;
    if (logs(Log::device))
        debug(Log::device, "{}: ABI {}.{}, features: {}", context->name, terms.abi_major,
              terms.abi_minor, feature_names(context->features));
    return context;
}

} // namespace detail

/// A context on one HCA. Closing it destroys, in the kernel, every object made from it; their
/// owners may still be dropped afterwards.
///
/// Threads: all const functions may be called at once.
class Device {
public:
    Device() = default;
    explicit Device(std::shared_ptr<detail::Context> context) noexcept
        : state_(std::move(context)) {}
    Device(Device&&) noexcept = default;
    Device& operator=(Device other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }
    ~Device() {
        if (state_) {
            state_->driver->close();
            state_->async_events = {};
        }
    }

    /// The names of this host's softhca HCAs.
    static std::vector<std::string> list() { return detail::list_hcas(); }

    /// Opens the HCA called `name`, or the first.
    static Device open(std::string_view name = {}, const DeviceOptions& options = {}) {
        std::string found = detail::find_hca(name);
        detail::Fd file = detail::open_uverbs(found);
        const int fd = file.get();
        return Device(detail::open_context(std::make_unique<detail::Driver>(fd, std::move(file)),
                                           std::move(found), options));
    }

    /// Creates the context of a uverbs file that is open already. The descriptor stays the
    /// caller's, and must outlive the device.
    static Device from_fd(int uverbs_fd, const DeviceOptions& options = {}) {
        return Device(
            detail::open_context(std::make_unique<detail::Driver>(uverbs_fd, detail::Fd()),
                                 detail::uverbs_attribute(uverbs_fd, "ibdev"), options));
    }

    /// Joins the context of a uverbs file that has one: a copy of another Device's fd(), usually
    /// from another process. It has that context's mode and features, and events of its own. The
    /// context lasts until every copy is closed. The descriptor stays the caller's, and must
    /// outlive the device.
    static Device import_fd(int uverbs_fd, const DeviceOptions& options = {}) {
        return Device(detail::open_context(std::make_unique<detail::ImportedDriver>(uverbs_fd),
                                           detail::uverbs_attribute(uverbs_fd, "ibdev"), options,
                                           "import a context"));
    }

    explicit operator bool() const noexcept { return state_ != nullptr; }
    const std::string& name() const noexcept { return state_->name; }
    int fd() const noexcept { return state_->driver->fd(); }
    /// Those that both sides offered and the HCA allows.
    Features features() const noexcept { return state_->features; }
    std::uint16_t abi_minor() const noexcept { return state_->abi_minor; }
    std::uint32_t completion_vectors() const noexcept { return state_->completion_vectors; }
    /// The clock of completion timestamps, in nanoseconds.
    std::uint64_t clock() const noexcept { return state_->clock(); }

    bool is_removed() const noexcept { return state_->is_removed(); }

    /// The mode that was granted, which may be slower than the one asked for.
    Mode mode() const noexcept {
        if (!state_->maps_rings())
            return Mode::kernel;
        return has(features(), Features::direct) ? Mode::direct : Mode::doorbell;
    }

    DeviceAttributes query() const {
        ib_uverbs_ex_query_device request{};
        ib_uverbs_ex_query_device_resp response{};
        state_->execute("query the device",
                        {detail::extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE), request, response});
        DeviceAttributes attributes{response.base, response.device_cap_flags_ex,
                                    response.timestamp_mask, response.hca_core_clock,
                                    state_->max_inline};
        detail::add_capabilities(attributes, features());
        return attributes;
    }

    PortAttributes query_port(std::uint8_t port = 1) const;

    /// In Mb/s, or 0 while the port is down.
    std::uint32_t port_speed(std::uint8_t port = 1) const {
        state_->require(Features::port_speed, "query the port's speed");
        return detail::speed_of(query_port(port));
    }

    Gid gid(std::uint32_t index = 0, std::uint8_t port = 1) const {
        const std::string text = port_table_entry("gids", index, port);
        Gid gid;
        // Eight groups of four digits, with a colon after each.
        for (std::size_t i = 0; i < gid.bytes.size(); ++i)
            gid.bytes[i] =
                static_cast<std::uint8_t>(std::stoul(text.substr(i * 2 + i / 2, 2), nullptr, 16));
        return gid;
    }

    std::uint16_t pkey(std::uint32_t index = 0, std::uint8_t port = 1) const {
        return static_cast<std::uint16_t>(
            std::stoul(port_table_entry("pkeys", index, port), nullptr, 16));
    }

    /// Readable when next_event() would not wait.
    int event_fd() const noexcept { return state_->async_events.get(); }

    /// The next asynchronous event, or nothing if none came in time. It needs no acknowledgment.
    std::optional<AsyncEvent> next_event(std::chrono::milliseconds timeout = forever) const {
        ib_uverbs_async_event_desc event{};
        const int error = detail::read_event(event_fd(), &event, sizeof(event), timeout);
        if (error == ETIMEDOUT)
            return std::nullopt;
        if (error != 0)
            state_->refuse(error, "read an asynchronous event");
        return AsyncEvent{static_cast<EventType>(event.event_type), event.element};
    }

    /// Why a request failed, from its completion's vendor_error. The key and the amount involved
    /// are given for as long as the module remembers them.
    std::string explain(std::uint32_t vendor_error) const {
        softhca_explain record{vendor_error, 0, 0};
        const bool found =
            vendor_error >> SOFTHCA_CAUSE_SERIAL_SHIFT != 0 &&
            state_->driver->control(SOFTHCA_IOCTL_EXPLAIN, detail::address_of(&record)) == 0;
        return detail::describe_cause(vendor_error, found ? &record : nullptr);
    }

private:
    std::string port_table_entry(std::string_view table, std::uint32_t index,
                                 std::uint8_t port) const {
        std::string text = state_->attribute(fmt::format("ports/{}/{}/{}", port, table, index));
        if (!text.empty())
            return text;
        const std::string action = fmt::format("read entry {} of the port's {}", index, table);
        if (is_removed())
            state_->refuse(ENODEV, action);
        state_->refuse(EINVAL, action,
                       port == 0 || port > state_->port_count() ? state_->ports_in_words()
                                                                : "the table is shorter");
    }

    std::shared_ptr<detail::Context> state_;

    friend struct detail::Internals;
};

namespace detail {

inline std::uint16_t port_lid(const Context& context, std::uint8_t number) {
    ib_uverbs_query_port request{};
    ib_uverbs_query_port_resp port{};
    request.port_num = number;
    if (const int error = context.driver->execute({IB_USER_VERBS_CMD_QUERY_PORT, request, port}))
        context.refuse(error, "query the port", error == EINVAL ? context.ports_in_words() : "");
    return port.lid;
}

inline PortAttributes query_port(const Context& context, std::uint8_t number) {
    std::uint64_t request = number;
    // ib_uverbs_query_port_resp_ex. Its header would hide libibverbs' newer copy of that header.
    struct {
        ib_uverbs_query_port_resp legacy_resp;
        std::uint16_t port_cap_flags2;
        std::array<std::uint8_t, 6> reserved;
    } response{};
    std::array attributes{input_attribute(UVERBS_ATTR_QUERY_PORT_PORT_NUM, request),
                          output_attribute(UVERBS_ATTR_QUERY_PORT_RESP, response)};
    if (const int error =
            context.driver->method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, attributes))
        context.refuse(error, "query the port", error == EINVAL ? context.ports_in_words() : "");
    const ib_uverbs_query_port_resp& port = response.legacy_resp;
    return {.state = static_cast<PortState>(port.state),
            .max_mtu = static_cast<Mtu>(port.max_mtu),
            .active_mtu = static_cast<Mtu>(port.active_mtu),
            .lid = port.lid,
            .sm_lid = port.sm_lid,
            .lmc = port.lmc,
            .sm_sl = port.sm_sl,
            .capabilities = port.port_cap_flags,
            .max_message_size = port.max_msg_sz,
            .bad_pkey_count = port.bad_pkey_cntr,
            .qkey_violation_count = port.qkey_viol_cntr,
            .gid_table_length = port.gid_tbl_len,
            .pkey_table_length = port.pkey_tbl_len,
            .max_vl_count = port.max_vl_num,
            .subnet_timeout = port.subnet_timeout,
            .init_type_reply = port.init_type_reply,
            .active_width = port.active_width,
            .active_speed = port.active_speed,
            .physical_state = port.phys_state,
            .link_layer = port.link_layer,
            .flags = port.flags,
            .capabilities2 = response.port_cap_flags2};
}

} // namespace detail

inline PortAttributes Device::query_port(std::uint8_t port) const {
    return detail::query_port(*state_, port);
}

/// The cause in a vendor_error, without the details that only Device::explain() can add.
inline std::string explain(std::uint32_t vendor_error) {
    return detail::describe_cause(vendor_error, nullptr);
}

} // namespace softhca
