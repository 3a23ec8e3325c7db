#!/bin/bash
# SPDX-License-Identifier: MIT
# The RPM packages hold what make install does, and keep DKMS in step through an upgrade.
# timeout: 1800
# shellcheck source=tests/host/slow/lib.sh
. "$(dirname "$0")/lib.sh"
require rpm rpmbuild

root=$scratch/root
packages=$clone/build/rpm
rpm=(rpm --dbpath "$scratch/database" --noplugins
    --define "_install_script_path $scratch/bin:/usr/bin")

# With make's own flags and our locale, ccache has the objects already.
build_packages() {
    "$clone/scripts/rpm" --define '_build_id_links none' \
        --define "set_build_flags unset LANG${LANG:+; export LANG=$LANG}" &&
        ls "$packages"/softhca-[0-9]*.src.rpm
}

# RPM's own transaction, moved under $root. Its scriptlets find a
# stand-in for dkms, which notes how it is called and whether the sources are there.
install_packages() {
    "${rpm[@]}" --upgrade --nodeps --badreloc --relocate "/=$root" \
        "$packages"/*.{noarch,"$(uname -m)"}.rpm
}

# calls COMMAND...: prints what DKMS was asked to do meanwhile.
calls() {
    : >"$scratch/calls"
    "$@" >&2 && xargs <"$scratch/calls"
}

matches_make_install() {
    local libdir
    libdir=$(rpm --eval '%{_libdir}')
    make -C "$clone" install DESTDIR="$scratch/staged" PREFIX=/usr LIBDIR="$libdir" &&
        diff <(files_under "$scratch/staged" | grep -v '/manifest$') \
            <(files_under "$root" | grep -v '/LICENSE$') &&
        diff -r "$scratch/staged/usr/src" "$root/usr/src"
}

files_under() {
    find "$1" -not -type d -printf '%P\n' | sed 's/\.gz$//' | sort
}

provider_is_found() {
    local provider
    provider=$(sed -n 's/^driver //p' "$root/etc/libibverbs.d/softhca.driver")
    [[ $(readelf --dyn-syms "$root$provider-rdmav34.so") && -e $root$provider-rdmav57.so ]]
}

mkdir "$scratch/bin"
cat >"$scratch/bin/dkms" <<END
#!/bin/sh
test -e $root/usr/src/softhca-*/dkms.conf && echo "\$*" >>$scratch/calls
END
chmod +x "$scratch/bin/dkms"
module=softhca/$(sed -n 's/^project(softhca VERSION \([0-9.]*\).*/\1/p' "$top/user/CMakeLists.txt")

plan 10
check "the checkout can be cloned" make_clone
check "the packages build, with their source package" build_packages
check_equal "installing them has DKMS build the module" "install --force $module" \
    "$(calls install_packages)"
check "they hold what make install does" matches_make_install
check "the driver file names the provider" provider_is_found
check "the command runs" "$root/usr/bin/softhca" --help
check "the module's package requires DKMS" grep -x dkms <("${rpm[@]}" -q --requires softhca-dkms)

sed -i 's/^Release: *1/Release: 2/' "$clone/scripts/dist/softhca.spec.in"
check "a second release builds" build_packages
check_equal "an upgrade to it ends with the module built" \
    "remove $module --all install --force $module" "$(calls install_packages)"
check_equal "erasing them removes the module, and every file" "remove $module --all" \
    "$(calls "${rpm[@]}" --erase softhca softhca-{dkms,vm,devel})$(files_under "$root")"
