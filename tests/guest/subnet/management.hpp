// SPDX-License-Identifier: MIT
// Raw MADs over libibumad, and the files that show what they did.
#pragma once

#include <catch2/catch.hpp>
#include <endian.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace subnet {

constexpr std::uint16_t permissive_lid = 0xffff;
constexpr std::uint16_t unassigned_lid = 0xbf00;

inline int patience_ms() {
    const char* slowdown = std::getenv("SOFTHCA_TEST_SLOWDOWN");
    return 20'000 * (slowdown != nullptr ? std::stoi(slowdown) : 1);
}

template <typename Condition>
bool eventually(Condition condition) {
    using std::chrono::milliseconds, std::chrono::steady_clock;
    const auto deadline = steady_clock::now() + milliseconds(patience_ms());
    while (!condition()) {
        if (steady_clock::now() > deadline)
            return false;
        std::this_thread::sleep_for(milliseconds(2));
    }
    return true;
}

inline std::string read_line(const std::string& path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

inline bool write_line(const std::string& path, const std::string& line) {
    std::ofstream file(path);
    return static_cast<bool>(file << line << std::flush);
}

inline std::string hca_file(const std::string& hca, const std::string& name) {
    return "/sys/class/infiniband/" + hca + "/" + name;
}

inline std::uint64_t port_number(const std::string& hca, const std::string& name) {
    return std::stoull(read_line(hca_file(hca, "ports/1/" + name)), nullptr, 0);
}

inline std::uint16_t lid_of(const std::string& hca) {
    return static_cast<std::uint16_t>(port_number(hca, "lid"));
}

inline std::uint64_t mad_counter(const std::string& name) {
    return std::stoull(read_line("/sys/kernel/softhca/mad/" + name));
}

// A MAD as bytes. Offsets in the tests are IBA's, and owe nothing to the module's structures.
struct Mad {
    std::vector<std::uint8_t> bytes = std::vector<std::uint8_t>(256);

    [[nodiscard]] std::uint64_t get(std::size_t offset, std::size_t size) const {
        std::uint64_t value = 0;
        for (std::size_t i = 0; i < size; ++i)
            value = value << 8 | bytes.at(offset + i);
        return value;
    }

    Mad& put(std::size_t offset, std::size_t size, std::uint64_t value) {
        for (std::size_t i = size; i-- > 0; value >>= 8)
            bytes.at(offset + i) = static_cast<std::uint8_t>(value);
        return *this;
    }

    [[nodiscard]] std::uint8_t mgmt_class() const { return bytes[1]; }
    [[nodiscard]] std::uint8_t method() const { return bytes[3]; }
    [[nodiscard]] std::uint64_t status() const { return get(4, 2) & 0x7fff; }
    Mad& method(std::uint8_t value) { return put(3, 1, value); }
};

// Where the attribute begins in an SMP or a PMA MAD, and in an SA MAD.
constexpr std::size_t smp_data = 64;
constexpr std::size_t sa_data = 56;

inline Mad request(std::uint8_t mgmt_class, std::uint16_t attribute, std::uint32_t modifier = 0) {
    static std::uint32_t tid = 0;
    Mad mad;
    mad.put(0, 1, UMAD_BASE_VERSION).put(1, 1, mgmt_class);
    mad.put(2, 1, mgmt_class == UMAD_CLASS_SUBN_ADM ? UMAD_SA_CLASS_VERSION : 1);
    return mad.method(UMAD_METHOD_GET).put(12, 4, ++tid).put(16, 2, attribute).put(20, 4, modifier);
}

inline Mad smp(std::uint16_t attribute, std::uint32_t modifier = 0) {
    return request(UMAD_CLASS_SUBN_LID_ROUTED, attribute, modifier);
}

inline Mad directed(std::uint16_t attribute, std::initializer_list<std::uint8_t> path) {
    Mad mad = request(UMAD_CLASS_SUBN_DIRECTED_ROUTE, attribute);
    std::copy(path.begin(), path.end(), &mad.bytes[129]);
    return mad.put(7, 1, path.size()).put(32, 2, permissive_lid).put(34, 2, permissive_lid);
}

// A Set of what a Get returned, as an SM makes one.
inline Mad as_set(const Mad& response) {
    Mad mad = request(response.mgmt_class(), static_cast<std::uint16_t>(response.get(16, 2)),
                      static_cast<std::uint32_t>(response.get(20, 4)));
    std::copy_n(&response.bytes[smp_data], 64, &mad.bytes[smp_data]);
    if (response.get(16, 2) == UMAD_SM_ATTR_PORT_INFO)
        mad.put(smp_data + 32, 2, 0); // Leave the states as they are.
    return mad.method(UMAD_METHOD_SET);
}

class MadPort {
public:
    // Without kernel_rmpp, each RMPP segment is seen and must be acknowledged.
    explicit MadPort(const std::string& hca = "softhca0", bool kernel_rmpp = true)
        : switch_lid(static_cast<std::uint16_t>(port_number(hca, "sm_lid"))),
          fd_(umad_open_port(hca.c_str(), 1)), kernel_rmpp_(kernel_rmpp) {
        REQUIRE(fd_ >= 0);
    }
    MadPort(const MadPort&) = delete;
    MadPort& operator=(const MadPort&) = delete;
    ~MadPort() { umad_close_port(fd_); }

    void listen_for_traps() { listen(UMAD_CLASS_SUBN_LID_ROUTED, 1, UMAD_METHOD_TRAP); }
    void listen_for_reports() {
        listen(UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, UMAD_METHOD_REPORT);
    }

    void send(const Mad& mad, std::uint16_t lid, int timeout_ms = 0) {
        const bool is_smp = (mad.mgmt_class() & 0x7f) == UMAD_CLASS_SUBN_LID_ROUTED;
        std::vector<std::uint8_t> buffer(umad_size() + mad.bytes.size());
        std::memcpy(umad_get_mad(buffer.data()), mad.bytes.data(), mad.bytes.size());
        umad_set_addr(buffer.data(), lid, is_smp ? 0 : 1, 0,
                      is_smp ? 0 : static_cast<int>(UMAD_QKEY));
        REQUIRE(umad_send(fd_, agent(mad.mgmt_class()), buffer.data(),
                          static_cast<int>(mad.bytes.size()), timeout_ms, 0) == 0);
    }

    Mad receive() {
        int length = 1 << 16;
        std::vector<std::uint8_t> buffer(umad_size() + static_cast<std::size_t>(length));
        REQUIRE(umad_recv(fd_, buffer.data(), &length, patience_ms()) >= 0);
        REQUIRE(umad_status(buffer.data()) == 0);
        const auto* mad = static_cast<std::uint8_t*>(umad_get_mad(buffer.data()));
        return {{mad, mad + length}};
    }

    Mad ask(const Mad& mad, std::uint16_t lid = permissive_lid) {
        send(mad, lid, patience_ms());
        return receive();
    }

    // Like ask(), for what must succeed.
    Mad get(const Mad& mad, std::uint16_t lid = permissive_lid) {
        Mad response = ask(mad, lid);
        REQUIRE(response.status() == 0);
        return response;
    }

    // The number of the switch port that leads to this HCA.
    std::uint8_t switch_port() {
        return get(directed(UMAD_SM_ATTR_NODE_INFO, {1})).bytes[smp_data + 36];
    }

    const std::uint16_t switch_lid;

private:
    void listen(std::uint8_t mgmt_class, int version, int method) {
        std::array<long, 16 / sizeof(long)> methods{1L << method};
        agents_[mgmt_class] = umad_register(fd_, mgmt_class, version, 0, methods.data());
        REQUIRE(agents_[mgmt_class] >= 0);
    }

    int agent(std::uint8_t mgmt_class) {
        if (!agents_.contains(mgmt_class)) {
            const bool rmpp = kernel_rmpp_ && mgmt_class == UMAD_CLASS_SUBN_ADM;
            agents_[mgmt_class] = umad_register(fd_, mgmt_class, 1, rmpp ? 1 : 0, nullptr);
        }
        return agents_[mgmt_class];
    }

    int fd_;
    bool kernel_rmpp_;
    std::map<std::uint8_t, int> agents_;
};

// Claims to be the SM. The built-in one yields, and afterwards repairs routes, states and M_Keys.
class ActingSm {
public:
    ActingSm() {
        std::array<char, 256> path{};
        REQUIRE(umad_get_issm_path("softhca0", 1, path.data(), path.size()) == 0);
        fd_ = open(path.data(), O_RDWR | O_CLOEXEC);
        REQUIRE(fd_ >= 0);
    }
    ActingSm(const ActingSm&) = delete;
    ActingSm& operator=(const ActingSm&) = delete;
    ~ActingSm() { close(fd_); }

private:
    int fd_;
};

// An HCA that a test may ruin.
struct SpareHca {
    explicit SpareHca(std::string hca = "spare") : name(std::move(hca)) {
        REQUIRE(write_line("/sys/kernel/softhca/add", name));
    }
    SpareHca(const SpareHca&) = delete;
    SpareHca& operator=(const SpareHca&) = delete;
    ~SpareHca() { write_line("/sys/kernel/softhca/remove", name); }

    const std::string name;
};

} // namespace subnet
