# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034,SC2016 # variables are shared with the harness and with client/
# Podman, which calls the runtime through conmon. The runtimes' names come from the shipped drop-in.

# shellcheck source=conformance/engines/checks/client/common.sh
source checks/client/common.sh
# shellcheck source=conformance/engines/checks/policy.sh
source checks/policy.sh
client=podman resolver=10.61.0.1
export PODMAN_IGNORE_CGROUPSV1_WARNING=1

start_engine() {
    mkdir -p /etc/containers/containers.conf.d
    cp /opt/deploy/podman/*.conf /etc/containers/containers.conf.d/
    # Podman's default limits on files and processes can be above what this machine lets root ask for.
    cat >/etc/containers/containers.conf <<'END'
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
network_backend = "netavark"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
infra_image = "localhost/pause:1"
runtime = "runc"
END
    printf '%s\n' '[storage]' 'driver = "overlay"' 'runroot = "/run/containers/storage"' \
        'graphroot = "/var/lib/containers/storage"' >/etc/containers/storage.conf
    succeeds podman version --format 'Podman {{.Client.Version}}'
    versions=$out
    succeeds conmon --version
    versions+=", conmon $(awk 'NR == 1 { print $3 }' <<<"$out")"
    succeeds podman load --input /images/images.tar
    create_networks
}

clear_engine() {
    succeeds podman pod rm --all --force --time 0
    clear_containers
}

annotation_chooses_the_tier() {
    runs_in "$tier" podman --runtime runtier run --rm --annotation "io.runtier.tier=$tier" "$IMAGE"
}

need_pod() {
    ! is_running server || return 0
    succeeds podman pod rm --all --force --time 0
    local options=(--hostname together -p 127.0.0.1:8082:80)
    # No container can open a device under the cgroup that this Podman makes for a pod, with runc either.
    [[ $suite != podman-4 || $CGROUP_VERSION != v2 ]] || options+=(--share-parent=false)
    succeeds podman --runtime "$(tier_program)" pod create --name pod "${options[@]}"
    succeeds "${run[@]}" --detach --pod pod --name server -v pooled:/pooled "$IMAGE" \
        sh -c 'trap "exit 7" TERM; echo shared >/dev/shm/note; echo own >/own; echo pod >/pooled/index.html
            httpd -h /pooled; sleep 99999 & wait'
    eventually prints pod get http://127.0.0.1:8082/
}

pod_has_one_kernel() {
    need_pod
    runs_in "$tier" podman exec server
    local servers=$boot_id
    runs_in "$tier" "${run[@]}" --rm --pod pod "$IMAGE"
    same "$servers" "$boot_id"
}

pod_shares_what_it_should() {
    need_pod
    succeeds inside server 'readlink /proc/self/ns/ipc'
    exits 3 "${run[@]}" --rm --pod pod -v pooled:/pooled "$IMAGE" sh -ec \
        'hostname; wget -qO- http://127.0.0.1/; cat /pooled/index.html /dev/shm/note
        test ! -e /own; test $$ = 1; test "$(readlink /proc/self/ns/ipc)" = "$0"; exit 3' "$out"
    same $'together\npod\npod\nshared' "$out"
}

pod_member_has_its_own_limit() {
    need_pod
    exits 137 "${run[@]}" --rm --pod pod --memory 32m --memory-swap 32m "$IMAGE" \
        sh -c "$(allocate 20) && echo fits && $(allocate 64)"
    same fits "$out"
    prints pod get http://127.0.0.1:8082/
}

pod_stops_and_starts() {
    need_pod
    succeeds podman stop -t "$DEADLINE" server
    prints 7 inspect server '{{.State.ExitCode}}'
    succeeds podman pod stop pod
    succeeds podman pod start pod
    eventually prints pod get http://127.0.0.1:8082/
}

policy_holds() {
    need_policy
    succeeds "${run[@]}" --detach --name guarded --network front --stop-signal KILL \
        --annotation io.runtier.policy=agent "$IMAGE" sleep 99999
    local id=$out
    is_held_to_policy podman exec guarded
    succeeds podman restart guarded
    is_held_to_policy podman exec guarded
    succeeds podman rm --force guarded
    is_audited "$id"
}

check_tier() {
    run=(podman --runtime "$(tier_program)" run --pull never)
    check_client
    check copy_goes_both_ways
    # The resolver of Podman 4.3 has no TCP.
    [[ $suite == podman-4 ]] || check names_resolve_over_tcp
    [[ $tier == runc ]] || check annotation_chooses_the_tier policy_holds
    check pod_has_one_kernel pod_shares_what_it_should
    # Under gVisor only the pod has a limit, and this one has a member without.
    [[ $tier == gvisor ]] || check pod_member_has_its_own_limit
    check pod_stops_and_starts

    through snapshots
    [[ $suite == podman-4 ]] || check_snapshots
}
