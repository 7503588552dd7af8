# shellcheck shell=bash
# Getting Debian packages without removing or downgrading any of the user's. lib.sh sources it.

# These can run from the cache. Each often conflicts with what a machine has: a qemu-utils from
# backports, or the busybox that initramfs-tools brings.
UNPACKABLE=(busybox-static qemu-system-x86)
# The user's apt.conf may have set any of these the other way.
APT_INSTALL=(install --no-install-recommends -o APT::Get::AutomaticRemove=false -o APT::Get::force-yes=false
    -o APT::Get::allow-downgrades=false -o APT::Get::allow-change-held-packages=false)

update_package_lists() {
    # One unreachable third-party source must not stop us; a missing package fails later, by name.
    quietly as_root apt-get update || say "Some package lists could not be updated"
}

# has_package NAME: it is installed, or one that stands in for it is, as pkgconf does for pkg-config.
has_package() {
    dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides}\n' |
        awk -F '[ ,]+' -v name="$1" '$1 == "installed" { for (i = 2; i <= NF; i++) if ($i == name) found = 1 }
            END { exit !found }'
}

# obstacles NAME...: prints why apt cannot simply add the packages, or nothing if it can.
obstacles() {
    local plan verb name old new
    if ! plan=$(LC_ALL=C apt-get --simulate "${APT_INSTALL[@]}" "$@" 2>&1); then
        echo "apt cannot install it: $(grep -E '^E: |^ .*(Depends|Conflicts|Breaks): ' <<<"$plan" || echo "$plan")"
        return
    fi
    while read -r verb name old new _; do
        if [[ $verb == Remv || $verb == Purg ]]; then
            echo "apt would remove $name"
        elif [[ $verb == Inst && $old == \[* ]] && dpkg --compare-versions "${new#(}" lt "${old//[][]/}"; then
            echo "apt would downgrade $name"
        fi
    done <<<"$plan"
}

# use_unpacked NAME: puts the package's programs first in PATH, if the cache has them.
use_unpacked() {
    local programs
    programs=$CACHE/$(unpacked_entry "$1")/programs
    [[ -d $programs ]] || return
    [[ :$PATH: == *:$programs:* ]] || PATH=$programs:$PATH
}
unpacked_entry() { echo "unpacked-$1-$(fingerprint "$CHECKOUT/scripts/unpack-package")"; }

# need_packages NAME...: installs those that are missing. One that would displace a package of the
# user's is unpacked into the cache if it can run from there, and is an error otherwise.
need_packages() {
    local name reasons missing=() installable=()
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu, so install the equivalents of these yourself: $*"
        return
    fi
    for name; do has_package "$name" || use_unpacked "$name" || missing+=("$name"); done
    ((${#missing[@]})) || return 0
    update_package_lists
    for name in "${missing[@]}"; do
        if [[ " ${UNPACKABLE[*]} " == *" $name "* ]] && reasons=$(obstacles "$name") && [[ -n $reasons ]]; then
            say "Unpacking $name into $CACHE and not installing it, since $reasons"
            cached "$(unpacked_entry "$name")" "$CHECKOUT/scripts/unpack-package" "$name"
            use_unpacked "$name" || return
        else
            installable+=("$name")
        fi
    done
    ((${#installable[@]})) || return 0
    reasons=$(obstacles "${installable[@]}")
    if [[ -n $reasons ]]; then
        printf '%s\n' "${0##*/}: needs ${installable[*]}, but" "$reasons" \
            "Nothing was installed. Settle that with apt yourself, then run this again." >&2
        return 1
    fi
    say "Installing with apt: ${installable[*]}"
    # The plan may have changed by the time that apt has its lock, so apt is held to the same.
    as_root env DEBIAN_FRONTEND=noninteractive apt-get "${APT_INSTALL[@]}" -y -q --no-remove \
        -o DPkg::Lock::Timeout=600 "${installable[@]}" >&2 </dev/null
}

# download_packages DIR APT_ARGUMENT...: puts in DIR what apt would install, and changes nothing else.
download_packages() {
    local download=(quietly apt-get install -y --download-only --no-install-recommends -o Debug::NoLocking=1
        -o "Dir::Cache::archives=$1" -o Dir::Cache::pkgcache= -o "APT::Sandbox::User=$(id -un)" "${@:2}")
    mkdir -p "$1/partial"
    # Stale lists name versions that the archive has dropped.
    "${download[@]}" || { update_package_lists && "${download[@]}"; }
}

# extract_packages ROOT FILE...: their files, with the folders that /usr has taken over as links.
extract_packages() {
    local root=$1 folder package
    shift
    for folder in bin sbin lib lib64; do
        mkdir -p "$root/usr/$folder"
        ln -s "usr/$folder" "$root/$folder"
    done
    for package; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
    done
}

# debian_mirror: the one that apt uses here, or else debootstrap's default.
debian_mirror() {
    local mirror
    # shellcheck disable=SC2016 # apt expands these
    mirror=$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' |
        awk '$1 == "Debian" && $2 ~ /^https?:/ && !found++ { print $2 }')
    [[ -n $mirror ]] || mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"/\1/p' /usr/sbin/debootstrap)
    echo "${mirror:?found no Debian mirror}"
}
