// SPDX-License-Identifier: MIT
// The module's methods, called as no well-behaved program would call them.
#include "support.hpp"

#include <deque>
#include <map>
#include <random>

using namespace cm_test;
using detail::Fd;

namespace {

/// A method call under construction.
struct Call {
    Call(const Device& on, unsigned id) : device(on), method(id) {}

    Call& handle(unsigned id, std::int64_t value) {
        attributes.push_back(detail::handle_attribute(id, static_cast<std::uint64_t>(value)));
        return *this;
    }

    Call& input(unsigned id, detail::Buffer buffer) {
        attributes.push_back(detail::input_attribute(id, buffer));
        return *this;
    }

    Call& id(int fd) { return handle(SOFTHCA_ATTR_CM_ID, fd); }
    Call& qp(std::uint32_t value) { return handle(SOFTHCA_ATTR_CM_QP, value); }
    Call& request(detail::Buffer buffer) { return input(SOFTHCA_ATTR_CM_REQUEST, buffer); }

    int run() {
        return detail::Internals::state(device)->driver->method(SOFTHCA_OBJECT_CM, method,
                                                                attributes);
    }

    int create(Fd& created) {
        const int error = handle(SOFTHCA_ATTR_CM_NEW_ID, 0).run();
        created = Fd(error == 0 ? static_cast<int>(attributes.back().data) : -1);
        return error;
    }

    const Device& device;
    unsigned method;
    std::vector<ib_uverbs_attr> attributes{};
};

softhca_cm_connect_req request_for(const Device& peer, ServiceId id) {
    softhca_cm_connect_req request{};
    request.service_id = id;
    request.lid = peer.query_port().lid;
    request.timeout_ms = static_cast<std::uint32_t>(patience.count());
    return request;
}

Fd connect_raw(const Device& device, const QueuePair& qp, softhca_cm_connect_req request) {
    Fd id;
    REQUIRE(Call(device, SOFTHCA_METHOD_CM_CONNECT).qp(qp.handle()).request(request).create(id) ==
            0);
    return id;
}

softhca_cm_event event_of(const Fd& id) {
    softhca_cm_event event{};
    REQUIRE(host::readable(id.get(), patience));
    REQUIRE(read(id.get(), &event, sizeof(event)) == sizeof(event));
    return event;
}

/// Random calls, most of them nearly right, on ids and QPs of three contexts.
class Fuzzer {
public:
    explicit Fuzzer(unsigned seed) : random_(seed) {
        for (const char* name : {"softhca0", "softhca1", "softhca1"}) {
            const Device& device = devices_.emplace_back(Device::open(name));
            for (const QpType type : {QpType::rc, QpType::rc, QpType::uc, QpType::ud})
                qps_.emplace_back(device, type);
        }
    }

    void step() {
        Held& held = ids_[below(ids_.size())];
        const std::size_t context = below(10) == 0 || !held.fd ? below(3) : held.context;
        const auto method = static_cast<unsigned>(SOFTHCA_METHOD_CM_LISTEN + below(7));
        softhca_cm_event event{};
        if (below(40) == 0)
            held.fd = {};
        else if (below(3) != 0)
            call(context, method, held);
        else if (read(held.fd.get(), &event, sizeof(event)) > 0)
            REQUIRE(event.type < SOFTHCA_CM_EVENT_REMOVED);
    }

    /// How often each method has succeeded.
    std::map<unsigned, unsigned> successes;

private:
    struct Held {
        Fd fd;
        std::size_t context = 0;
    };

    std::size_t below(std::size_t limit) { return random_() % limit; }

    template <class Request>
    void add_request(Call& call, const Request& request) {
        bytes_ = {};
        std::memcpy(bytes_.data(), &request, sizeof(request));
        if (below(8) == 0)
            bytes_[below(sizeof(request) + 8)] = static_cast<std::uint8_t>(random_());
        call.request({bytes_.data(), below(12) == 0 ? below(bytes_.size()) : sizeof(request)});
    }

