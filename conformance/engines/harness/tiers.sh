# shellcheck shell=bash
# shellcheck disable=SC2154 # main sets $tier, and assertions set $out
# How a tier is named, and how to tell from inside which one a container got.

# tier_program [TIER]: the name whose floor is that tier.
tier_program() {
    case ${1:-$tier} in
    runc) echo runc ;;
    plain) echo runtier ;;
    *) echo "runtier-${1:-$tier}" ;;
    esac
}

tier_shim() { echo "io.containerd.$(tier_program "$@").v2"; }

has_own_kernel() { [[ $tier == @(gvisor|vm) ]]; }

# What `uname -r` prints under gVisor.
GVISOR_RELEASE=4.4.0

# runs_in TIER COMMAND...: COMMAND is a client's `run` or `exec`, up to the program's name.
# Leaves the container's boot id in $boot_id.
runs_in() {
    local wanted=${1/runc/plain} found=plain
    matches '^[0-9a-f-]{36}'$'\n(NoNewPrivs|'"$GVISOR_RELEASE)" "${@:2}" sh -c \
        'cat /proc/sys/kernel/random/boot_id; grep NoNewPrivs /proc/self/status || uname -r' || return
    boot_id=${out:0:36}
    [[ $out != *1 ]] || found=hardened
    [[ $boot_id == "$HOST_BOOT_ID" ]] || found=vm
    [[ $out != *"$GVISOR_RELEASE" ]] || found=gvisor
    same "$wanted" "$found"
}

# Scripts that print the limits of the container that runs them, on either version of cgroups.
# shellcheck disable=SC2034 # the checks read these
{
    MEMORY_LIMIT='cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes'
    CPU_QUOTA='cd /sys/fs/cgroup; cut -d" " -f1 cpu.max 2>/dev/null || cat cpu/cpu.cfs_quota_us'
}

# allocate MEBIBYTES: a script that touches that much memory.
allocate() { echo "dd if=/dev/zero of=/dev/null bs=$1M count=1"; }
