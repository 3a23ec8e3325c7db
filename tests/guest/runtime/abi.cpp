// SPDX-License-Identifier: MIT
// Versions, tail growth, and what only the runtime can ask for: DMASYNC and relaxed regions.
#include "support/loopback.hpp"

#include <catch2/catch.hpp>

#include <atomic>
#include <cstring>
#include <thread>

using namespace softhca;
using Catch::Contains;

namespace {

constexpr auto newer_minor = std::uint16_t{SOFTHCA_ABI_MINOR + 1};

/// What an HCA has until someone chooses.
Features usual_features() {
    return Features::all & ~Features::dmabuf & ~Features::containers &
           ~(host::is_linux(6, 2) ? Features::none : Features::flush);
}

int register_dmasync(const Loopback& loop) {
    return ERRNO_OF(loop.pd.register_memory(loop.memory.span(), Access::all, {.dmasync = true}));
}

/// Driver data as a runtime of another age would lay it out.
using Words = std::vector<std::uint64_t>;

detail::Buffer bytes_of(Words& words) {
    return {words.data(), words.size() * sizeof words[0]};
}

int register_with(const Loopback& loop, Words driver_data) {
    ib_uverbs_reg_mr request{};
    request.start = request.hca_va = loop.region.iova();
    request.length = 8;
    request.pd_handle = loop.pd.handle();
    ib_uverbs_reg_mr_resp response{};
    return detail::Internals::state(loop.device)
        ->driver->execute({IB_USER_VERBS_CMD_REG_MR, request, response, bytes_of(driver_data)});
}

int create_context_with(Words driver_data, detail::Buffer driver_response) {
    const auto file = detail::open_uverbs("softhca0");
    ib_uverbs_get_context request{};
    ib_uverbs_get_context_resp response{};
    const int error = detail::Driver(file.get(), {})
                          .execute({IB_USER_VERBS_CMD_GET_CONTEXT, request, response,
                                    bytes_of(driver_data), driver_response});
    if (!error)
        close(static_cast<int>(response.async_fd));
    return error;
}

/// There is one protocol for lanes, which an older minor does not have.
bool is_served_by_engine(Loopback& loop) {
    return !loop.writes_directly(loop.region.remote(64)) &&
           loop.write(loop.region.remote(64)).ok() &&
           std::string_view(loop.from.lane_refusal()).ends_with("older than 1.2");
}

} // namespace

TEST_CASE("each side uses only the minor version and features that both offered") {
    SECTION("the same age") {
        const Loopback loop{Device::open("softhca0")};
        CHECK(loop.device.abi_minor() == SOFTHCA_ABI_MINOR);
        CHECK(loop.device.features() == usual_features());
        CHECK(register_dmasync(loop) == 0);
    }
    SECTION("an older runtime") {
        Loopback loop{Device::open("softhca0", {.abi = {.minor_version = 0}})};
        CHECK(loop.device.abi_minor() == 0);
        CHECK(loop.device.features() == static_cast<Features>(SOFTHCA_FEATURE_DMASYNC - 1));
        CHECK(register_dmasync(loop) == EOPNOTSUPP);
        CHECK(register_with(loop, {0, SOFTHCA_MR_ATTR_DMASYNC}) == EOPNOTSUPP);
        CHECK(is_served_by_engine(loop));
    }
    SECTION("a newer runtime") {
        Loopback loop{Device::open(
            "softhca0", {.abi = {.minor_version = newer_minor, .features = ~Features::none}})};
        CHECK(loop.device.abi_minor() == SOFTHCA_ABI_MINOR);
        CHECK(loop.device.features() == usual_features());
        CHECK(loop.writes_directly(loop.region.remote(64)));
    }
    SECTION("an older module") {
        const host::SpareHca spare;
        CHECK(ERRNO_OF(spare.set("abi_minor", std::to_string(newer_minor))) == EINVAL);
        spare.set("abi_minor", "0");
        Loopback loop{Device::open(spare.name)};
        CHECK(loop.device.abi_minor() == 0);
        CHECK_FALSE(has(loop.device.features(), Features::dmasync));
        CHECK(register_dmasync(loop) == EOPNOTSUPP);
        CHECK(is_served_by_engine(loop));
    }
    SECTION("a runtime that asks for less") {
        const Loopback loop{Device::open("softhca0", {.abi = {.features = Features::ud}})};
        CHECK(loop.device.features() == Features::ud);
        CHECK(loop.device.mode() == Mode::kernel);
        CHECK(ERRNO_OF(SharedReceiveQueue{loop.pd}) == EOPNOTSUPP);
        CHECK(register_with(loop, {SOFTHCA_MR_RELAXED}) == EOPNOTSUPP);
        CHECK(ERRNO_OF(loop.pd.flush()) == EOPNOTSUPP);
    }
    SECTION("another major version") {
        const auto descriptors = host::open_descriptors();
        const auto failure = FAILURE_OF(Device::open("softhca0", {.abi = {.major_version = 7}}));
        CHECK(failure.error == EPROTO);
        CHECK_THAT(failure.message, Contains("version 7") &&
                                        Contains("version " + std::to_string(SOFTHCA_ABI_MAJOR)));
        CHECK(host::open_descriptors() == descriptors);
    }
}