    void call(std::size_t context, unsigned method, const Held& held) {
        Call call(devices_[context], method);
        // Services 1 to 4 go with the context's four QPs.
        const std::size_t kind = below(4);
        const QueuePair& qp = qps_[context * 4 + kind].qp;
        const bool listens = method == SOFTHCA_METHOD_CM_LISTEN;
        const bool connects = method == SOFTHCA_METHOD_CM_CONNECT;
        const bool accepts = method == SOFTHCA_METHOD_CM_ACCEPT;
        const bool creates = listens || connects || method == SOFTHCA_METHOD_CM_TAKE;

        if (listens)
            add_request(call, softhca_cm_listen_req{kind + 1, 3, detail::raw(qp.type()), {}});
        else if (connects)
            add_request(call, request_for(devices_[below(3)], kind + 1));
        else
            call.id(held.fd.get());
        if (accepts)
            add_request(call, softhca_cm_offer{});
        if (connects || accepts)
            call.qp(below(10) == 0 ? static_cast<std::uint32_t>(below(20)) : qp.handle());
        if (below(4) == 0)
            call.input(SOFTHCA_ATTR_CM_DATA, {data_.data(), below(data_.size())});

        Fd created;
        const int error = creates ? call.create(created) : call.run();
        if (!listens && !connects && held.context != context)
            REQUIRE(error == EBADF);
        successes[method] += error == 0;
        if (created)
            keep(std::move(created), context);
    }

    void keep(Fd fd, std::size_t context) {
        const auto is_spent = [](const Held& held) {
            pollfd wanted{held.fd.get(), 0, 0};
            return !held.fd || poll(&wanted, 1, 0) == 1;
        };
        const auto spent = std::find_if(ids_.begin(), ids_.end(), is_spent);
        Held& place = spent != ids_.end() ? *spent : ids_[below(ids_.size())];
        place = Held{std::move(fd), context};
    }

    std::mt19937 random_;
    std::deque<Device> devices_;
    std::deque<LoneQp> qps_;
    std::array<Held, 32> ids_{};
    std::array<std::uint8_t, 64> bytes_{};
    std::array<std::uint8_t, 300> data_{};
};

void fuzz(const Subnet& subnet, unsigned seed, int steps) {
    CAPTURE(seed);
    Pair bystander = subnet.pair();
    const std::size_t descriptors = host::open_descriptors();
    {
        Fuzzer fuzzer(seed);
        for (int step = 0; step < steps; ++step)
            fuzzer.step();
        for (const unsigned method :
             {SOFTHCA_METHOD_CM_LISTEN, SOFTHCA_METHOD_CM_CONNECT, SOFTHCA_METHOD_CM_TAKE})
            CHECK(fuzzer.successes[method] > 0);
    }
    CHECK(host::open_descriptors() == descriptors);
    CHECK(bystander.client.update() == ConnectionState::established);
    CHECK(works(bystander));
    CHECK(listen(subnet.far, 1));
}

} // namespace

TEST_CASE_METHOD(Subnet, "An id serves only its own context, and only in the right state") {
    const auto other = Device::open("softhca1");
    Pair both = pair();
    Fd id;
    CHECK(Call(other, SOFTHCA_METHOD_CM_TAKE).id(listener.fd()).create(id) == EBADF);
    CHECK(Call(other, SOFTHCA_METHOD_CM_DISCONNECT).id(both.server.fd()).run() == EBADF);
    CHECK(Call(far, SOFTHCA_METHOD_CM_DISCONNECT).id(far.event_fd()).run() == EBADF);
    CHECK(Call(far, SOFTHCA_METHOD_CM_TAKE).id(listener.fd()).create(id) == EAGAIN);
    CHECK(Call(far, SOFTHCA_METHOD_CM_TAKE).id(both.server.fd()).create(id) == EINVAL);
    for (const unsigned method : {SOFTHCA_METHOD_CM_ESTABLISH, SOFTHCA_METHOD_CM_REJECT}) {
        CHECK(Call(far, method).id(listener.fd()).run() == EINVAL);
        CHECK(Call(far, method).id(both.server.fd()).run() == EINVAL);
    }
    CHECK(Call(far, SOFTHCA_METHOD_CM_DISCONNECT).id(listener.fd()).run() == EINVAL);

    auto request = request_for(near, service);
    CHECK(Call(other, SOFTHCA_METHOD_CM_CONNECT)
              .qp(both.server.qp().handle())
              .request(request)
              .create(id) == ENOENT);
    CHECK(works(both));
}

