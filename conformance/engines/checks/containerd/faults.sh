# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and the container's shell expands its own
# SIGKILL for each process that a container depends on.

is_gone() { [[ ! -e /proc/$1 ]] || fail "process $1 is still there"; }

containers_outlive_containerd() {
    local mortal=mortal-$tier engine count
    need_worker
    start_worker "$mortal"
    task_is RUNNING "$mortal"
    engine=$(</run/containerd.daemon)
    kill -KILL "$engine"
    eventually is_gone "$engine"

    # One ends meanwhile, and the other works on.
    count=$(count_of worker)
    kill -TERM "$pid"
    eventually is_gone "$pid"
    eventually counts_past worker "$count"

    start_containerd
    task_is RUNNING worker
    prints alive inside worker 'echo alive'
    succeeds ctr tasks kill worker
    eventually task_is STOPPED worker
    ends_with 9 worker
    eventually matches 'exit=9 delete$' events_of worker
    # A newer containerd deletes a task that it finds stopped.
    if task_is STOPPED "$mortal"; then ends_with 9 "$mortal"; fi
    nothing_is_left_behind
}

# In the vm tier that process is the supervisor.
killed_process_ends_with_137() {
    local name=victim-$tier
    start_worker "$name"
    succeeds ctr tasks exec --detach --exec-id sleeper "$name" sleep 99999
    task_is RUNNING "$name"
    kill -KILL "$pid"
    eventually task_is STOPPED "$name"
    ends_with 137 "$name"
    eventually matches 'exec-started exit=137 exit=137 delete$' events_of "$name"
    nothing_is_left_behind
}

killed_shim_is_cleaned_up_after() {
    local name=orphan-$tier
    start_worker "$name"
    succeeds ctr tasks exec --detach --exec-id sleeper "$name" sleep 99999
    shim_of "$name"
    kill -KILL "$shim"
    eventually matches 'exec-started exit=137 delete$' events_of "$name"
    eventually is_gone "$pid"
    # runc's shim leaves its socket.
    [[ $tier != runc ]] || rm -f /run/containerd/s/*
    nothing_is_left_behind
}

killed_vmm_is_a_failure() {
    start_worker guest
    task_is RUNNING guest
    matches '^ *([0-9]+)$' ps -o pid= --ppid "$pid"
    kill -KILL "${BASH_REMATCH[1]}"
    eventually task_is STOPPED guest
    ends_with 137 guest
    nothing_is_left_behind
}
