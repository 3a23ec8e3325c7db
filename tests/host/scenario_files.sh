#!/bin/bash
# SPDX-License-Identifier: MIT
# A bad scenario file is refused with its line and the cause. That needs no module.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../guest/lib.sh"
require softhca
cd "$scratch" || exit

# The complaint about a missing command comes only after the file has been read.
reads() {
    softhca scenario "$1" 2>&1 | tee /dev/stderr | grep -q 'give the command to run'
}

# refuses PATTERN TEXT
refuses() {
    printf '%b' "$2" >s
    check_fails "refused: $1" "^softhca: s:$1" softhca scenario s -- true
}

head='version: 1\nsteps:\n'
step="$head  - fault: softhca0\n"
refuses "1: a scenario starts with 'version: 1'" ''
refuses "1: 'version: 1' is missing" 'steps: []'
refuses "2: version: .*newer release" 'novelty: 1\nversion: 2'
refuses "2: 'step' is not one of version" 'version: 1\nstep: 3'
refuses "2: 'steps' is a list" "$head  fault: softhca0"
refuses "3: .*more than one YAML document" "$head---\nversion: 1"
refuses "[34]: this is not YAML" "$head  - {fault: softhca0\n"
refuses "3: expected lines such as" "$head  - drop"
refuses "3: a step has exactly one of" "$step    link: softhca0"
refuses "3: name a fault: drop, " "$step"
refuses "4: 'drop' needs one value" "$step    drop:"
refuses "4: drop: '200%'" "$step    drop: 200%"
refuses "5: 'drop' is given twice" "$step    drop: 1%\n    DROP: 2%"
refuses "4: 'dorp' is not one of .*drop" "$step    dorp: 1%"
refuses "4: fatal: .*cannot be restored" "$step    fatal: yes"
refuses "5: at: '3'" "$step    drop: yes\n    at: 3"
refuses "5: for: fail-qp happens once" "$step    fail-qp: 1st\n    for: 1s"
refuses "5: 'node' is missing" "$step    drop: yes\n    when: {packet: 1}"
refuses "7: packet: '0'" "$step    drop: yes\n    when:\n      node: a\n      packet: 0"
refuses "4: at: .*not both" "$step    at: 1s\n    when: {packet: 1, node: a}"
refuses "3: the step changes nothing" "$head  - link: softhca0"
refuses "4: state: 'off'" "$head  - link: softhca0\n    state: off"
refuses "2: .*at most 1000 steps" "$head$(printf '  - {link: a, state: up}\\n%.0s' {0..1000})"
refuses "[0-9]*: this is not YAML" "$head  - $(printf '[%.0s' {1..100000})"
check_fails "a file without end is refused" 'at most 256 KiB' softhca scenario /dev/zero -- true
check_fails "so is a folder" 'cannot read .: Is a directory' softhca scenario . -- true

printf '\xef\xbb\xbf# A note\r\n\r\nVersion: 1 \r\nSTEPS:\r\n- Fault: softhca0\r\n\r\n  Drop: YES\r\n  cm_message: REQ' >s
check "a BOM, CRLF, blank lines, capitals and underscores do no harm" reads s

awk '/^```/ { file = $0 == "```yaml" ? "page" ++count : ""; next } file { print >file }' \
    "$top/docs/guide/scenarios.md" "$top/docs/reference/scenario-files.md"
for page in page*; do
    check "the manual's scenario is sound ($page)" reads "$page"
done
