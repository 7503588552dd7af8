# shellcheck shell=bash
# shellcheck disable=SC2034 # the checks read these
# The private host that an engine runs on, and what may not remain on it.

IMAGE=localhost/busybox:1
HOST_BOOT_ID=$(</proc/sys/kernel/random/boot_id)
# An address of the host's own, outside every container network.
HOST_ADDRESS=192.0.2.53
CGROUP_VERSION=v1
[[ ! -e /sys/fs/cgroup/cgroup.controllers ]] || CGROUP_VERSION=v2

# daemon PROGRAM [ARG...]: outlives the check that starts it. Its log ends up with the results.
daemon() {
    setsid "$@" >>"/var/log/${1##*/}.log" 2>&1 </dev/null &
    echo $! >"/run/${1##*/}.daemon"
}

# start_docker [FLAG...]: sets $versions.
# shellcheck disable=SC2154 # assertions set $out
start_docker() {
    # dockerd gives a containerd of its own only 15 seconds to start.
    daemon containerd
    eventually succeeds ctr version
    daemon dockerd --containerd /run/containerd/containerd.sock "$@"
    eventually succeeds docker version --format 'Docker {{.Server.Version}}'
    versions=$out
}

# No namespace covers these, and dockerd or the kubelet writes them.
shield_sysctls() {
    local name copy
    for name in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
        copy=/run/sysctl-${name##*/}
        echo "$(<"/proc/sys/$name")" >"$copy"
        mount --bind "$copy" "/proc/sys/$name"
    done
    # A user namespace may mount proc only while some mount shows all of it.
    mount --mkdir -t proc proc /run/whole-proc
}

set_up_host() {
    shield_sysctls
    hostname node
    echo '127.0.0.1 localhost node' >/etc/hosts
    echo "nameserver $HOST_ADDRESS" >/etc/resolv.conf
    ip address add "$HOST_ADDRESS/32" dev lo
    daemon dnsmasq --no-daemon --user=root --conf-file=/dev/null --no-resolv --no-hosts --log-queries --bind-interfaces \
        "--listen-address=$HOST_ADDRESS" --local=/#/ --host-record=outside.test,198.51.100.7 --addn-hosts=/etc/other-hosts
    # The files in deploy/ are for the package's prefix, and the programs are under /usr/local here.
    find /opt/deploy -type f -exec sed -i -E 's,/usr/bin/(runtier|containerd-shim-runtier),/usr/local/bin/\1,g' {} +
    mkdir -p /etc/runtier
    printf '%s\n' '[vm]' 'default_cpus = 1' 'default_memory_mib = 256' "boot_timeout_seconds = $DEADLINE" \
        '[gvisor]' "boot_timeout_seconds = $DEADLINE" >/etc/runtier/config.toml
}

# get URL: from the host.
get() { timeout "${2:-$((DEADLINE / 10 + 5))}" busybox wget -qO- "$1"; }

# Prints each process, mount, cgroup and state file that belongs to a container. The cgroups that are
# left out are parents, which engines own.
leftovers() {
    ps -eo pidns=,pid=,args= | awk -v own="$(stat -Lc %i /proc/self/ns/pid)" \
        '($1 != own && $1 != "-") || $3 ~ /runtier|containerd-shim|conmon|^\/proc\/self\//'
    # containerd keeps a pod's user namespace until the kubelet next collects garbage.
    awk '$5 ~ /[0-9a-f]{64}|runtier|io\.containerd\.runtime|kubelet\/pods/ && $5 !~ /\/pinned-namespaces\/user$/ {
        print "mount", $5 }' /proc/self/mountinfo
    find /sys/fs/cgroup -mindepth "$([[ $CGROUP_VERSION == v2 ]] && echo 2 || echo 3)" -type d \
        ! -name conmon ! -name burstable ! -name besteffort ! -regex '.*/libpod_parent/[0-9a-f]*'
    # Two caches outlive containers, each within a bound.
    find /run -xdev -regex '/run/runtier-\(seccomp\|verified\)' -prune -o \
        \( -name state.json -o -path '*runtier*/*' ! -type d -o -path '/run/containerd/s/*' \) -print
}
