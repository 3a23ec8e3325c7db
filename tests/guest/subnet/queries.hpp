// SPDX-License-Identifier: MIT
// Requests to the SA.
#pragma once

#include "endpoint.hpp"

#include <infiniband/umad_sa_mcm.h>

namespace subnet {

constexpr std::uint64_t sa_status(unsigned code) {
    return code << 8;
}

inline Mad query(std::uint16_t attribute, std::uint64_t components = 0) {
    return request(UMAD_CLASS_SUBN_ADM, attribute).put(48, 8, components);
}

inline Mad with_gid(Mad mad, std::size_t offset, const std::string& hca) {
    const Mad info = MadPort(hca).get(directed(UMAD_SM_ATTR_NODE_INFO, {}));
    return mad.put(offset, 8, 0xfe80ULL << 48).put(offset + 8, 8, info.get(smp_data + 20, 8));
}

constexpr ibv_gid test_group{{0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7}};
constexpr std::uint64_t to_join =
    UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
constexpr std::uint64_t to_create = to_join | UMAD_SA_MCM_COMP_MASK_QKEY |
                                    UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_SL |
                                    UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_TCLASS;

inline Mad join(const std::string& hca, std::uint8_t state, std::uint64_t components = to_create) {
    Mad mad = with_gid(query(UMAD_SA_ATTR_MCMEMBER_REC, components), sa_data + 16, hca);
    std::memcpy(&mad.bytes[sa_data], &test_group, sizeof test_group);
    mad.put(sa_data + 32, 4, test_qkey).put(sa_data + 40, 2, 0xffff).put(sa_data + 48, 1, state);
    return mad.method(UMAD_METHOD_SET);
}

} // namespace subnet
