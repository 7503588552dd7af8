# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with the harness and with containerd.sh
# The shim with the systemd cgroup driver. systemd removes a scope's cgroup as soon as it is empty.

# shellcheck source=conformance/engines/checks/containerd.sh
source checks/containerd.sh

# The engines' root has no systemctl.
systemctl() { nsenter --target 1 --mount --root systemctl "$@"; }

run_in_scope() { ctr run --runtime "$(tier_shim)" --cgroup "engine.slice:ctr:$BASHPID$RANDOM" "$@"; }

leftovers() {
    ps -eo pid=,args= | awk '$2 ~ /runtier|containerd-shim|^\/proc\/self\//'
    awk '$5 ~ /runtier|io\.containerd\.runtime/ { print "mount", $5 }' /proc/self/mountinfo
    find /sys/fs/cgroup -type d -name '*ctr*'
    find /run -xdev \( -path '*runtier/*' ! -type d -o -path '/run/containerd/s/*' \)
    systemctl list-units --all --no-legend 'ctr-*'
}

container_lives_in_a_scope() {
    need_worker
    is_in "$tier" ctr tasks exec --exec-id tier worker
    task_is RUNNING worker
    matches '^0::/engine\.slice/(ctr-[0-9]+\.scope)' cat "/proc/$pid/cgroup"
    prints $'Delegate=yes\nActiveState=active' systemctl show --property Delegate,ActiveState "${BASH_REMATCH[1]}"
}

check_tier() {
    run=(run_in_scope)
    check container_lives_in_a_scope metrics_follow_memory pause_stops_the_work signals_arrive \
        oom_comes_before_the_exit killed_process_ends_with_137 killed_shim_is_cleaned_up_after
}
