// SPDX-License-Identifier: MIT
// An open HCA.
#pragma once

#include <softhca/detail/capabilities.hpp>
#include <softhca/detail/causes.hpp>
#include <softhca/detail/context.hpp>
#include <softhca/detail/discovery.hpp>
#include <softhca/detail/imported_driver.hpp>
#include <softhca/detail/routes.hpp>

#ifdef SOFTHCA_LIBIBVERBS
#include <softhca/detail/libibverbs/discovery.hpp>
#endif

#include <charconv>

namespace softhca {

/// As a timeout: wait without limit.
inline constexpr std::chrono::milliseconds forever{-1};

/// What the runtime offers the module. Change it only to test a fallback.
struct AbiOffer {
    std::uint16_t major_version = SOFTHCA_ABI_MAJOR; ///< It must be the module's.
    /// The lower of this and the module's is used.
    std::uint16_t minor_version = SOFTHCA_ABI_MINOR;
    Features features = Features::all; ///< The most that the context may have.
};

/// For opening a Device.
struct DeviceOptions {
    /// By default SOFTHCA_MODE decides, else it is direct. SOFTHCA_DIRECT=0 overrules direct.
    std::optional<Mode> mode{};
    /// Drops the locks of all queues: each must then be used by one thread at a time.
    bool single_threaded = false;
    AbiOffer abi{}; ///< Only for the native back end.
};

namespace detail {

inline Features features_to_offer(const DeviceOptions& options) {
    const std::string_view name = environment("SOFTHCA_MODE");
    const std::string_view direct = environment("SOFTHCA_DIRECT");
    if (!name.empty() && !spells(name, "direct") && !spells(name, "doorbell") &&
        !spells(name, "kernel") && !spells(name, "libibverbs"))
        fail(EINVAL, "SOFTHCA_MODE is '{}'; it must be direct, doorbell, kernel or libibverbs",
             name);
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
    if (options.mode == Mode::libibverbs)
        fail(EINVAL, "{}: only Device::open() can open a device through libibverbs", name);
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
    const softhca_device_page& page = context->device_page();
    context->clock_offset = page.clock_offset;
    if (page.max_sge != 0)
        context->limits = {.max_wr = page.max_qp_wr,
                           .max_sge = page.max_sge,
                           .max_cqe = page.max_cqe,
                           .max_srq_wr = page.max_srq_wr,
                           .max_srq_sge = page.max_sge,
                           .max_rd_atomic = static_cast<std::uint8_t>(page.max_rd_atomic)};
    if (logs(Log::device))
        debug(Log::device, "{}: ABI {}.{}, features: {}", context->name, terms.abi_major,
              terms.abi_minor, feature_names(context->features));
    return context;
}

/// The context of the device that `name` selects, or null if that is one for the native back end.
inline std::shared_ptr<Context> open_adapter(std::string_view name, const DeviceOptions& options) {
    const bool asked = options.mode ? options.mode == Mode::libibverbs
                                    : spells(environment("SOFTHCA_MODE"), "libibverbs");
    if (!adapter_finder.open) {
        if (asked)
            fail(EOPNOTSUPP, "cannot open a device through libibverbs: {}", no_libibverbs);
        return nullptr;
    }
    const std::vector<std::string> own = list_hcas();
    if (!asked && (name.empty() ? !own.empty() : std::ranges::count(own, name) != 0))
        return nullptr;

    const std::vector<std::string> names = adapter_finder.list();
    std::shared_ptr<Context> context =
        adapter_finder.open(name.empty() && !names.empty() ? names.front() : name);
    if (context) {
        context->locking = !options.single_threaded;
        debug(Log::device, "{}: through libibverbs, features: {}", context->name,
              feature_names(context->features));
    } else if (!name.empty() && ::access(hca_directory(name).c_str(), F_OK) == 0) {
        fail(
            ENODEV,
            "cannot open {}: libibverbs does not list it; install its provider, and load ib_uverbs",
            name);
    } else if (asked || names.size() > own.size()) {
        std::string others;
        for (const std::string& other : names)
            others += " " + other;
        fail(ENODEV, "cannot open {}: there is no such HCA (there are:{})",
             name.empty() ? "an HCA" : name, names.empty() ? " none" : others);
    }
    return context;
}

} // namespace detail

/// A context on one HCA. Closing it destroys, in the kernel, every object made from it; their
/// owners may still be dropped afterwards.
///
/// Threads: all const functions may be called at once.
class Device {
public:
    /// An empty one.
    Device() = default;
    /// For the runtime's own use.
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

    /// The names of this host's softhca HCAs and then, with SOFTHCA_LIBIBVERBS, of its other
    /// devices.
    static std::vector<std::string> list() {
        std::vector<std::string> names = detail::list_hcas();
        if (detail::adapter_finder.list) {
            for (std::string& other : detail::adapter_finder.list()) {
                if (std::ranges::count(names, other) == 0)
                    names.push_back(std::move(other));
            }
        }
        return names;
    }

