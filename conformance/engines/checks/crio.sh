# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034,SC2016 # variables are shared with the harness, and containers expand their own scripts
# CRI-O itself, with the handlers that `runtier setup crio --write` gives it.

# shellcheck source=conformance/engines/checks/crio/pods.sh
source checks/crio/pods.sh
# shellcheck source=conformance/engines/checks/policy.sh
source checks/policy.sh
PATH=$PATH:/opt/crio
export GOGC=400 PODMAN_IGNORE_CGROUPSV1_WARNING=1

start_crio() {
    daemon crio
    eventually matches 'RuntimeVersion: +([^[:space:]]+)' crictl version
    versions="CRI-O ${BASH_REMATCH[1]}"
}

start_engine() {
    mkdir -p /etc/crio/crio.conf.d /etc/cni/net.d
    cp checks/pods.conflist /etc/cni/net.d/
    printf '%s\n' '[storage]' 'driver = "overlay"' 'runroot = "/run/containers/storage"' \
        'graphroot = "/var/lib/containers/storage"' >/etc/containers/storage.conf
    printf '%s\n' 'runtime-endpoint: unix:///run/crio/crio.sock' "timeout: $DEADLINE" >/etc/crictl.yaml
    cat >/etc/crio/crio.conf.d/10-host.conf <<'END'
[crio.runtime]
default_runtime = "runc"
cgroup_manager = "cgroupfs"
conmon_cgroup = "pod"
[crio.runtime.runtimes.runc]
[crio.image]
pause_image = "localhost/pause:1"
pause_command = ""
signature_policy = "/etc/containers/policy.json"
[crio.network]
plugin_dirs = ["/usr/lib/cni"]
END
    succeeds runtier setup crio --write
    succeeds podman --runtime runc load --input /images/images.tar
    start_crio
    exits 1 grep -E 'level=(error|fatal).*runtier' /var/log/crio.log
}

clear_engine() { remove_pods; }

pod_runs_and_forwards_a_port() {
    start_pod web
    start_member web 'echo page >/home/index.html; httpd -h /home -p 127.0.0.1:80; echo started; exec sleep 99999'
    eventually prints started crictl logs "$member"
    runs_in "$tier" crictl exec "$member"
    runs_in "$tier" crictl exec --sync "$member"
    crictl port-forward "$pod" 8080:80 >&2 &
    eventually prints page get http://127.0.0.1:8080/
    remove_pods
}

exit_is_seen_after_crio_restarts() {
    start_pod restarted
    start_member waiting 'until test -e /done; do sleep 1; done; exit 3'
    kill "$(</run/crio.daemon)"
    eventually fails . crictl --timeout 1s version
    start_crio
    prints CONTAINER_RUNNING status_of "$member" state
    crictl exec "$member" touch /done || true
    eventually prints 3 status_of "$member" exitCode
    succeeds crictl stopp "$pod"
    remove_pods
}

# CRI-O reads the host's cgroups, where a guest is charged to its pod as a whole.
statistics_count_the_workload() {
    start_pod counted
    start_member holding 'dd if=/dev/zero of=/dev/shm/held bs=1M count=48; echo held; exec sleep 99999'
    eventually matches held crictl logs "$member"
    # As the kubelet reads it. CRI-O's own figure for a pod needs systemd.
    local bytes file=kubepods/pod-counted/memory.current
    [[ $CGROUP_VERSION == v2 ]] || file=memory/kubepods/pod-counted/memory.usage_in_bytes
    bytes=$(<"/sys/fs/cgroup/$file")
    holds "$bytes > 48 << 20"
    bytes=$(crictl stats --output json "$member" | jq -r '.stats[0].memory.workingSetBytes.value')
    note "the container's own figure is $((bytes >> 10)) KiB"
    has_own_kernel || holds "$bytes > 48 << 20"
    remove_pods
}

policy_holds_for_its_tenant_alone() {
    need_policy
    start_pod guarded '.annotations["io.runtier.policy"] = "agent"'
    start_member work 'exec sleep 99999'
    is_held_to_policy crictl exec "$member"
    remove_pods
    is_audited "$pod"
    fails 'not for the tenant kubernetes/others' start_pod forger '.metadata.namespace = "others"
        | .annotations = {"io.runtier.policy": "agent", "io.kubernetes.pod.namespace": "default"}
        | .labels["io.kubernetes.cri-o.Namespace"] = "default"'
    remove_pods
}

exec_keeps_warnings_out_of_its_output() {
    start_pod raw
    start_member raw 'exec sleep 99999' '.linux.security_context.capabilities.add_capabilities = ["NET_RAW"]'
    prints alone crictl exec "$member" echo alone
    same '' "$err"
    remove_pods
}

image_is_a_read_only_volume() {
    start_pod volume
    start_member reader '/image/bin/busybox echo ran; touch /image/new 2>&1; /part/busybox echo end' \
        '.mounts = [{container_path: "/image", image, readonly: true},
            {container_path: "/part", image, image_sub_path: "bin", readonly: true}]'
    eventually matches '^ran.*Read-only file system.*end$' crictl logs "$member"
    remove_pods
    # CRI-O keeps it mounted until the image is removed.
    succeeds podman --runtime runc image unmount --force "$IMAGE"
}

pid_namespace_is_shared() {
    start_pod sharing '.linux.security_context.namespace_options.pid = 0'
    start_member first 'exec sleep 99999'
    start_member second 'exec sleep 88888'
    eventually matches 'sleep 99999' crictl exec "$member" ps
    remove_pods
}

# As `kubectl debug --target`. CRI-O names the namespace of a host process, which says nothing of a guest.
debugger_joins_its_target() {
    start_pod debugged
    start_member target 'exec sleep 99999'
    local target=".linux.security_context.namespace_options = {pid: 3, target_id: \"$member\"}"
    if has_own_kernel; then
        fails "the pid namespace at .* is not the pod's" create_member debugger ps "$target"
    else
        start_member debugger ps "$target"
        eventually matches 'sleep 99999' crictl logs "$member"
    fi
    remove_pods
}

check_tier() {
    check pod_runs_and_forwards_a_port exit_is_seen_after_crio_restarts statistics_count_the_workload
    check exec_keeps_warnings_out_of_its_output image_is_a_read_only_volume pid_namespace_is_shared
    check debugger_joins_its_target
    [[ $tier == runc ]] || check policy_holds_for_its_tenant_alone
}
