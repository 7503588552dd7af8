# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness sets these
# Limits, statistics and the freezer.

# Leaves the use of "web" in $kilobytes.
read_memory_use() {
    local -A scale=([k]=1 [K]=1 [M]=1000 [G]=1000000)
    matches '^([0-9]+)[0-9.]*([kKMG])i?B / .* pids=[1-9]' \
        "$client" stats --no-stream --format '{{.MemUsage}} pids={{.PIDs}}' web || return
    kilobytes=$((BASH_REMATCH[1] * ${scale[${BASH_REMATCH[2]}]}))
}

stats_follow_memory() {
    need_web
    read_memory_use
    local before=$kilobytes
    succeeds inside web 'dd if=/dev/zero of=/dev/shm/ballast bs=1M count=56'
    read_memory_use
    holds "$kilobytes > $before + 28000"
    succeeds inside web 'rm /dev/shm/ballast'
}

pause_stops_the_server() {
    need_web
    eventually prints page get http://10.61.0.80/
    succeeds "$client" pause web
    capture get http://10.61.0.80/ 5
    local request=$status
    prints paused inspect web '{{.State.Status}}'
    succeeds "$client" unpause web
    same 124 "$request"
    eventually prints page get http://10.61.0.80/
}

update_moves_limits() {
    local limits="$MEMORY_LIMIT; $CPU_QUOTA"
    succeeds "${run[@]}" --detach --name limited --memory 48m --memory-swap 48m --cpus 0.8 --stop-signal KILL \
        "$IMAGE" sleep 99999
    prints $((48 << 20))$'\n80000' inside limited "$limits"
    # More than the whole of the guest that the first limit got.
    succeeds "$client" update --memory 224m --memory-swap 224m --cpus 1 limited
    prints $((224 << 20))$'\n100000' inside limited "$limits; $(allocate 160)"
    succeeds "$client" update --memory 32m --memory-swap 32m --cpus 0.7 limited
    prints $((32 << 20))$'\n70000' inside limited "$limits"
    exits 137 inside limited "$(allocate 80)"
    # Under gVisor the whole sandbox is killed.
    [[ $tier == gvisor ]] || prints alive inside limited 'echo alive'
    succeeds "$client" rm --force limited
}

oom_kill_is_reported() {
    local greedy=(--name greedy --memory 32m --memory-swap 32m "$IMAGE") script id
    script="$(allocate 20) && echo fits && $(allocate 80)"
    if [[ $suite == docker-20 ]]; then
        # runc's shim sends the OOM event and the exit in either order, and this Docker forgets an event
        # that comes second. So the shell outlives the kill.
        succeeds "${run[@]}" --detach "${greedy[@]}" \
            sh -c "$script; killed=\$?; trap 'exit \$killed' USR1; echo waiting; sleep 99999 & wait"
        id=$out
        eventually prints $'fits\nwaiting' docker logs greedy
        eventually matches oom docker events --since 10m --until 0s --filter "container=$id" --filter event=oom
        succeeds docker kill --signal USR1 greedy
    else
        exits 137 "${run[@]}" "${greedy[@]}" sh -c "$script"
        same fits "$out"
    fi
    # Podman 4.3 never sets the flag, with runc either.
    [[ $suite == podman-4 ]] || eventually prints 'true 137' inspect greedy '{{.State.OOMKilled}} {{.State.ExitCode}}'
}
