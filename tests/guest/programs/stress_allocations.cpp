// SPDX-License-Identifier: MIT
// Runs each command again and again, failing its first allocation or copy of user memory, then its
// second, and so on, until it runs undisturbed. Needs a kernel with fault injection.
#include <support/stress/raw.hpp>

#include <softhca/cm.h>

#include <optional>

namespace {

using namespace stress;
using namespace stress::raw;

using softhca::detail::handle_attribute;
using softhca::detail::input_attribute;
using softhca::detail::output_attribute;

using Action = std::function<void()>;

/// Runs `action` with its nth fault point failing. Returns whether it had that many.
bool disturb(unsigned nth, const Action& action, int& error) {
    static const Fd file(must(::open("/proc/thread-self/fail-nth", O_RDWR), "fail-nth"));
    const std::string text = std::to_string(nth);
    must(::pwrite(file.get(), text.data(), text.size(), 0), "arm");
    error = refusal_of(action);
    // These two copy user memory themselves, and fail if the fault is still to come.
    char left = 0;
    const bool struck = ::pread(file.get(), &left, 1, 0) == 1 && left == '0';
    [[maybe_unused]] const auto disarmed = ::pwrite(file.get(), "0", 1, 0);
    return struck;
}

/// `prepare` runs undisturbed before each try.
void exhaust(
    std::string_view name, const Action& action, const Action& prepare = [] {}) {
    unsigned refusals = 0;
    unsigned nth = 1;
    int error = 0;
    for (; prepare(), disturb(nth, action, error); ++nth) {
        refusals += error != 0;
        expect(error == 0 || error == ENOMEM || error == EFAULT || error == EOPNOTSUPP,
               "{} gave '{}' for fault {}", name, std::strerror(error), nth);
    }
    expect_errno(error, 0, name);
    expect(nth > 1, "{} met no fault: is injection enabled?", name);
    fmt::print("{}: {} faults, {} refusals\n", name, nth - 1, refusals);
}

/// An XRC receive QP is left out. If ib_core's own allocation for it fails, create_xrc_qp_user()
/// keeps a reference to the domain, whatever the driver. The module's part is that of any QP.
void objects(const Arguments&) {
    Fd file;
    exhaust(
        "get_context", [&] { Context(std::move(file), all_features); },
        [&] { file = softhca::detail::open_uverbs("softhca0"); });

    for (const std::uint64_t features :
         {all_features, all_features ^ SOFTHCA_FEATURE_MAPPED_RINGS}) {
        const Pages memory(16 * kib);
        Context context("softhca0", features);
        const std::uint32_t pd = context.alloc_pd();
        const std::uint32_t xrcd = context.open_xrcd();
        const Queue cq = context.create_cq(16);
        const Region region = context.reg_mr(pd, memory.span(), 0);
        Qp qp;

        exhaust("alloc_pd", [&] { context.alloc_pd(); });
        exhaust("open_xrcd", [&] { context.open_xrcd(); });
        exhaust("create_ah", [&] { context.create_ah(pd); });
        exhaust("reg_mr", [&] { context.reg_mr(pd, memory.span()); });
        exhaust("rereg_mr", [&] {
            context.rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS,
                             pd, all_access);
        });
        exhaust("alloc_mw", [&] { context.alloc_mw(pd, IBV_MW_TYPE_2); });
        exhaust("create_cq", [&] { context.create_cq(1024); });
        exhaust("resize_cq", [&] { context.resize_cq(cq, 1024); });
        exhaust("create_srq", [&] { context.create_srq(pd, 16); });
        exhaust("create_xsrq", [&] { context.create_srq(pd, 16, xrcd, cq.handle); });
        exhaust("create_qp", [&] { context.create_qp(pd, cq.handle); });

        const Action fresh_qp = [&] { qp = context.create_qp(pd, cq.handle); };
        exhaust(
            "modify_qp",
            [&] {
                context.connect(qp, {context.lid(), qp.number});
            },
            fresh_qp);
        exhaust(
            "destroy_qp", [&] { context.destroy(IB_USER_VERBS_CMD_DESTROY_QP, qp.handle); },
            fresh_qp);
        qp = context.create_qp(pd, cq.handle, {.type = IBV_QPT_UD});
        std::uint8_t group = 0;
        exhaust("attach_mcast",
                [&] { context.multicast(IB_USER_VERBS_CMD_ATTACH_MCAST, qp, ++group); });
    }
}

void lanes(const Arguments&) {
    Pair pair;
    const End& near = pair.near;
    exhaust("grant", [&] { near.grant(near.qp); });
    pair.open_lane();
    exhaust("new_set", [&] { near.set(); });
    exhaust("attach", [&] {
        const Ring window =
            near.map_window(near.qp, SOFTHCA_WINDOW_REMOTE_KEY, pair.far.region.key);
        ++window.bytes()[0];
    });

    Ring window;
    exhaust(
        "a fault on a revoked window", [&] { shared(window.bytes()[1]) = 1; },
        [&] {
            check(near.control(SOFTHCA_IOCTL_RESUME_SET, near.set()), "resume_set");
            window = near.map_window(near.qp, SOFTHCA_WINDOW_REMOTE_KEY, pair.far.region.key);
            pair.open_lane();
        });
    expect(pair.far.memory.data()[1] == 0, "a revoked window reached its region");
}

