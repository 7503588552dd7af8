# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with the harness and with containerd/
# containerd and `ctr`, with runtier's shim as the runtime.

# shellcheck source=conformance/engines/checks/containerd/tasks.sh
source checks/containerd/tasks.sh
# shellcheck source=conformance/engines/checks/containerd/streams.sh
source checks/containerd/streams.sh
# shellcheck source=conformance/engines/checks/containerd/pods.sh
source checks/containerd/pods.sh
# shellcheck source=conformance/engines/checks/containerd/faults.sh
source checks/containerd/faults.sh
# shellcheck source=conformance/engines/checks/containerd/checkpoints.sh
source checks/containerd/checkpoints.sh

start_containerd() {
    daemon containerd --config /etc/containerd-alone.toml
    eventually succeeds ctr version
    daemon ctr events
    # Only an event shows that the subscription is in place.
    eventually hears_events
}

hears_events() {
    local mark=mark-$BASHPID-$SECONDS
    ctr namespaces label default "mark=$mark" && sleep 0.1 && grep -q "mark-$BASHPID-" /var/log/ctr.log
}

start_engine() {
    printf '%s\n' 'version = 2' 'disabled_plugins = ["io.containerd.grpc.v1.cri"]' >/etc/containerd-alone.toml
    start_containerd
    matches 'v?[0-9]+\.[0-9]+\.[0-9]+' containerd --version
    versions="containerd ${BASH_REMATCH[0]}"
    succeeds ctr images import /images/images.tar
}

# remove NAME...
remove() {
    capture ctr tasks delete --force "$@"
    succeeds ctr containers delete "$@"
}

clear_engine() {
    local names
    mapfile -t names < <(ctr containers list --quiet)
    ((${#names[@]} == 0)) || remove "${names[@]}"
}

# start NAME SCRIPT [FLAG...]: in the background.
start() { succeeds "${run[@]}" --detach --null-io "${@:3}" "$IMAGE" "$1" sh -c "$2"; }

# inside NAME SCRIPT
inside() { ctr tasks exec --exec-id "exec-$RANDOM" "$1" sh -c "$2"; }

# task_is STATUS NAME: leaves its pid in $pid.
task_is() { matches $'\n'"$2 +([0-9]+) +$1" ctr tasks list && pid=${BASH_REMATCH[1]}; }

# ends_with STATUS NAME: deletes the stopped task. Some versions of ctr only print the status.
ends_with() {
    capture ctr tasks delete "$2"
    [[ $err == *"exit code $1\""* ]] || same "$1" "$status"
}

# is_in TIER COMMAND...: like runs_in, but ctr always sets no_new_privs, and never a seccomp profile.
is_in() {
    local found=plain
    matches 'Seccomp:.[02]$' "${@:2}" sh -c 'cat /proc/sys/kernel/random/boot_id; uname -r; grep Seccomp: /proc/self/status'
    [[ $out != *2 ]] || found=hardened
    [[ $out == "$HOST_BOOT_ID"* ]] || found=vm
    [[ $out != *$'\n'"$GVISOR_RELEASE"$'\n'* ]] || found=gvisor
    same "${1/runc/plain}" "$found"
}

parent_of() { awk '$1 == "PPid:" { print $2 }' "/proc/$1/status"; }

# events_of NAME: the topics of a task's events, in order, each exit with its status.
events_of() {
    sed -nE "s,.* /tasks/([a-z-]+) (.*\"container_id\":\"$1\".*),\1 \2,p" /var/log/ctr.log |
        sed -E 's/^exit .*"exit_status":([0-9]+).*/exit=\1/; s/^exit .*/exit=0/; s/ .*//' | paste -sd ' '
}

check_tier() {
    run=(ctr run --runtime "$(tier_shim)")
    check checkpoint_is_restored_under_another_name
    # The older ones ask only runc's shim to end the task.
    [[ $suite != containerd-2 ]] || check checkpoint_to_a_folder_ends_the_task
    ! has_own_kernel || check killed_vmm_is_a_failure
    [[ $tier == runc ]] || check pod_shares_one_shim
    check run_carries_streams_and_status run_has_a_terminal file_takes_the_log program_takes_the_log \
        bad_programs_fail_in_runcs_words exec_carries_streams_and_status exec_has_a_terminal \
        metrics_follow_memory ps_lists_the_hosts_pids pause_stops_the_work signals_arrive \
        events_come_in_order oom_comes_before_the_exit \
        containers_outlive_containerd killed_process_ends_with_137 killed_shim_is_cleaned_up_after
    [[ $tier != runc ]] || return 0
    check slow_reader_gets_all_output floors_only_rise
    [[ $suite != containerd-2 ]] || check features_are_reported
    has_own_kernel || check checkpoint_without_criu_stops_nothing
}
