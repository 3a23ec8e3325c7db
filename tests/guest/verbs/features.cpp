// SPDX-License-Identifier: MIT
// The per-HCA mask: a masked feature is not advertised and gives EOPNOTSUPP.
#include "support/verbs/rig.hpp"

using namespace verbs;

namespace {

struct Feature {
    const char* name;
    /// Null if no attribute speaks of it.
    bool (*advertised)(const ibv_device_attr& device);
    void (*use)(const Node& node);
};

const Feature features[] = {
    {"ud", nullptr, [](const Node& node) { node.make_qp({.type = IBV_QPT_UD}); }},
    {"uc", nullptr, [](const Node& node) { node.make_qp({.type = IBV_QPT_UC}); }},
    {"srq", [](const ibv_device_attr& device) { return device.max_srq || device.max_srq_wr; },
     [](const Node& node) { node.pd->create_srq({}); }},
    {"xrc",
     [](const ibv_device_attr& device) { return bool(device.device_cap_flags & IBV_DEVICE_XRC); },
     [](const Node& node) { node.context->open_xrcd(-1, O_CREAT); }},
    {"xrc", nullptr,
     [](const Node& node) {
         node.make_qp({.type = IBV_QPT_XRC_SEND, .cap = {1, 0, 1, 0, 0}});
     }},
    {"atomics", [](const ibv_device_attr& device) { return device.atomic_cap != IBV_ATOMIC_NONE; },
     [](const Node& node) {
         const auto qp = node.make_qp();
         bring_up(*qp, IBV_QPT_RC, {node.lid, qp->number()});
         post(*qp, add_wr(1, node.at(0, 8), node.remote(8), 1));
     }},
    {"mw",
     [](const ibv_device_attr& device) {
         return device.max_mw ||
                device.device_cap_flags & (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
     },
     [](const Node& node) { node.pd->create_window(IBV_MW_TYPE_1); }},
    {"multicast", [](const ibv_device_attr& device) { return device.max_mcast_grp != 0; },
     [](const Node& node) {
         const auto qp = node.make_qp({.type = IBV_QPT_UD});
         qp->attach({{0xff, 0x12}}, 0xc001);
         qp->detach({{0xff, 0x12}}, 0xc001);
     }},
    {"timestamps", nullptr,
     [](const Node& node) { node.context->create_cq({.timestamps = true}); }},
    {"resize_cq", nullptr, [](const Node& node) { node.send_cq->resize(512); }},
    {"rereg_mr", nullptr, [](const Node& node) { node.mr->reregister({.access = full_access}); }},
    {"odp", nullptr,
     [](const Node& node) {
         node.pd->register_memory(node.memory.data(), 8, IBV_ACCESS_ON_DEMAND);
     }},
    {"resize_srq",
     [](const ibv_device_attr& device) {
         return bool(device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE);
     },
     [](const Node& node) { node.pd->create_srq({})->resize(100); }},
};

} // namespace

TEST_CASE("a masked feature is neither advertised nor usable in later contexts") {
    static const host::SpareHca spare;
    const Each setting{Each::api_mode};
    spare.set("features", "all");
    const Node earlier{setting, spare.name};

    for (const auto& feature : features) {
        CAPTURE(feature.name);
        spare.set("features", std::string{"all -"} + feature.name);
        const Node later{setting, spare.name};
        CHECK(ERRNO_OF(feature.use(later)) == EOPNOTSUPP);
        CHECK(ERRNO_OF(feature.use(earlier)) == 0);
        if (feature.advertised)
            CHECK_FALSE(feature.advertised(later.context->query_device()));
    }

    spare.set("features", "all");
    for (const auto& feature : features)
        CHECK((!feature.advertised || feature.advertised(earlier.context->query_device())));
}

TEST_CASE("an HCA without the direct path or mapped rings still carries traffic") {
    static const host::SpareHca spare;
    const Each setting{Each::api_only};
    spare.set("features", "all");
    const auto writes = [](const Pair& pair) {
        for (std::uint64_t id = 0; id < 8; ++id)
            REQUIRE(pair.a.run(write_wr(id, {pair.a.at(0, 8)}, pair.b.remote(0))) == success);
    };

    INFO("a live lane is revoked");
    const Pair warmed{setting.on(spare.name)};
    spare.set("features", "-direct");
    writes(warmed);
    CHECK(warmed.took_lane(0));

    spare.set("features", "all -mapped_rings");
    const auto mappings = host::shared_mappings();
    const Pair unmapped{setting.on(spare.name), {.warm = false}};
    writes(unmapped);
    CHECK(unmapped.took_lane(0));
    // Only the device page of each context.
    CHECK(host::shared_mappings() == mappings + 2);

    CHECK(ERRNO_OF(spare.set("features", "-nonsense")) == EINVAL);
}

TEST_CASE("a list takes the lane, or else one call into the engine") {
    const Each setting{Each::api_mode};
    const Pair pair{setting};
    const host::Counter doorbells{setting.first, "doorbells"};
    const host::Counter engine{setting.first, "engine_requests"};
    const host::Counter bytes{setting.first, "direct_bytes"};

    const auto write = [&](std::uint64_t id) {
        return write_wr(id, {pair.a.at(0, 100)}, pair.b.remote(0));
    };
    pair.a.post({write(1), write(2), write(3)});
    CHECK(pair.a.sent(3) == series(1, 3));
    CHECK(pair.took_lane(3));
    CHECK(bytes() == (setting.mode == Mode::direct ? 300 : 0));
    CHECK(engine() == (setting.mode == Mode::direct ? 0 : 3));
    CHECK(doorbells() == (setting.mode == Mode::direct ? 0 : 1));
}
