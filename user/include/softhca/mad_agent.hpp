// SPDX-License-Identifier: MIT
// Sends and receives the MADs of one class, through the HCA's umad device.
#pragma once

#include <softhca/detail/deadline.hpp>
#include <softhca/device.hpp>
#include <softhca/mad.hpp>

#include <endian.h>
#include <rdma/ib_user_mad.h>

#include <deque>
#include <map>

namespace softhca {

/// For making a MadAgent.
struct MadAgentOptions {
    /// By default 2 for the SA, and 1 for the other classes.
    std::optional<std::uint8_t> class_version{};
    /// The methods whose requests it receives. Each can have only one agent on a port.
    std::vector<MadMethod> serves{};
    /// For the classes from 0x30 to 0x4f.
    std::uint32_t oui = 0;
    /// The local port.
    std::uint8_t port = 1;
};

/// The end of a MAD that was posted, or the arrival of a request.
struct MadCompletion {
    /// timed_out if no response came; bad_message if `sent` was changed in flight, through a span
    /// that was kept. (What went out was the MAD as it was posted.)
    std::errc error{};
    /// What was posted. Empty for a request that arrived.
    Mad sent{};
    /// The response, or the request.
    Mad received{};
};

/// Timeouts, retries and RMPP are the kernel's.
///
/// Threads: one at a time.
class MadAgent {
public:
    /// Opens the umad device of a port, and registers for the class.
    MadAgent(const Device& device, MadClass type, const MadAgentOptions& options = {})
        : context_(detail::Internals::state(device)), file_(open_umad(device, options.port)),
          class_(type),
          version_(options.class_version.value_or(type == MadClass::subnet_administration ? 2 : 1)),
          oui_(options.oui) {
        ib_user_mad_reg_req2 request{};
        request.qpn = own_qp();
        request.rmpp_version = detail::has_rmpp(type);
        if (!options.serves.empty()) {
            request.mgmt_class = detail::raw(type);
            request.mgmt_class_version = version_;
            request.oui = oui_;
        }
        for (const MadMethod method : options.serves) {
            if (detail::raw(method) >= 128)
                refuse(EINVAL, "register a MAD agent", "it can serve requests, not responses");
            request.method_mask[detail::raw(method) / 64] |= 1ULL << detail::raw(method) % 64;
        }
        if (::ioctl(fd(), IB_USER_MAD_REGISTER_AGENT2, &request) < 0)
            refuse(errno, "register a MAD agent",
                   "another agent serves one of its methods, or the class, its version or the OUI "
                   "is not valid");
        agent_ = request.id;
    }

    /// Readable when a MAD has arrived or timed out. Before waiting for that, call next() until it
    /// returns nothing.
    int fd() const noexcept { return file_.get(); }

    /// A request whose data is zero. With RMPP, `data_size` may be more than one packet holds.
    Mad create(const MadRoute& route, MadMethod method, std::uint16_t attribute,
               std::uint32_t modifier = 0, std::size_t data_size = 0) const {
        Mad mad = blank(route, own_qp(), data_size);
        Mad::store(mad.bytes(), detail::mad_method, detail::raw(method));
        Mad::store(mad.bytes(), detail::mad_attribute, attribute);
        Mad::store(mad.bytes(), detail::mad_modifier, modifier);
        if (class_ == MadClass::directed_route) {
            mad.route_.lid = permissive_lid;
            Mad::store(mad.bytes(), detail::mad_directed_lids, permissive_lid);
            Mad::store(mad.bytes(), detail::mad_directed_lids + 2, permissive_lid);
        }
        return mad;
    }

    /// The response to a request that arrived.
    Mad create_response(const Mad& request, std::size_t data_size = 0) const {
        if (class_ == MadClass::directed_route)
            refuse(EOPNOTSUPP, "create a response", "the module answers directed-route MADs");
        const MadMethod asked = request.method();
        const MadMethod method = asked == MadMethod::set    ? MadMethod::get_response
                                 : asked == MadMethod::trap ? MadMethod::trap_repress
                                                            : MadMethod(detail::raw(asked) | 0x80);
        Mad mad =
            create(request.route(), method, request.attribute(), request.modifier(), data_size);
        mad.qp_ = request.qp_;
        Mad::store(mad.bytes(), detail::mad_tid, request.header<std::uint64_t>(detail::mad_tid));
        return mad;
    }