    /// Opens the HCA called `name`, or the first.
    static Device open(std::string_view name = {}, const DeviceOptions& options = {}) {
        if (auto context = detail::open_adapter(name, options))
            return Device(std::move(context));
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

    /// False if it is empty.
    explicit operator bool() const noexcept { return state_ != nullptr; }
    /// As it was when the device was opened.
    const std::string& name() const noexcept { return state_->name; }
    /// The descriptor of its uverbs file.
    int fd() const noexcept { return state_->driver->fd(); }
    /// Those that both sides offered and the HCA allows.
    Features features() const noexcept { return state_->features; }
    /// The minor version of the ABI that was agreed with the module.
    std::uint16_t abi_minor() const noexcept { return state_->abi_minor; }
    /// CqOptions::vector must be below this.
    std::uint32_t completion_vectors() const noexcept { return state_->completion_vectors; }
    /// The clock of completion timestamps, in nanoseconds.
    std::uint64_t clock() const noexcept { return state_->clock(); }

    /// Whether the HCA has gone since it was opened.
    bool is_removed() const noexcept { return state_->is_removed(); }

    /// The mode that was granted, which may be slower than the one asked for.
    Mode mode() const noexcept {
        if (state_->adapter)
            return Mode::libibverbs;
        if (!state_->maps_rings())
            return Mode::kernel;
        return has(features(), Features::direct) ? Mode::direct : Mode::doorbell;
    }

    /// That of port 1.
    Transport transport() const noexcept { return state_->transport; }

    /// Whether a QP of that type can post the opcode on this device.
    bool supports(Opcode opcode, QpType type = QpType::rc) const noexcept {
        return has(features(), detail::features_for(type)) &&
               detail::is_in(state_->opcodes(type), opcode);
    }

    /// Its limits and capabilities.
    DeviceAttributes query() const {
        ib_uverbs_ex_query_device request{};
        ib_uverbs_ex_query_device_resp response{};
        state_->execute("query the device",
                        {detail::extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE), request, response});
        DeviceAttributes attributes{response.base, response.device_cap_flags_ex,
                                    response.timestamp_mask, response.hca_core_clock,
                                    state_->max_inline};
        if (state_->adapter)
            attributes.odp_caps = response.odp_caps;
        else
            detail::add_capabilities(attributes, features());
        return attributes;
    }

    /// The state of a port, as of now.
    PortAttributes query_port(std::uint8_t port = 1) const { return state_->query_port(port); }

    /// The address of the port in `peer`, for an AddressHandle. On RoCE it chooses the source GID.
    Address route_to(const Endpoint& peer, std::uint8_t port = 1) const {
        return detail::route_to(*state_, peer, port, std::nullopt);
    }

    /// In Mb/s, or 0 while the port is down.
    std::uint32_t port_speed(std::uint8_t port = 1) const {
        state_->require(Features::port_speed, "query the port's speed");
        return detail::speed_of(query_port(port));
    }

    /// An entry of a port's GID table.
    Gid gid(std::uint32_t index = 0, std::uint8_t port = 1) const {
        const std::string text = port_table_entry("gids", index, port);
        Gid gid;
        // Eight groups of four digits, with a colon after each.
        for (std::size_t i = 0; i < gid.bytes.size(); ++i)
            gid.bytes[i] =
                static_cast<std::uint8_t>(std::stoul(text.substr(i * 2 + i / 2, 2), nullptr, 16));
        return gid;
    }

    /// An entry of a port's P_Key table.
    std::uint16_t pkey(std::uint32_t index = 0, std::uint8_t port = 1) const {
        return static_cast<std::uint16_t>(
            std::stoul(port_table_entry("pkeys", index, port), nullptr, 16));
    }

    /// Readable when next_event() would not wait.
    int event_fd() const noexcept { return state_->async_events.get(); }

    /// The next asynchronous event, or nothing if none came in time. It needs no acknowledgment.
    std::optional<AsyncEvent> next_event(std::chrono::milliseconds timeout = forever) const {
        ib_uverbs_async_event_desc event{};
        const int error = detail::read_event(event_fd(), timeout, [&] {
            if (state_->adapter)
                return state_->adapter->read_async_event(event);
            return ::read(event_fd(), &event, sizeof(event)) < 0 ? errno : 0;
        });
        if (error == ETIMEDOUT)
            return std::nullopt;
        if (error != 0)
            state_->refuse(error, "read an asynchronous event");
        return AsyncEvent{static_cast<EventType>(event.event_type), event.element};
    }

    /// Why a request failed, from its completion's vendor_error. The key and the amount involved
    /// are given for as long as the module remembers them.
    std::string explain(std::uint32_t vendor_error) const {
        if (state_->adapter)
            return detail::describe_foreign_cause(vendor_error);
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

/// The cause in a vendor_error, without the details that only Device::explain() can add.
inline std::string explain(std::uint32_t vendor_error) {
    return detail::describe_cause(vendor_error, nullptr);
}

} // namespace softhca
