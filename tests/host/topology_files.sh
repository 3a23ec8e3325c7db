#!/bin/bash
# SPDX-License-Identifier: MIT
# Topology files: the generators, each form that loads, and what is refused. No module is needed.
# timeout: 900
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../guest/lib.sh"
"$top/scripts/build" command >&2
require softhca
cd "$scratch" || exit

# counts FILE [OPTION...]: prints its switches, other nodes and cables.
counts() {
    softhca topo load --check "$@" | head -n 1 | grep -oE '[0-9]+' | xargs
}

# generates COUNTS ARGUMENT...
generates() {
    check_equal "topo ${*:2}" "$1" "$(softhca topo "${@:2}" | counts -)"
}

# refuses PATTERN LINE...: a file of those lines.
refuses() {
    printf '%s\n' "${@:2}" >bad.net
    check_fails "refused: $1" "^softhca: bad.net:$1" softhca topo load --check bad.net
}

generates '6 8 16' fat-tree
generates '24 128 256' fat-tree --hosts 128 --radix 16
generates '20 16 48' fat-tree --hosts 16 --radix 4
generates '720 12000 39648' fat-tree --hosts 12000 --radix 96 --levels 3
generates '24 48 120' torus --size 2X3x4 --hosts-per-switch 2
generates '36 36 126' dragonfly --groups 9 --switches 4
check_fails "a tree that cannot hold its hosts" 'hold 8 hosts' \
    softhca topo fat-tree --hosts 9 --radix 4 --levels 2
check_fails "an odd radix" 'must be even' softhca topo fat-tree --radix 7
check_fails "a torus past the limit" 'limit of 32768' softhca topo torus --size 1000x1000x1000
check_fails "a dragonfly past it" 'limit' softhca topo dragonfly --groups 30000 --switches 30000

softhca topo fat-tree --speed NDR -o tree.net
{ printf '\xef\xbb\xbf' && sed 's/$/\r/' tree.net; } >windows.net
expand tree.net | sed 's/^/  /' >spaces.net
tr '[:lower:]' '[:upper:]' <tree.net >upper.net
grep . tree.net | head -c -1 >tight.net
{ echo 'DR path slid 0; dlid 0; 0,1 -> new Switch {0002c90200400098} portnum 0 lid 0-0 ""' &&
    cat tree.net; } >progress.net
for file in windows spaces upper tight progress; do
    check_equal "a file saved as '$file' loads" '6 8 16' "$(counts $file.net --hca a=host3)"
done

cat >short.net <<'END'
Switch 8 "Top"   # with one end of a cable only
[1] "One"[2] w=4
[2] "Two"[1] w=1 s=2
Hca 2 "One"
Hca 1 "Two" # "rack #2 "east""
[1] "Top"[2]
END
check_equal "ibsim's form loads" '1 2 2' "$(counts short.net)"
check "a description may hold # and quotes" grep -Fx 'b is Two "rack #2 "east""' \
    <(softhca topo load --check short.net --hca a=One --hca 'b=rack #2 "east"')

cat >chassis.net <<'END'
Chassis 1 (guid 0x8f10400411f56)
Hostname: big
# Line Nodes
sysimgguid=0x8f10400411f56		# Chassis 1
switchguid=0x8f104003f06ba(8f104003f06ba)	# ISR9096 Line 1 Chip 1
Switch	24 "S-0008f104003f06ba"		# "line" base port 0 lid 3 lmc 0
[13][ext 6]	"H-0002c90200000010"[1](2c90200000011) 		# "n1 HCA-1" lid 4 4xFDR10
Non-Chassis Nodes
caguid=0x2c90200000010
Ca	2 "H-0002c90200000010"		# "n1 HCA-1"
[1](2c90200000011) 	"S-0008f104003f06ba"[13][ext 6]		# lid 4 lmc 2 "line" lid 3 4xFDR10
END
for node in H-0002c90200000010 0x2c90200000010 0002:c902:0000:0011 'n1 HCA-1' N1; do
    check_equal "--hca finds a node of a chassis as $node" '1 1 1' "$(counts chassis.net --hca "a=$node")"
done

switch='Switch 4 "S"'
refuses "1: a port must follow its node" '[1] "S"[1]'
refuses "2: the port: '5' is not" "$switch" '[5] "S"[1]'
refuses '2: no line describes the node "H"' "$switch" '[1] "H"[1]'
refuses '2: "H" has no port 2' "$switch" '[1] "H"[2]' 'Ca 1 "H"'
refuses '3: "H"\[1\] is cabled to "S"\[1\] already' "$switch" '[1] "H"[1]' '[2] "H"[1]' 'Ca 1 "H"'
refuses "2: the port is cabled to itself" "$switch" '[1] "S"[1]'
refuses '2: the node "S" is on line 1 already' "$switch" "$switch"
refuses "4: the node on line 2 has the GUID" caguid=0x5 'Ca 1 "A"' caguid=0x5 'Ca 1 "B"'
refuses "2: the speed: 'xdr' is not one of" "$switch" '[1] "S"[2] # 4xXDR'
refuses "1: the number of ports: '255'" 'Switch 255 "S"'
refuses "1: expected the node's id in double quotes" 'Switch 4 "S'
refuses "1: the description has 65 bytes" "$switch # \"$(printf 'x%.0s' {1..65})\""
refuses "1: a newer softhca" '# softhca topology 2'
refuses "1: expected a node, a port or a comment at 'a.x1b" $'a\e[2J'

check_fails "an unknown node" "no node in the file .* 'host99'" softhca topo load --check tree.net --hca a=host99
check_fails "a switch as an HCA" 'cannot be an HCA' softhca topo load --check tree.net --hca a=leaf0
check_fails "one name twice" 'two HCAs are named' softhca topo load --check tree.net --hca a=host0 --hca a=host1
check_fails "one node twice" 'named twice' softhca topo load --check tree.net --hca a=host0 --hca b=host0
check_fails "an empty file" 'describes no node' softhca topo load --check /dev/null
check_fails "a file that is no text" 'is not text' softhca topo load --check /dev/zero
check_fails "an endless one" 'more than 64 MiB' eval 'yes "# more" | softhca topo load --check -'
seq -f 'Ca 1 "%g"' 32769 >many.net
check_fails "too many nodes" 'many.net:32769: there are more than 32768 nodes' softhca topo load --check many.net