    /// Sends `mad` and keeps it until its completion. Returns its id(). After an error the MAD is
    /// still the caller's.
    std::uint32_t post(Mad&& mad) {
        const bool expects_response = !mad.is_response() && mad.route_.timeout.count() != 0;
        if (mad.management_class() != class_)
            refuse(EINVAL, "post a MAD", "it is not of the agent's class");
        if (!mad.is_response())
            Mad::store(mad.bytes(), detail::mad_tid, std::uint64_t{++last_id_});
        const std::uint32_t id = mad.id();
        write(mad, expects_response);

        const std::size_t hash = hash_of(mad);
        if (expects_response)
            in_flight_.emplace(id, InFlight{std::move(mad), hash});
        else
            ready_.push_back({.sent = std::move(mad)});
        return id;
    }

    /// Takes a request back, and forgets its response. Empty if it has completed.
    Mad cancel(std::uint32_t id) {
        auto entry = in_flight_.extract(id);
        return entry ? std::move(entry.mapped().mad) : Mad{};
    }

    /// The next completion, or nothing if none came in time.
    std::optional<MadCompletion> next(std::chrono::milliseconds timeout = forever) {
        const detail::Deadline deadline(timeout);
        while (ready_.empty())
            if (!receive() && !deadline.wait(fd()))
                return std::nullopt;
        MadCompletion completion = std::move(ready_.front());
        ready_.pop_front();
        return completion;
    }

    /// Posts a request and waits for its response, whose status is the caller's to check. Other
    /// completions are kept for next().
    Mad call(Mad&& request) {
        const std::uint16_t lid = request.route().lid;
        if (request.is_response() || request.route().timeout.count() == 0)
            refuse(EINVAL, "wait for a response", "the MAD expects none");
        const std::uint32_t id = post(std::move(request));
        while (in_flight_.contains(id))
            if (!receive())
                detail::Deadline(forever).wait(fd());
        MadCompletion completion = std::move(ready_.back());
        ready_.pop_back();
        if (!completion.received)
            refuse(ETIMEDOUT, fmt::format("query LID {}", lid), "no response came in time");
        return std::move(completion.received);
    }

private:
    static constexpr std::uint16_t permissive_lid = 0xffff;
    static constexpr std::uint32_t gsi_qkey = 0x80010000;

    struct InFlight {
        Mad mad;
        std::size_t hash;
    };

