// SPDX-License-Identifier: MIT
// Usage: ucx_verify TRANSPORT HCA HCA
// Runs UCX's tag, put, get and atomic operations from one HCA to another, and checks every byte.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>
#include <ucp/api/ucp.h>

namespace {

using Bytes = std::vector<std::uint8_t>;
constexpr std::size_t largest = 1 << 20;
constexpr ucp_request_param_t plain{};

void expect(bool good, std::string_view what) {
    if (good)
        return;
    fmt::print(stderr, "ucx_verify: failed: {}\n", what);
    std::_Exit(1);
}

void check(ucs_status_t status, std::string_view what) {
    expect(status == UCS_OK, fmt::format("{}: {}", what, ucs_status_string(status)));
}

class Side {
public:
    Side(const char* transport, const std::string& hca) {
        ucp_config_t* config = nullptr;
        check(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
        check(ucp_config_modify(config, "TLS", transport), "choosing the transport");
        check(ucp_config_modify(config, "NET_DEVICES", (hca + ":1").c_str()), "choosing the HCA");
        ucp_params_t params{};
        params.field_mask = UCP_PARAM_FIELD_FEATURES;
        params.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
        check(ucp_init(&params, config, &context), "ucp_init");
        ucp_config_release(config);
        const ucp_worker_params_t defaults{};
        check(ucp_worker_create(context, &defaults, &worker), "ucp_worker_create");
    }
    Side(const Side&) = delete;
    Side& operator=(const Side&) = delete;
    ~Side() {
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
    }

    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
};

// An endpoint from one side to the other, with a key to the other's memory.
class Link {
public:
    Link(Side& from, Side& to) : from_(from), to_(to) {
        ucp_address_t* address = nullptr;
        std::size_t size = 0;
        check(ucp_worker_get_address(to.worker, &address, &size), "ucp_worker_get_address");
        ucp_ep_params_t endpoint{};
        endpoint.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        endpoint.address = address;
        check(ucp_ep_create(from.worker, &endpoint, &ep_), "ucp_ep_create");
        ucp_worker_release_address(to.worker, address);

        ucp_mem_map_params_t map{};
        map.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                         UCP_MEM_MAP_PARAM_FIELD_FLAGS;
        // This lets UCX register it on demand, if its settings allow that.
        map.flags = UCP_MEM_MAP_NONBLOCK;
        map.address = target_.data();
        map.length = target_.size();
        check(ucp_mem_map(to.context, &map, &memory_), "ucp_mem_map");
        void* packed = nullptr;
        check(ucp_rkey_pack(to.context, memory_, &packed, &size), "ucp_rkey_pack");
        check(ucp_ep_rkey_unpack(ep_, packed, &key_), "ucp_ep_rkey_unpack");
        ucp_rkey_buffer_release(packed);
    }
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() {
        ucp_rkey_destroy(key_);
        wait(ucp_ep_close_nbx(ep_, &plain), "closing");
        ucp_mem_unmap(to_.context, memory_);
    }

    void transfer(std::size_t size) {
        const auto note = [size](const char* what) {
            return fmt::format("{} of {} bytes", what, size);
        };
        Bytes sent = random_bytes(size), received(size);
        auto* receive =
            ucp_tag_recv_nbx(to_.worker, received.data(), size, size, ~ucp_tag_t{}, &plain);
        wait(ucp_tag_send_nbx(ep_, sent.data(), size, size, &plain), note("send"));
        wait(receive, note("receive"));
        expect(received == sent, note("the data of a message"));

        sent = random_bytes(size);
        const auto next = target_[size];
        wait(ucp_put_nbx(ep_, sent.data(), size, target_address(), key_, &plain), note("put"));
        wait(ucp_ep_flush_nbx(ep_, &plain), "flush");
        expect(std::equal(sent.begin(), sent.end(), target_.begin()) && target_[size] == next,
               note("the data of a put"));

        wait(ucp_get_nbx(ep_, received.data(), size, target_address(), key_, &plain), note("get"));
        expect(received == sent, note("the data of a get"));
    }

    void atomics(int rounds) {
        std::uint64_t value = 0;
        std::fill_n(target_.begin(), sizeof value, 0);
        for (int round = 0; round < rounds; ++round) {
            const std::uint64_t step = random_(), next = random_();
            expect(atomic(UCP_ATOMIC_OP_ADD, step, 0) == value, "the result of fetch-and-add");
            value += step;
            expect(atomic(UCP_ATOMIC_OP_CSWAP, ~value, next) == value, "a refused swap");
            expect(atomic(UCP_ATOMIC_OP_CSWAP, value, next) == value, "compare-and-swap");
            value = next;
        }
    }

private:
    std::uint64_t target_address() const {
        return reinterpret_cast<std::uintptr_t>(target_.data());
    }

    Bytes random_bytes(std::size_t size) {
        Bytes bytes(size);
        for (auto& byte : bytes)
            byte = static_cast<std::uint8_t>(random_());
        return bytes;
    }

    std::uint64_t atomic(ucp_atomic_op_t op, std::uint64_t operand, std::uint64_t reply) {
        ucp_request_param_t param{};
        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.datatype = ucp_dt_make_contig(sizeof operand);
        param.reply_buffer = &reply;
        wait(ucp_atomic_op_nbx(ep_, op, &operand, 1, target_address(), key_, &param), "an atomic");
        return reply;
    }

    void wait(ucs_status_ptr_t request, std::string_view what) {
        if (!UCS_PTR_IS_PTR(request))
            return check(UCS_PTR_STATUS(request), what);
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            ucp_worker_progress(from_.worker);
            ucp_worker_progress(to_.worker);
        }
        check(ucp_request_check_status(request), what);
        ucp_request_free(request);
    }

    Side& from_;
    Side& to_;
    Bytes target_ = Bytes(largest + 1);
    std::mt19937_64 random_{1};
    ucp_ep_h ep_ = nullptr;
    ucp_mem_h memory_ = nullptr;
    ucp_rkey_h key_ = nullptr;
};

} // namespace

int main(int argc, char** argv) {
    expect(argc == 4, "the arguments are TRANSPORT HCA HCA");
    Side from(argv[1], argv[2]), to(argv[1], argv[3]);
    Link link(from, to);
    link.transfer(0);
    for (std::size_t size = 1; size <= largest; size *= 2) {
        link.transfer(size - size / 3);
        link.transfer(size);
    }
    link.atomics(200);
}
