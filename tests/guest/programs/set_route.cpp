// SPDX-License-Identifier: MIT
// Usage: set_route HCA SWITCH-LID LID PORT. Changes one entry of a switch's linear table.
#include <endian.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>

#include <cstdio>
#include <cstdlib>
#include <string>

int main(int argc, char** argv) {
    if (argc != 5)
        return 2;
    const int lid = std::stoi(argv[3]);
    const int port = umad_open_port(argv[1], 1);
    const int agent = umad_register(port, UMAD_CLASS_SUBN_LID_ROUTED, 1, 0, nullptr);
    void* buffer = umad_alloc(1, umad_size() + sizeof(umad_smp));
    auto* smp = static_cast<umad_smp*>(umad_get_mad(buffer));

    for (const auto method : {UMAD_METHOD_GET, UMAD_METHOD_SET}) {
        smp->base_version = smp->class_version = 1;
        smp->mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED;
        smp->method = method;
        smp->tid = htobe64(method);
        smp->attr_id = htobe16(UMAD_SM_ATTR_LINEAR_FT);
        smp->attr_mod = htobe32(static_cast<unsigned>(lid / 64));
        smp->data[lid % 64] = static_cast<std::uint8_t>(std::stoi(argv[4]));
        umad_set_addr(buffer, std::stoi(argv[2]), 0, 0, 0);

        int length = sizeof(*smp);
        if (umad_send(port, agent, buffer, length, 10000, 1) != 0 ||
            umad_recv(port, buffer, &length, -1) < 0 || umad_status(buffer) != 0 ||
            smp->status != 0) {
            std::fputs("set_route: the switch did not take it\n", stderr);
            return 1;
        }
    }
    umad_free(buffer);
    return 0;
}
