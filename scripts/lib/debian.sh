# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# Unpacks packages of any Debian suite and architecture, with no privilege and no change to the
# host's apt. They come from the mirrors that the host uses. The caller provides the directory $work.

host_suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# mirror LABEL SUITE: prints where the host gets SUITE. Labels are unknown until apt has lists.
mirror() {
    # shellcheck disable=SC2016
    local ask=(apt-get indextargets --format '$(REPO_URI)')
    { "${ask[@]}" "Label: $1"; "${ask[@]}" --no-release-info "Release: $2" 'Component: main'; } |
        sed -n 1p
}

# Prints the sources of suite $1, with those of the suite that it adds to.
sources_of() {
    local main security base=${1%-backports} entry="deb [signed-by=$debian_keyring]"
    main=$(mirror Debian "$host_suite")
    security=$(mirror Debian-Security "$host_suite-security")
    [[ -n $main && -e $debian_keyring ]] || return
    echo "$entry $main $base main"
    [[ $base == "$1" ]] || echo "$entry $main $1 main"
    [[ $base == sid || -z $security ]] || echo "$entry $security $base-security main"
}

# use_suite SUITE ARCHITECTURE: chooses where the functions below look.
use_suite() {
    local state=$work/apt-$1-$2
    apt_options=(-o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::Etc::Preferences=/dev/null -o Dir::Etc::PreferencesParts=/dev/null -o Dir::State::Status=/dev/null
        -o "Dir::State=$state" -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
        -o Dir::Cache::pkgcache=pkgcache.bin -o "APT::Architecture=$2" -o "APT::Architectures=$2"
        -o APT::Default-Release= -o Debug::NoLocking=1
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3)
    [[ $1 != *-backports ]] || apt_options+=(-o "APT::Default-Release=$1")
    [[ ! -d $state ]] || return 0
    mkdir -p "$state/lists/partial"
    if ! sources_of "$1" >"$state/sources.list"; then
        echo "these packages come from Debian's archive, which this host's apt does not use"
        return 1
    fi
    apt-get "${apt_options[@]}" update
}

# dependencies PACKAGE PATTERN: prints the names that PACKAGE depends on and PATTERN matches.
dependencies() {
    apt-cache "${apt_options[@]}" show --no-all-versions "$1" | sed -n 's/^Depends: //p' |
        tr -s ', ' '\n' | grep -E "$2"
}

unpack_downloads() {
    local package
    mkdir -p "$1"
    for package in "$work"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x -C "$1" --keep-directory-symlink \
            --no-same-owner --exclude=./usr/share/{doc,man,locale} || return
    done
    rm -r "$work/debs"
}

# unpack DIRECTORY PACKAGE...
unpack() {
    mkdir -p "$work/debs"
    (cd "$work/debs" && apt-get "${apt_options[@]}" download "${@:2}") && unpack_downloads "$1"
}

# unpack_root DIRECTORY PACKAGE...: likewise, with all that they depend on, and /usr merged.
unpack_root() {
    local name
    mkdir -p "$work/debs/partial" "$1"/usr/{bin,sbin,lib,lib64}
    for name in bin sbin lib lib64; do ln -sfn "usr/$name" "$1/$name"; done
    apt-get "${apt_options[@]}" -o "Dir::Cache::Archives=$work/debs" install --download-only -y \
        --no-install-recommends "${@:2}" && unpack_downloads "$1"
}

# relocate ROOT DIRECTORY...: makes the programs in each DIRECTORY run with the C library of ROOT,
# which may be newer than the host's. A chroot would do the same, but needs privilege.
relocate() {
    local root=$1 libraries=$1/usr/lib/x86_64-linux-gnu program
    while read -r program; do
        readelf -l "$program" 2>/dev/null | grep 'program interpreter' >/dev/null || continue
        mv "$program" "$program.elf"
        cat >"$program" <<END
#!/bin/sh
PATH="$root/usr/bin:\$PATH" exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \\
    --argv0 "$program" "$program.elf" "\$@"
END
        chmod +x "$program"
    done <<<"$(find "${@:2}" -type f -executable -not -name '*.so*')"
}
