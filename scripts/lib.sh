# shellcheck shell=bash
# What the project's scripts share: messages, root, the cache and packages.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/runtier
TARGET=$(cd "$CHECKOUT" && realpath -m "${CARGO_TARGET_DIR:-target}")

# An ordinary user's PATH on Debian lacks depmod, mkfs.ext4 and debootstrap.
[[ :$PATH: == *:/usr/sbin:* ]] || PATH=$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# use_arch NAME: sets what is built and tested, in Linux's word and in Debian's.
# shellcheck disable=SC2034
use_arch() {
    case $1 in
    x86_64 | amd64) ARCH=x86_64 DEB_ARCH=amd64 ;;
    aarch64 | arm64) ARCH=aarch64 DEB_ARCH=arm64 ;;
    *) die "runtier runs on amd64 and arm64, not on '$1'" ;;
    esac
    # For the names of files and cache entries: empty, unless this machine cannot run them.
    FOREIGN=''
    [[ $ARCH == "$(uname -m)" ]] || FOREIGN=-$DEB_ARCH
    # The tests and the demo run from an installation here.
    STAGE=$TARGET/stage$FOREIGN
    export RUNTIER_ARCH=$ARCH
}
use_arch "${RUNTIER_ARCH:-$(uname -m)}"

# usage: prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "'$1' must run as root, and sudo is not installed"
        sudo env "PATH=$PATH" "$@"
    fi
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        tail -n 40 <<<"$output" >&2
        return 1
    }
}

# fingerprint FILE...: a short hash of the contents, for the name of a cache entry.
fingerprint() { cat "$@" | sha256sum | cut -c1-12; }

remove_tree() {
    rm -rf --one-file-system "$1" 2>/dev/null || as_root rm -rf --one-file-system "$1"
}

# cached NAME COMMAND...: makes sure that $CACHE/NAME exists, by running COMMAND in an empty folder.
# Concurrent callers take turns, and the folder gets its name only when it is complete.
# Call it as a plain statement: in a condition, bash would ignore a failure inside COMMAND.
cached() {
    local entry=$CACHE/$1
    shift
    [[ -d $entry ]] && return
    mkdir -p "$CACHE"
    (
        set -e
        flock 9
        [[ -d $entry ]] && exit
        remove_tree "$entry.partial"
        trap 'remove_tree "$entry.partial"' EXIT
        mkdir "$entry.partial"
        (cd "$entry.partial" && "$@") >&2 9>&-
        mv "$entry.partial" "$entry"
    ) 9>"$entry.lock"
}

# has_hardware_kvm: on x86-64, a /dev/kvm without VT-x or AMD-V behind it (PVM) cannot run a stock guest.
# On arm64, one with a GICv2 cannot run ours.
has_hardware_kvm() {
    [[ -c /dev/kvm && -z $FOREIGN ]] && ! grep -qwE 'GICv2|GIC-0' /proc/interrupts &&
        { [[ $ARCH == aarch64 ]] || grep -qwE 'vmx|svm' /proc/cpuinfo; }
}

# need_busybox: makes BUSYBOX a static busybox for $ARCH. If this machine cannot run that, FOREIGN_ROOT
# becomes a root with it and with the other programs that the tests call on their host.
need_busybox() {
    need_packages busybox-static
    BUSYBOX=$(command -v busybox)
    [[ -n $FOREIGN ]] || return 0
    local entry
    entry=host-root$FOREIGN-$(fingerprint "$CHECKOUT/scripts/unpack-root" "$CHECKOUT/conformance/private-root/debian.sh")
    cached "$entry" "$CHECKOUT/scripts/unpack-root" bookworm busybox-static dpkg e2fsprogs kmod runc
    FOREIGN_ROOT=$CACHE/$entry/root
    # shellcheck disable=SC2034
    BUSYBOX=$FOREIGN_ROOT/usr/bin/busybox
}

# need_runsc: makes RUNSC a runsc that is new enough for the gvisor tier, and puts it first in PATH.
# One that the user has named in RUNSC is taken as it is.
need_runsc() {
    if [[ -z ${RUNSC:-} ]]; then
        local entry
        entry=runsc$FOREIGN-$(fingerprint "$CHECKOUT/scripts/unpack-runsc")
        [[ -d $CACHE/$entry ]] || need_packages debian-archive-keyring debootstrap
        cached "$entry" "$CHECKOUT/scripts/unpack-runsc"
        export RUNSC=$CACHE/$entry/runsc
    fi
    PATH=${RUNSC%/*}:$PATH
}

# need_criu: makes CRIU_DIR a folder whose programs/ has a CRIU that works on any recent kernel.
need_criu() {
    local entry
    entry=criu$FOREIGN-$(fingerprint "$CHECKOUT/scripts/unpack-criu")
    [[ -d $CACHE/$entry ]] || need_packages debian-archive-keyring debootstrap xz-utils zstd
    cached "$entry" "$CHECKOUT/scripts/unpack-criu"
    export CRIU_DIR=$CACHE/$entry
}

# need_wasm_programs: makes WASM_PROGRAMS a folder with the tests' modules and components.
need_wasm_programs() {
    local entry
    entry=wasm-programs-$(fingerprint "$CHECKOUT"/conformance/wasm/{build,*.c})
    cached "$entry" "$CHECKOUT/conformance/wasm/build"
    export WASM_PROGRAMS=$CACHE/$entry
}

# need_bare_wasmtime: makes BARE_WASMTIME a folder with the program bare-wasmtime.
need_bare_wasmtime() {
    local entry
    entry=bare-wasmtime-$(fingerprint "$CHECKOUT"/conformance/wasm/{unpack-bare,bare.py})
    cached "$entry" "$CHECKOUT/conformance/wasm/unpack-bare"
    export BARE_WASMTIME=$CACHE/$entry
}

# shellcheck source=scripts/packages.sh
source "$CHECKOUT/scripts/packages.sh"
