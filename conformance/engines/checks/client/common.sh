# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness and the suite set these
# Docker and Podman have one command line, so they share the checks in this folder. The suite sets
# $client to the program, and $run to its `run` command for the tier.

for topic in process files resources network checkpoints snapshots wasm; do
    # shellcheck source=/dev/null
    source "checks/client/$topic.sh"
done

VOLUME=/var/volume

# inspect CONTAINER TEMPLATE
inspect() { "$client" container inspect --format "$2" "$1"; }

# inside CONTAINER SCRIPT
inside() { "$client" exec "$1" sh -ec "$2"; }

is_running() { [[ $(inspect "$1" '{{.State.Status}}' 2>&1) == running ]]; }

create_networks() {
    succeeds "$client" network create --ipv6 --subnet 10.61.0.0/24 --subnet fd00:61::/64 front
    succeeds "$client" network create --subnet 10.62.0.0/24 back
}

# A guest is slow to boot under emulation, so most checks share the containers "web" and "peer".
need_web() {
    ! is_running web || return 0
    capture "$client" rm --force web
    mkdir -p "$VOLUME"/{shared,fixed}
    echo page >"$VOLUME/shared/index.html"
    echo single >"$VOLUME/file"
    succeeds "${run[@]}" --detach --name web --init --network front --ip 10.61.0.80 --ip6 fd00:61::80 \
        --mac-address 02:00:00:00:00:80 -p 127.0.0.1:8080:80 -p "$HOST_ADDRESS:8081:80" \
        -v "$VOLUME/shared:/shared" -v "$VOLUME/fixed:/fixed:ro" -v "$VOLUME/file:/etc/single" -v named:/named \
        "$IMAGE" sh -c 'trap "echo stopping; exit 7" TERM; httpd -h /shared; echo complaint >&2; echo started
            sleep 99999 & wait'
    eventually prints started "$client" logs web
}

need_peer() {
    need_web
    ! is_running peer || return 0
    capture "$client" rm --force peer
    succeeds "${run[@]}" --detach --name peer --network front --stop-signal KILL "$IMAGE" sleep 99999
}

clear_containers() {
    local ids
    mapfile -t ids < <("$client" ps --all --quiet)
    ((${#ids[@]} == 0)) || succeeds "$client" rm --force "${ids[@]}"
    succeeds "$client" volume rm --force named
    rm -rf "$VOLUME"
}

check_client() {
    check container_is_in_its_tier run_carries_streams_and_status run_has_a_terminal missing_program_gives_127
    check exec_carries_streams_and_status exec_has_a_terminal logs_keep_streams_apart init_reaps_orphans
    check volumes_are_shared diff_and_commit_see_writes
    check published_ports_answer containers_find_each_other outside_name_resolves
    check ipv6_works networks_come_and_go host_network_is_for_plain_only
    check stats_follow_memory pause_stops_the_server stop_runs_the_trap_and_restart_keeps_writes
    check update_moves_limits oom_kill_is_reported privileged_follows_the_tier
    [[ $tier == runc ]] || check module_runs_from_an_empty_image
    check_checkpoints
}