TEST_CASE("requests and responses may be shorter or longer than the module's") {
    const Loopback loop{Device::open("softhca0")};
    CHECK(register_with(loop, {}) == 0);
    CHECK(register_with(loop, {0}) == 0);
    CHECK(register_with(loop, {0, SOFTHCA_MR_ATTR_DMASYNC}) == 0);
    CHECK(register_with(loop, {0, SOFTHCA_MR_ATTR_DMASYNC, 0, 0}) == 0);
    CHECK(register_with(loop, {0, 0, 0, 1ULL << 63}) == EOPNOTSUPP);

    INFO("unknown flags, reserved fields and unknown attributes");
    CHECK(register_with(loop, {1 << 30}) == EINVAL);
    CHECK(register_with(loop, {1ULL << 32}) == EINVAL);
    CHECK(register_with(loop, {0, 1ULL << 40}) == EINVAL);

    INFO("a response is cut to the caller's size");
    constexpr std::uint64_t version = SOFTHCA_ABI_MAJOR | SOFTHCA_ABI_MINOR << 16;
    constexpr std::uint64_t terms = version | std::uint64_t{SOFTHCA_MAX_INLINE} << 32;
    Words response(8, UINT64_MAX);
    CHECK(create_context_with({version, SOFTHCA_FEATURE_UD, 0}, {response.data(), 8}) == 0);
    CHECK(response[0] == terms);
    CHECK(response[1] == UINT64_MAX);
    CHECK(create_context_with({version, SOFTHCA_FEATURE_UD}, bytes_of(response)) == 0);
    CHECK(response[1] == SOFTHCA_FEATURE_UD);
    CHECK(create_context_with({version}, bytes_of(response)) == 0);
    CHECK(response[1] == 0);
    CHECK(create_context_with({version, 0, 1}, bytes_of(response)) == EOPNOTSUPP);
    CHECK(create_context_with({}, bytes_of(response)) == EPROTO);
}

TEST_CASE("the device page cannot be written") {
    const auto device = Device::open("softhca0");
    auto* const page = detail::Internals::state(device)->page.get();
    CHECK(mprotect(page, host::page, PROT_READ | PROT_WRITE) == -1);
    CHECK(errno == EACCES);
}

TEST_CASE("a write into a DMASYNC region is seen after earlier relaxed writes") {
    const auto mode = GENERATE(Mode::direct, Mode::doorbell, Mode::kernel);
    Loopback loop{Device::open("softhca0", {.mode = mode})};
    constexpr std::uint64_t rounds = 100;
    const auto size = static_cast<std::uint32_t>(loop.memory.size());
    const host::Pages data{size};
    std::atomic<std::uint64_t> flag = 0, checked = 0;
    const auto relaxed =
        loop.pd.register_memory(data.span(), Access::all | Access::relaxed_ordering);
    const MemoryRegion ordered{loop.pd, &flag, sizeof flag, Access::all, {.dmasync = true}};

    std::uint64_t stale = 0;
    std::jthread reader{[&] {
        for (std::uint64_t round = 1; round <= rounds; checked = round++) {
            host::await([&] { return flag == round; });
            for (auto at = size; at; at -= 64)
                stale += data.data()[at - 1] != static_cast<char>(round);
        }
    }};
    for (std::uint64_t round = 1; round <= rounds; ++round) {
        std::memset(loop.memory.data(), static_cast<int>(round), size);
        loop.from.batch()
            .write(loop.region.slice(0, size), relaxed.remote())
            .write(inline_data(&round, sizeof round), ordered.remote(), {.id = round})
            .submit()
            .check();
        REQUIRE(loop.next().ok());
        host::await([&] { return checked == round; });
    }
    reader.join();
    CHECK(stale == 0);
    CHECK((loop.from.direct_requests() > rounds) == (mode == Mode::direct));
}

TEST_CASE("relaxed regions live until a flush, which revokes them all at once") {
    const auto mode = GENERATE(Mode::direct, Mode::doorbell, Mode::kernel);
    Loopback loop{Device::open("softhca0", {.mode = mode})};
    constexpr std::size_t count = 8;
    const auto pinned = host::pinned_bytes();

    const auto use_and_deregister = [&](bool relaxed) {
        std::vector<RemoteAddress> places;
        for (std::size_t i = 1; i <= count; ++i) {
            const auto region = loop.pd.register_memory(
                loop.memory.span().subspan(i * host::page, 8), Access::all, {.relaxed = relaxed});
            places.push_back(region.remote());
            CHECK(loop.writes_directly(places.back()) == (mode == Mode::direct));
        }
        return places;
    };
    const auto kept =
        loop.pd.register_memory(loop.memory.span().first(64), Access::all, {.relaxed = true});
    const host::Counter revocations{"softhca0", "key_revocations"};
    const auto places = use_and_deregister(true);
    CHECK(revocations() == 0);
    CHECK(host::pinned_bytes() == pinned + (count + 1) * host::page);
    CHECK(loop.write(places[0]).ok());

    loop.pd.flush();
    loop.pd.flush();
    CHECK(revocations() == 1);
    CHECK(host::pinned_bytes() == pinned + host::page);
    CHECK(loop.write(kept.remote(8)).ok());
    loop.memory.data()[0] = 1;
    for (const auto place : {places.front(), places.back()}) {
        CHECK(loop.write(place).status == Status::remote_access_error);
        loop.connect();
    }
    CHECK(loop.memory.data()[host::page] + loop.memory.data()[count * host::page] == 0);

    INFO("ordinary regions cost a revocation each");
    use_and_deregister(false);
    CHECK(revocations() == 1 + count);

    INFO("freeing a PD flushes it");
    ProtectionDomain other{loop.device};
    other.register_memory(loop.memory.span(), Access::all, {.relaxed = true});
    CHECK_FALSE(other.destroy());
    CHECK(host::pinned_bytes() == pinned + host::page);
}
