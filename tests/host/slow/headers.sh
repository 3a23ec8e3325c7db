#!/bin/bash
# SPDX-License-Identifier: MIT
# Each of the runtime's public headers compiles alone, without warnings, under GCC and Clang, and
# all of them link from two translation units.
# timeout: 900
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../../guest/lib.sh"
require g++ clang++

flags=(-std=c++20 -Wall -Wextra -Wconversion -Wshadow -Werror -I"$top/uapi" -I"$top/user/include")
cd "$top/user/include" || exit

# alone COMPILER HEADER...
alone() {
    local header
    for header in "${@:2}"; do
        echo "#include <$header>" >"$scratch/${header//\//-}.cpp"
        echo "$scratch/${header//\//-}.cpp"
    done | xargs -P "$(nproc)" -n 1 "$1" "${flags[@]}" -fsyntax-only
}

# Both units must see one budget of mappings, and so one copy of the library's state. Only the
# first has the back end for libibverbs.
two_units() {
    printf '#include <%s>\n' softhca/*.hpp | tee "$scratch/first.cpp" >"$scratch/second.cpp"
    sed -i '1i#define SOFTHCA_LIBIBVERBS' "$scratch/first.cpp"
    cat >>"$scratch/first.cpp" <<'END'
void* budget() { return &softhca::detail::MappingBudget::instance(); }
END
    cat >>"$scratch/second.cpp" <<'END'
void* budget();
int main() {
    fmt::print("{}\n", softhca::QpState::rts);
    return budget() != &softhca::detail::MappingBudget::instance();
}
END
    "$1" "${flags[@]}" "$scratch"/{first,second}.cpp -lfmt -libverbs -lrdmacm -o "$scratch/both" &&
        "$scratch/both" >"$scratch/printed" && grep -x RTS "$scratch/printed"
}

for compiler in g++ clang++; do
    check "each header compiles alone under $compiler" alone $compiler softhca/*.hpp
    check "the library links from two units under $compiler" two_units $compiler
done
