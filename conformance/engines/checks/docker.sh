# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with the harness and with client/
# Docker, with runtier as a `--runtime`: by its path, and in Docker 28 by its shim's name too.

# shellcheck source=conformance/engines/checks/client/common.sh
source checks/client/common.sh
# shellcheck source=conformance/engines/checks/policy.sh
source checks/policy.sh
client=docker resolver=127.0.0.11

start_engine() {
    # The daemon reads the name once, so the check moves the link.
    ln -s "$(command -v runc)" /tmp/build-runtime
    DOCKER_BUILDKIT_RUNC_COMMAND=/tmp/build-runtime start_docker --experimental --config-file /opt/deploy/docker/daemon.json
    succeeds docker load --input /images/images.tar
    create_networks
}

clear_engine() { clear_containers; }

annotation_chooses_the_tier() {
    runs_in "$tier" docker run --rm --runtime runtier --annotation "io.runtier.tier=$tier" "$IMAGE"
}

annotation_reaches_the_shim() {
    runs_in "$tier" docker run --rm --runtime "$(tier_shim plain)" --annotation "io.runtier.tier=$tier" "$IMAGE"
}

# The client has no BuildKit plugin, so this calls the API as the plugin would.
build_steps_run_in_the_tier() {
    ln -sf "$(command -v "$(tier_program)")" /tmp/build-runtime
    mkdir -p /tmp/context
    printf 'FROM %s\nRUN %s\n' "$IMAGE" \
        '(cat /proc/sys/kernel/random/boot_id; grep NoNewPrivs /proc/self/status || uname -r) >/seen' >/tmp/context/Dockerfile
    tar -C /tmp/context -cf /tmp/context.tar .
    matches moby.image.id curl -sS --unix-socket /run/docker.sock --data-binary @/tmp/context.tar \
        -H 'Content-Type: application/x-tar' 'http://docker/build?version=2&nocache=1&t=built'
    runs_in "$tier" docker run --rm built sh -c 'cat /seen'
    # The parent of the steps' cgroups, which runc leaves too.
    find /sys/fs/cgroup -type d -path '*/docker/buildkit' -prune -exec rmdir {} +
}

engine_runs_inside_a_guest() {
    # A cgroup with processes in it cannot hand controllers down, so the shell steps aside first.
    local script='mkdir /sys/fs/cgroup/init; echo 0 >/sys/fs/cgroup/init/cgroup.procs
        containerd --root /data/containerd >/tmp/log 2>&1 &
        until ctr version >/dev/null 2>&1; do kill -0 $! || { cat /tmp/log; exit 1; }; sleep 5; done
        dockerd --containerd /run/containerd/containerd.sock --data-root /data/docker >/tmp/log 2>&1 &
        until docker load -qi /images/images.tar >/dev/null 2>&1; do kill -0 $! || { cat /tmp/log; exit 1; }; sleep 5; done
        docker info --format "{{.Driver}}"
        docker run --rm localhost/busybox:1 sh -c "ip -o -4 address show eth0; cat /proc/sys/kernel/random/boot_id"'
    matches '^overlay.* eth0 +inet 172\..*'$'\n''([0-9a-f-]{36})$' \
        "${run[@]}" --rm --privileged --network none --memory 768m -v /data \
        --tmpfs /run:exec -v /usr:/usr:ro -v /images:/images:ro -e PATH=/usr/sbin:/usr/bin:/bin "$IMAGE" sh -c "$script"
    [[ ${BASH_REMATCH[1]} != "$HOST_BOOT_ID" ]] || fail "the inner container ran on the host's kernel"
}

policy_holds() {
    need_policy
    need_web
    local named=(--annotation io.runtier.policy=agent) id
    # Docker 20.10 has no annotations, so there it is the operator's default.
    cp /etc/runtier/config.toml /tmp/config.toml
    trap 'cp /tmp/config.toml /etc/runtier/' EXIT
    [[ $suite != docker-20 ]] || { named=() && echo $'[policy]\ndefault.plain = "agent"' >>/etc/runtier/config.toml; }
    succeeds "${run[@]}" --detach --name guarded --network front -p "$HOST_ADDRESS:8082:80" --stop-signal KILL \
        "${named[@]}" "$IMAGE" httpd -f -h /etc
    id=$out
    is_held_to_policy docker exec guarded
    prints page inside guarded 'wget -qO- http://web/'
    eventually succeeds get "http://$HOST_ADDRESS:8082/hostname"
    prints '' bash -c 'docker diff guarded | grep runtier || true'
    succeeds docker restart guarded
    is_held_to_policy docker exec guarded
    succeeds docker rm --force guarded
    is_audited "$id"
}

check_tier() {
    run=(docker run --pull never --runtime "$(tier_program)")
    check_client
    check copy_goes_both_ways names_resolve_over_tcp
    [[ $tier == runc ]] || check policy_holds
    [[ $suite != docker-20 && $tier != runc ]] || return 0
    check annotation_chooses_the_tier build_steps_run_in_the_tier
    [[ $tier != vm ]] || check engine_runs_inside_a_guest

    through shim
    run=(docker run --pull never --runtime "$(tier_shim)")
    check annotation_reaches_the_shim container_is_in_its_tier run_has_a_terminal missing_program_gives_127
    check exec_carries_streams_and_status exec_has_a_terminal logs_keep_streams_apart published_ports_answer
    check stats_follow_memory pause_stops_the_server stop_runs_the_trap_and_restart_keeps_writes
    check update_moves_limits oom_kill_is_reported policy_holds module_runs_from_an_empty_image

    through snapshots
    run=(docker run --pull never --runtime "$(tier_program)")
    check_snapshots
}
