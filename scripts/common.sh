# shellcheck shell=bash
# Shared by the scripts beside it: installing what is missing, building and testing.
set -euo pipefail

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$project"

# Debian's, which is the one that sees Debian's Python packages.
python=/usr/bin/python3
export PYTHONDONTWRITEBYTECODE=1
# Programs that are unpacked or installed for the tests alone.
tools=${SETTLEFS_TOOLS:-$project/build/tools}

say() { printf '\n== %s\n' "$*"; }
die() { echo "$0: $*" >&2; exit 1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo > /dev/null; then
        sudo "$@"
    else
        die "that needs root, and there is no sudo; have root do it, and run this again"
    fi
}

update_package_lists() {
    [ -n "${package_lists_updated:-}" ] || as_root apt-get update -qq
    package_lists_updated=1
}

install_packages() {
    local package missing=()
    if ! command -v apt-get > /dev/null; then
        echo "This is not Debian; make sure that you have the equivalent of: $*" >&2
        return
    fi
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2> /dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]}"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qqy --no-install-recommends "${missing[@]}" > /dev/null
}

install_build_packages() {
    install_packages build-essential autoconf automake pkg-config fuse3 libfuse3-dev libpcre2-dev \
        libjansson-dev libsqlite3-dev zlib1g-dev libzstd-dev libcap-dev libcurl4-openssl-dev \
        libssl-dev liblzma-dev libbz2-dev liblz4-dev libexpat1-dev libcmocka-dev attr tzdata \
        libdeflate-dev libisal-dev bzip2 lz4 xz-utils zstd
}

# unpack_packages NAME PACKAGE...: unpacks Debian's packages into $tools/NAME, unless it is there.
unpack_packages() {
    local target=$tools/$1 scratch package
    shift
    [ ! -d "$target" ] || return 0
    say "Unpacking $*"
    scratch=$(mktemp -d)
    chmod 777 "$scratch"
    # Only lists that are out of date need root.
    (cd "$scratch" && { apt-get download -qq "$@" 2> /dev/null ||
        { update_package_lists && apt-get download -qq "$@"; }; })
    for package in "$scratch"/*.deb; do dpkg -x "$package" "$scratch/root"; done
    mkdir -p "$tools"
    mv "$scratch/root" "$target"
    rm -r "$scratch"
}

# nginx and rsyslog are unpacked rather than installed, so that no service starts on this machine.
unpack_servers() {
    export PATH=$tools/servers/usr/sbin:$PATH
    command -v apt-get > /dev/null || return 0
    install_packages libestr0 libfastjson4 liblognorm5 libssl3
    unpack_packages servers nginx rsyslog
}

# conda_environment NAME ARGUMENT...: makes $tools/NAME from conda-forge, unless it is there.
conda_environment() {
    local prefix=$tools/$1
    shift
    [ ! -e "$prefix/.complete" ] || return 0
    command -v micromamba > /dev/null || die "this needs micromamba, to install $*"
    say "Installing $*"
    rm -rf "$prefix"
    micromamba create -qy -p "$prefix" --override-channels -c conda-forge "$@" > /dev/null
    touch "$prefix/.complete"
}

# build NAME [CONFIGURE-ARGUMENT...]: builds in build/NAME.
build() {
    local directory=build/$1
    shift
    say "Building in $directory"
    [ -x configure ] || autoreconf --install 2>&1 | sed '/: installing /d'
    mkdir -p "$directory"
    [ -e "$directory/Makefile" ] || (cd "$directory" && ../../configure --quiet "$@")
    make -s -C "$directory" -j "$(nproc)" V=0 > /dev/null
}

# build_on_libfuse VERSION PACKAGE: builds in build/libfuse-VERSION, against conda-forge's package.
# Only that library comes from there.
build_on_libfuse() {
    local name=libfuse-$1
    local prefix=$tools/$name
    conda_environment "$name" "$2=$1"
    mkdir -p "$prefix/only"
    cp -P "$prefix"/lib/libfuse3.so* "$prefix/only/"
    build "$name" --enable-werror CFLAGS=-O0 FUSE_CFLAGS="-I$prefix/include/fuse3" \
        FUSE_LIBS="-L$prefix/only -Wl,-rpath,$prefix/only:$prefix/lib -lfuse3"
}

install_test_packages() {
    install_build_packages
    install_packages python3-pytest python3-pytest-xdist python3-pytest-timeout python3-jsonschema \
        acl bash-completion bindfs btrfs-progs curl e2fsprogs fio inotify-tools iproute2 \
        logrotate rclone rsync strace systemd xfsprogs
    unpack_servers
}

unit_tests() {
    say "Unit tests of build/$1"
    make -s -C "build/$1" -j "$(nproc)" V=0 VERBOSE=1 check > "build/$1/check.out" 2>&1 ||
        { cat "build/$1/check.out"; return 1; }
    grep -h PASSED "build/$1"/tests/unit/*.log
}

# mount_tests BUILD [PYTEST-ARGUMENT...]
mount_tests() {
    say "Tests of build/$1 on real mounts"
    local build=$project/build/$1
    shift
    # They mostly wait, so more run at once than there are processors.
    (cd tests/mount && SETTLEFS_BUILD=$build \
        "$python" -m pytest -q --tb=short -n "$(($(nproc) + 2))" --maxprocesses 12 "$@")
}

# copy_checkout DIRECTORY: with its changes, and without what was built.
copy_checkout() {
    mkdir "$1"
    git ls-files -z --cached --others --exclude-standard |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$1"
}

# quick_package TREE FILE: builds TREE's Debian package as FILE, with no optimising and no tests.
quick_package() {
    (cd "$1" && DEB_BUILD_OPTIONS="nocheck noopt noautodbgsym parallel=$(nproc)" \
        DEB_CFLAGS_MAINT_APPEND=-fno-lto dpkg-buildpackage -b -us -uc -z1) \
        > "$1/../log" 2>&1 || { tail -n 40 "$1/../log"; exit 1; }
    mv "$1"/../settlefs_*.deb "$2"
}

# Makes $old_package, unless it is there.
old_package=$tools/release-0.2.0.deb
build_old_package() {
    [ ! -e "$old_package" ] || return 0
    say "The Debian package of 0.2.0"
    rm -rf "$old_package.build"
    mkdir -p "$old_package.build/tree"
    git archive 9ee424b | tar -x -C "$old_package.build/tree"
    quick_package "$old_package.build/tree" "$old_package"
    rm -r "$old_package.build"
}
