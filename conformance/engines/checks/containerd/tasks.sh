# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and the container's shell expands its own
# What can be done to a task, and the events that tell of it.

# Counts in the file /tmp/$tier-work/count until SIGTERM, on which it exits with 9.
WORK='trap "exit 9" TERM; while :; do echo >>/work/count; sleep 0.2; done'

# start_worker NAME [FLAG...]
start_worker() {
    local work=/tmp/$tier-$1
    rm -rf "$work"
    mkdir "$work"
    start "$1" "$WORK" --mount "type=bind,src=$work,dst=/work,options=rbind:rw" "${@:2}"
    eventually succeeds test -s "$work/count"
}

need_worker() { task_is RUNNING worker 2>/dev/null || { clear_engine && start_worker worker; }; }

count_of() { stat -c %s "/tmp/$tier-$1/count"; }

counts_past() { holds "$(count_of "$1") > $2"; }

bad_programs_fail_in_runcs_words() {
    fails 'OCI runtime create failed: .*"nothing": executable file not found in \$PATH' \
        "${run[@]}" --rm "$IMAGE" missing nothing
    need_worker
    fails 'OCI runtime exec failed: .*"/etc": .*(permission denied|is a directory)' \
        ctr tasks exec --exec-id folder worker /etc
}

# Leaves the worker's figures in $bytes and $processes.
read_metrics() {
    matches 'memory\.usage(_in_bytes)? +([0-9]+)' ctr tasks metrics worker || return
    bytes=${BASH_REMATCH[2]}
    like 'pids\.current +([0-9]+)' "$out" || return
    processes=${BASH_REMATCH[1]}
    like '(cpuacct\.usage|cpu\.usage_usec) +[1-9]' "$out"
}

metrics_follow_memory() {
    need_worker
    read_metrics
    local before=$bytes
    # Neither a guest's kernel nor the threads of its VMM count.
    holds "$before < 16 << 20 && $processes >= 1 && $processes <= 4"
    succeeds inside worker 'dd if=/dev/zero of=/dev/shm/ballast bs=1M count=32'
    read_metrics
    holds "$bytes > $before + (28 << 20)"
}

ps_lists_the_hosts_pids() {
    need_worker
    succeeds ctr tasks exec --detach --exec-id sleeper worker sleep 99999
    task_is RUNNING worker
    matches $'\n'"$pid " ctr tasks ps worker
    like $'\n''([0-9]+) [^'$'\n'']*sleeper' "$out"
    local sleeper=${BASH_REMATCH[1]}
    succeeds kill -0 "$sleeper"
    succeeds ctr tasks kill --signal KILL --exec-id sleeper worker
    eventually exits 1 kill -0 "$sleeper"
    task_is RUNNING worker
}

pause_stops_the_work() {
    need_worker
    succeeds ctr tasks pause worker
    local count
    count=$(count_of worker)
    task_is PAUSED worker
    fails 'paused' inside worker true
    # Another container's progress shows that enough time has passed.
    start_worker clock
    eventually counts_past clock 3
    same "$count" "$(count_of worker)"
    remove clock
    succeeds ctr tasks resume worker
    eventually counts_past worker "$count"
}

signals_arrive() {
    need_worker
    succeeds ctr tasks kill worker
    eventually task_is STOPPED worker
    fails 'process already finished' ctr tasks kill --signal HUP worker
    ends_with 9 worker
}

events_come_in_order() {
    local name=events-$tier
    start_worker "$name"
    exits 3 inside "$name" 'exit 3'
    succeeds ctr tasks pause "$name"
    succeeds ctr tasks resume "$name"
    succeeds ctr tasks exec --detach --exec-id last "$name" sleep 99999
    succeeds ctr tasks kill "$name"
    eventually task_is STOPPED "$name"
    remove "$name"
    eventually prints 'create start exec-added exec-started exit=3 paused resumed exec-added exec-started exit=137 exit=9 delete' \
        events_of "$name"

    succeeds "${run[@]}" --rm "$IMAGE" "brief-$tier" true
    eventually prints 'create start exit=0 delete' events_of "brief-$tier"
}

oom_comes_before_the_exit() {
    exits 137 "${run[@]}" --rm --memory-limit $((32 << 20)) "$IMAGE" "greedy-$tier" \
        dd if=/dev/zero of=/dev/null bs=80M count=1
    eventually matches '^create start (oom )+exit=137 delete$' events_of "greedy-$tier"
}

features_are_reported() {
    matches "\"Name\": \"$(tier_shim)\"" ctr plugins inspect-runtime --runtime "$(tier_shim)"
    like '"rro"' "$out"
}
