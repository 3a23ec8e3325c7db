#!/bin/bash
# SPDX-License-Identifier: MIT
# The C++ that the README and the manual print compiles, and their programs do what they say.
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"
require g++

# block PAGE N: the page's Nth block of C++, without its #include lines.
block() {
    awk -v wanted="$2" '/^```/ { inside = $0 == "```cpp" && ++count == wanted; next }
        inside && !/^#include/' "$top/$1"
}

# compiles NAME HEADER: builds $scratch/NAME from standard input.
compiles() {
    g++ -std=c++20 -Wall -Werror -I"$top/uapi" -I"$top/user/include" -include "softhca/$2" \
        -x c++ - -lfmt -o "$scratch/$1"
}

# with_server SERVER CLIENT: runs both in a guest. The client is refused until the server listens.
with_server() {
    vm --timeout 120 -- bash -c "$scratch/$1 & until $scratch/$2; do kill -0 \$! || exit; done
        ${3-wait \$!}"
    ended_with 0
}

plan 10
check "the runtime's program compiles" compiles loopback softhca.hpp \
    < <(block docs/guide/runtime.md 1)
vm -- "$scratch/loopback"
check_equal "it prints two completions" "0 2" "$status $(grep -c 'on QP .* bytes$' "$scratch/out")"

check "the server compiles" compiles server listener.hpp <<END
int main() {
$(block docs/guide/connections.md 1)
fmt::print("{}\n", text.data());
}
END
check "the client compiles" compiles client connection.hpp <<END
int main() {
$(block docs/guide/connections.md 2)
}
END
check "they connect" with_server server client
check_equal "the message arrives" hello "$(<"$scratch/out")"

check "the echo server compiles" compiles echo coro.hpp < <(block docs/guide/coroutines.md 1)
check "so do the fragments, and a client for it" compiles caller coro.hpp <<END
using namespace softhca;
using namespace std::chrono_literals;
void readme(std::uint64_t service_id, std::span<char> data, RemoteAddress remote) {
$(block README.md 1)
}
void choose(Listener& listener, std::vector<Connection>& links) {
$(block docs/guide/connections.md 3)
}
void datagrams(Device& hca, ProtectionDomain& pd, QueuePair& qp) {
$(block docs/guide/connections.md 4)
}
void drive(coro::Loop& loop) {
$(block docs/guide/coroutines.md 2)
}
coro::Task<> waits(coro::Link& link, coro::Event& event, Sge reply) {
$(block docs/guide/coroutines.md 4)
$(block docs/guide/coroutines.md 5)
$(block docs/guide/coroutines.md 6)
}
void rearm(QueuePair& qp) {
$(block docs/reference/runtime.md 1)
}
void by_address(Device& hca) {
$(block docs/guide/adapters.md 1)
}
coro::Task<> call(coro::Loop& loop) {
coro::Link link = co_await coro::connect(loop, "softhca0", 0x5005);
std::array<char, 16> text{"echo"};
auto memory = loop.pd().register_memory(std::span{text}, Access::local_write);
const Sge request = memory.slice(0, 5), reply = memory.slice(8, 8);
$(block docs/guide/coroutines.md 3)
fmt::print("{} {}\n", done.length, &text[8]);
}
int main() {
auto hca = Device::open("softhca1");
coro::Loop loop(hca);
loop.run(call(loop));
}
END
check "the echo server answers" with_server echo caller 'kill $!'
check_equal "with what was sent" "5 echo" "$(<"$scratch/out")"