TEST_CASE_METHOD(Subnet, "Requests may be short or long, but what is unknown must be zero") {
    struct {
        softhca_cm_listen_req known{any_service, 1, detail::raw(QpType::rc), {}};
        std::uint64_t newer = 0;
    } request;
    Fd id;
    const auto listen_with = [&](const Device& device, std::size_t size) {
        return Call(device, SOFTHCA_METHOD_CM_LISTEN).request({&request, size}).create(id);
    };
    CHECK(listen_with(far, sizeof(request)) == 0);
    CHECK(listen_with(far, offsetof(softhca_cm_listen_req, reserved)) == 0);
    CHECK(listen_with(Device::open("softhca1", {.abi = {.features = ~Features::cm}}),
                      sizeof(request)) == EOPNOTSUPP);
    request.newer = 1;
    CHECK(listen_with(far, sizeof(request)) == EOPNOTSUPP);
    request.known.reserved[2] = 1;
    CHECK(listen_with(far, sizeof(request.known)) == EINVAL);
}

TEST_CASE_METHOD(Subnet, "An id's file gives its events in order, and then ends") {
    const LoneQp lone(near, QpType::rc);
    const Fd id = connect_raw(near, lone.qp, request_for(far, service));
    softhca_cm_event event{};
    CHECK((read(id.get(), &event, sizeof(event)) == -1 && errno == EAGAIN));

    Connection server = next_request(listener).begin_accept();
    server.update();
    REQUIRE(host::readable(id.get(), patience));
    const host::Pages forbidden(host::page, PROT_NONE);
    CHECK((read(id.get(), forbidden.data(), sizeof(event)) == -1 && errno == EFAULT));
    CHECK((read(id.get(), &event, 8) == -1 && errno == EINVAL));
    event = event_of(id);
    CHECK(event.type == SOFTHCA_CM_EVENT_REPLY);
    CHECK(event.port == 1);
    CHECK(event.service_id == service);
    CHECK(event.peer.qp_number == server.qp().number());

    REQUIRE(Call(near, SOFTHCA_METHOD_CM_ESTABLISH).id(id.get()).run() == 0);
    REQUIRE(Call(near, SOFTHCA_METHOD_CM_DISCONNECT).id(id.get()).run() == 0);
    CHECK(event_of(id).type == SOFTHCA_CM_EVENT_DISCONNECTED);
    CHECK(read(id.get(), &event, sizeof(event)) == 0);
    CHECK(Call(near, SOFTHCA_METHOD_CM_DISCONNECT).id(id.get()).run() == ENOTCONN);
    CHECK(server.wait_for_disconnect(patience));
}

TEST_CASE_METHOD(Subnet, "Closing a context ends its ids") {
    Pair both = pair();
    const Fd copy(dup(listener.fd()));
    far = {};
    CHECK(event_of(copy).type == SOFTHCA_CM_EVENT_REMOVED);
    CHECK(both.client.wait_for_disconnect(patience));
    CHECK(listen(Device::open("softhca1"), service));
}

TEST_CASE_METHOD(Subnet, "Random calls harm no one else") {
    fuzz(*this, 1, 6000);
}

TEST_CASE_METHOD(Subnet, "Many random calls harm no one else", "[.slow]") {
    fuzz(*this, GENERATE(range(2U, 6U)), 40'000);
}

TEST_CASE_METHOD(Subnet, "The module gives up on a peer that does not answer", "[.slow]") {
    const LoneQp lone(near, QpType::rc);
    auto request = request_for(far, service);
    request.timeout_ms = 1000;
    CHECK(event_of(connect_raw(near, lone.qp, request)).type == SOFTHCA_CM_EVENT_TIMED_OUT);
}

TEST_CASE("An HCA has its advertised number of ids, and no more", "[.slow]") {
    const rlimit many{2 * SOFTHCA_CM_MAX_IDS, 2 * SOFTHCA_CM_MAX_IDS};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &many) == 0);
    const host::SpareHca spare;
    const auto device = Device::open(spare.name);
    std::vector<Listener> listeners(SOFTHCA_CM_MAX_IDS);
    for (Listener& listener : listeners)
        listener = listen(device, any_service);
    CHECK(ERRNO_OF(listen(device, any_service)) == ENOSPC);
    const auto other = Device::open("softhca0");
    CHECK(rejection_of([&] { connect(other, device, listeners[0].service()); }).reason() ==
          RejectReason::no_resources);
    listeners.pop_back();
    CHECK(listen(device, any_service));
    spare.remove();
}
