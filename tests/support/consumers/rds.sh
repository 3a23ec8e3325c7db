# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# RDS sockets. See lib.sh.
require rds_verify

rds_start() {
    use_modules rds_rdma
}

# RDS retries a packet only once, so even loss breaks its connections. It then repeats the messages
# that were lost, but fails the RDMA operations.
rds_round() {
    local kinds=(messages rdma)
    [[ -z ${faulty-} ]] || kinds=(messages)
    rds_verify "$client_address" "$server_address" "$round_bytes" "${kinds[@]}"
}