/// A reliable request succeeds, once, whichever allocation of the engine fails.
void requests(const Arguments&) {
    Pair pair({.depth = 256}, 160 * kib);
    End& near = pair.near;
    End& far = pair.far;
    const auto perform = [&](const Request& request) {
        const int status = near.perform(near.qp, request).status;
        expect(status == IBV_WC_SUCCESS, "a request failed with status {}", status);
    };

    std::uint8_t byte = 0;
    for (const softhca_opcode opcode : {SOFTHCA_OP_SEND, SOFTHCA_OP_WRITE, SOFTHCA_OP_READ}) {
        const bool reads = opcode == SOFTHCA_OP_READ;
        exhaust(
            fmt::format("opcode {}", static_cast<int>(opcode)),
            [&] {
                perform(make_request(opcode, near.region.whole(), far.region));
                expect(is_all((reads ? near : far).memory.span(), byte), "the data is wrong");
            },
            [&] {
                (reads ? far : near).memory.fill(++byte);
                if (opcode == SOFTHCA_OP_SEND)
                    Context::post_receive(far.qp.rq, far.region.whole());
            });
    }

    far.memory.fill(0);
    Request add =
        make_request(SOFTHCA_OP_FETCH_ADD, {near.region.address, 8, near.region.key}, far.region);
    add.entry.rc.remote.compare_add = 1;
    std::uint8_t adds = 0;
    exhaust("fetch_add", [&] {
        perform(add);
        expect(near.memory.data()[0] == adds++, "an atomic ran twice");
    });
}

/// One connection between two contexts, made and ended a method at a time.
class Handshake {
public:
    using Step = void (Handshake::*)();

    Handshake(End& active, End& passive)
        : active_(active), passive_(passive),
          active_qp_(active.create_qp(active.pd, active.cq.handle).handle),
          passive_qp_(passive.create_qp(passive.pd, passive.cq.handle).handle) {}

    void listen() {
        softhca_cm_listen_req request{SOFTHCA_CM_ANY_SERVICE, 1, IBV_QPT_RC, {}};
        listener_ = create(passive_, SOFTHCA_METHOD_CM_LISTEN,
                           {input_attribute(SOFTHCA_ATTR_CM_REQUEST, request),
                            output_attribute(SOFTHCA_ATTR_CM_SERVICE_ID, service_)});
    }

    void connect() {
        softhca_cm_connect_req request{service_, {}, passive_.lid(), 0, 60000, {}};
        client_ = create(active_, SOFTHCA_METHOD_CM_CONNECT,
                         {handle_attribute(SOFTHCA_ATTR_CM_QP, active_qp_),
                          input_attribute(SOFTHCA_ATTR_CM_REQUEST, request)});
    }

    void take() { server_ = create(passive_, SOFTHCA_METHOD_CM_TAKE, {id(listener_)}); }

    void accept() {
        softhca_cm_offer offer{};
        std::array attributes{id(server_), handle_attribute(SOFTHCA_ATTR_CM_QP, passive_qp_),
                              input_attribute(SOFTHCA_ATTR_CM_REQUEST, offer)};
        passive_.call(SOFTHCA_OBJECT_CM, SOFTHCA_METHOD_CM_ACCEPT, attributes);
    }

    void establish() { call_on_client(SOFTHCA_METHOD_CM_ESTABLISH); }
    void disconnect() { call_on_client(SOFTHCA_METHOD_CM_DISCONNECT); }
    void reject() { call_on_client(SOFTHCA_METHOD_CM_REJECT); }

    /// Runs a step, and waits for the message that it sends.
    void advance(Step step) {
        (this->*step)();
        if (step != &Handshake::connect && step != &Handshake::accept)
            return;
        pollfd event{(step == &Handshake::connect ? listener_ : client_).get(), POLLIN, 0};
        wait_until("a CM message arrives", [&] { return ::poll(&event, 1, 100) == 1; });
    }

private:
    static ib_uverbs_attr id(const Fd& file) {
        return handle_attribute(SOFTHCA_ATTR_CM_ID, static_cast<std::uint64_t>(file.get()));
    }

    static Fd create(const Context& context, unsigned method,
                     std::vector<ib_uverbs_attr> attributes) {
        attributes.push_back(handle_attribute(SOFTHCA_ATTR_CM_NEW_ID, 0));
        context.call(SOFTHCA_OBJECT_CM, method, attributes);
        return Fd(static_cast<int>(attributes.back().data));
    }

    void call_on_client(unsigned method) const {
        std::array attributes{id(client_)};
        active_.call(SOFTHCA_OBJECT_CM, method, attributes);
    }

    End& active_;
    End& passive_;
    std::uint32_t active_qp_;
    std::uint32_t passive_qp_;
    std::uint64_t service_ = 0;
    Fd listener_;
    Fd client_;
    Fd server_;
};

void connections(const Arguments&) {
    // Each with the number of steps, from the first on, that come before it.
    const std::tuple<const char*, Handshake::Step, std::size_t> steps[] = {
        {"listen", &Handshake::listen, 0},       {"connect", &Handshake::connect, 1},
        {"take", &Handshake::take, 2},           {"accept", &Handshake::accept, 3},
        {"establish", &Handshake::establish, 4}, {"disconnect", &Handshake::disconnect, 5},
        {"reject", &Handshake::reject, 4},
    };
    End active("softhca0");
    End passive("softhca1");
    std::optional<Handshake> handshake;
    for (const auto& step : steps) {
        exhaust(
            std::get<0>(step), [&] { (*handshake.*std::get<1>(step))(); },
            [&] {
                handshake.emplace(active, passive);
                for (const auto& earlier : std::span(steps).first(std::get<2>(step)))
                    handshake->advance(std::get<1>(earlier));
            });
    }
}

} // namespace

int main(int argc, char** argv) {
    return dispatch(argc, argv,
                    {{"objects", objects},
                     {"lanes", lanes},
                     {"requests", requests},
                     {"connections", connections}});
}