    static detail::Fd open_umad(const Device& device, std::uint8_t port) {
        const detail::Context& context = *detail::Internals::state(device);
        const std::string name = detail::uverbs_attribute(device.fd(), "ibdev");
        const std::string nodes = detail::hca_directory(name) + "/device/infiniband_mad/";
        for (const std::string& node : detail::list_directory(nodes)) {
            if (!node.starts_with("umad") ||
                detail::read_line(nodes + node + "/port") != std::to_string(port))
                continue;
            const std::string path = "/dev/infiniband/" + node;
            detail::Fd file(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
            const int error = errno;
            if (!file)
                context.refuse(error, "open " + path,
                               error == EACCES ? "MADs can manage the subnet, so by default only "
                                                 "root may send them"
                                               : "");
            return file;
        }
        if (!device.is_removed() && (port == 0 || port > context.port_count()))
            context.refuse(EINVAL, "open the umad device", context.ports_in_words());
        context.refuse(device.is_removed() ? ENODEV : ENOENT, "open the umad device",
                       "there is none; run 'modprobe ib_umad'");
    }

    static std::size_t hash_of(const Mad& mad) {
        const std::span bytes = mad.bytes();
        return std::hash<std::string_view>{}(
            {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    }

    [[noreturn]] void refuse(int error, std::string_view action,
                             std::string_view cause = {}) const {
        context_->refuse(error == EIO ? ENODEV : error, action, cause);
    }

    std::uint32_t own_qp() const noexcept { return detail::is_smp(class_) ? 0 : 1; }

    Mad blank(const MadRoute& route, std::uint32_t qp, std::size_t data_size) const {
        const std::size_t offset = detail::mad_data_offset(class_);
        const std::size_t room =
            detail::is_smp(class_) ? detail::smp_data_size : detail::mad_size - offset;
        if (data_size > (detail::has_rmpp(class_) ? INT_MAX - offset : room))
            refuse(EMSGSIZE, "create a MAD", "its class cannot carry so much data");
        if (route.timeout.count() < 0 || route.timeout.count() > INT_MAX)
            refuse(EINVAL, "create a MAD", "its timeout must be finite");

        Mad mad;
        mad.route_ = route;
        mad.qp_ = qp;
        mad.bytes_.resize(data_size > room ? offset + data_size : detail::mad_size);
        mad.bytes_[0] = std::byte{1};
        mad.bytes_[detail::mad_class] = std::byte{detail::raw(class_)};
        mad.bytes_[detail::mad_class_version] = std::byte{version_};
        if (detail::has_oui(class_))
            Mad::store(mad.bytes(), detail::mad_oui, oui_);
        if (data_size > room)
            mad.bytes_[detail::mad_rmpp_flags] = std::byte{1};
        return mad;
    }

    void write(const Mad& mad, bool expects_response) {
        ib_user_mad_hdr header{};
        header.id = agent_;
        if (expects_response) {
            header.timeout_ms = static_cast<std::uint32_t>(mad.route_.timeout.count());
            header.retries = mad.route_.retries;
        }
        header.qpn = htobe32(mad.qp_);
        header.qkey = htobe32(gsi_qkey);
        header.lid = htobe16(mad.route_.lid);
        header.sl = mad.route_.sl;
        header.pkey_index = mad.route_.pkey_index;

        packet_.resize(sizeof(header));
        std::memcpy(packet_.data(), &header, sizeof(header));
        packet_.insert(packet_.end(), mad.bytes_.begin(), mad.bytes_.end());
        if (::write(fd(), packet_.data(), packet_.size()) < 0)
            refuse(errno, "post a MAD",
                   errno == EINVAL ? "its LID, SL, P_Key index or path is not valid" : "");
    }

    /// Reads one packet, and queues the completion that it makes. False if there is none.
    bool receive() {
        ib_user_mad_hdr header{};
        packet_.resize(sizeof(header) + detail::mad_size);
        for (;;) {
            const auto size = ::read(fd(), packet_.data(), packet_.size());
            if (size < 0 && errno == EAGAIN)
                return false;
            if (size < 0 && errno != ENOSPC)
                refuse(errno, "receive a MAD");
            std::memcpy(&header, packet_.data(), sizeof(header));
            packet_.resize(size < 0 ? header.length : static_cast<std::size_t>(size));
            if (size >= 0)
                break;
        }

        Mad mad;
        mad.bytes_.assign(packet_.begin() + sizeof(header), packet_.end());
        mad.route_ = {be16toh(header.lid), header.sl, header.pkey_index};
        mad.qp_ = be32toh(header.qpn);
        if (header.status != 0 && !mad.is_response())
            complete(mad.id(), static_cast<std::errc>(header.status), {});
        else if (header.status == 0 && mad.bytes_.size() >= detail::mad_data_offset(class_))
            deliver(std::move(mad));
        return true;
    }

    void deliver(Mad mad) {
        const std::uint32_t id = mad.id();
        if (mad.is_response())
            complete(id, {}, std::move(mad));
        else
            ready_.push_back({.received = std::move(mad)});
    }

    void complete(std::uint32_t id, std::errc error, Mad response) {
        auto entry = in_flight_.extract(id);
        if (!entry)
            return;
        if (hash_of(entry.mapped().mad) != entry.mapped().hash)
            error = std::errc::bad_message;
        ready_.push_back({error, std::move(entry.mapped().mad), std::move(response)});
    }

    std::shared_ptr<detail::Context> context_;
    detail::Fd file_;
    MadClass class_;
    std::uint8_t version_;
    std::uint32_t oui_;
    std::uint32_t agent_ = 0;
    std::uint32_t last_id_ = 0;
    std::map<std::uint32_t, InFlight> in_flight_;
    std::deque<MadCompletion> ready_;
    std::vector<std::byte> packet_;
};

} // namespace softhca
