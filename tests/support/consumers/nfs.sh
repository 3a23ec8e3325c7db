# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# NFS 4.2 over RDMA. See lib.sh. This sets the server up by hand, because installing nfs-utils
# would start an NFS server on the machine that builds the tests.

# nfs_answer CACHE LINE: tells the kernel beforehand what it would ask rpc.mountd.
nfs_answer() {
    echo "$2" >"/proc/net/rpc/$1/channel"
}

nfs_serve() {
    local control=$scratch/nfsd folder=$scratch/exported expiry=$((EPOCHSECONDS + 86400))
    # insecure, no_subtree_check and fsid=0
    local options="$((0x2402)) 65534 65534 0"
    modprobe -a nfsd nfsv4 && use_modules rpcrdma && mkdir "$control" "$folder" &&
        mount -t tmpfs exported "$folder" && at_exit umount -l "$folder" &&
        mount -t nfsd nfsd "$control" && at_exit umount "$control" &&
        echo 10 >"$control/nfsv4gracetime" &&
        echo '-2 -3 +4' >"$control/versions" && echo 'rdma 20049' >"$control/portlist" &&
        echo 4 >"$control/threads" && at_exit eval "echo 0 >$control/threads" &&
        nfs_answer auth.unix.ip "nfsd ${client_address%\%*} $expiry client" &&
        nfs_answer nfsd.export "client $folder $expiry $options" &&
        nfs_answer nfsd.fh "client 1 \\x00000000 $expiry $folder"
}

nfs_start() {
    local options="vers=4.2,proto=rdma6,port=20049,addr=$to_server,clientaddr=${client_address%\%*}"
    nfs_serve && mkdir "$scratch/imported" &&
        mount -i -t nfs4 -o "$options" server:/ "$scratch/imported" &&
        at_exit umount "$scratch/imported" &&
        ln -s exported/file "$scratch/nfs.disk" && ln -s imported/file "$scratch/nfs.device" &&
        touch "$scratch/nfs.disk"
}

nfs_round() {
    verify_storage nfs
}
