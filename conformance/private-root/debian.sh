# shellcheck shell=bash
# Makes a Debian root from packages that are unpacked with a private apt state, not installed.
# The caller sources scripts/lib.sh first, and removes $APT_STATE when it is done.

APT_STATE=$PWD/work

private_apt() {
    quietly apt-get -o "Dir::State=$APT_STATE" -o "Dir::State::status=$APT_STATE/status" -o "Dir::Cache=$APT_STATE" \
        -o "Dir::Etc::sourcelist=$APT_STATE/sources.list" -o "Dir::Etc::sourceparts=$APT_STATE/empty" \
        -o "APT::Architecture=$DEB_ARCH" -o "APT::Architectures=$DEB_ARCH" -o "APT::Sandbox::User=$(id -un)" "$@"
}

# use_release RELEASE TYPE...: TYPE is deb or deb-src.
use_release() {
    local release=$1 keyring=${DEBIAN_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg} type
    shift
    mkdir -p "$APT_STATE"/{lists/partial,archives/partial,empty}
    touch "$APT_STATE/status"
    for type; do
        echo "$type [signed-by=$keyring] $(debian_mirror) $release main"
    done >"$APT_STATE/sources.list"
    private_apt update
}

# unpack DIR PACKAGE...: the packages and all that they depend on.
unpack() {
    local target=$1
    shift
    private_apt install -y --download-only --no-install-recommends "$@"
    extract_packages "$target" "$APT_STATE"/archives/*.deb
    rm "$APT_STATE"/archives/*.deb
}

# make_root DIR PACKAGE...: a root that isolate can enter, with the usual shell tools and the packages.
make_root() {
    local root=$1
    shift
    unpack "$root" base-files bash bsdutils catatonit coreutils diffutils findutils gawk grep gzip hostname \
        iproute2 jq mount procps sed tar util-linux "$@"
    # These are owned by whoever unpacked them, so set-user-ID would take root away.
    find "$root" -type f -perm /6000 -exec chmod ug-s {} +
    ln -sf bash "$root/usr/bin/sh"
    ln -sf gawk "$root/usr/bin/awk"
    cp "$root/usr/bin/catatonit" "$root/init"
    mkdir -p "$root"/{dev,old,opt,proc,results,root,run,sys,tmp,usr/local,var}
    echo root:x:0:0::/root:/bin/sh >"$root/etc/passwd"
    echo root:x:0: >"$root/etc/group"
    echo '127.0.0.1 localhost' >"$root/etc/hosts"
}
