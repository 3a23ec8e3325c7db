// SPDX-License-Identifier: MIT
// The two sides of XRC, for scenarios.
#pragma once

#include "support/verbs/rig.hpp"

namespace verbs {

inline Request to_srq(Request request, std::uint32_t srq_num) {
    request.srq_num = srq_num;
    return request;
}

/// The receiving side of XRC: a domain, and an SRQ in it.
struct XrcNode : Node {
    XrcNode(const Setting& where, int fd, const NodeSpec& spec = {})
        : Node(where, where.second, spec), xrcd(context->open_xrcd(fd, O_CREAT)), srq(make_srq()) {}

    Owner<Srq> make_srq() const {
        return pd->create_srq({.xrcd = xrcd.get(), .cq = recv_cq.get()});
    }
    Owner<Qp> accept(const End& sender) const {
        auto target = make_qp({.type = IBV_QPT_XRC_RECV, .cap = {}, .xrcd = xrcd.get()});
        bring_up(*target, IBV_QPT_XRC_RECV, sender.address());
        bring_up(*sender.qp, IBV_QPT_XRC_SEND, {lid, target->number()});
        return target;
    }

    Owner<Xrcd> xrcd;
    Owner<Srq> srq;
};

inline const QpSpec xrc_sender{.type = IBV_QPT_XRC_SEND, .cap = {16, 0, 2, 0, 64}};

} // namespace verbs
