# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and containers expand their own scripts
# Pods under a real kubelet and containerd 2, through runtier's shim and then through its CLI.

# shellcheck source=conformance/engines/checks/kubernetes/cluster.sh
source checks/kubernetes/cluster.sh
# shellcheck source=conformance/engines/checks/policy.sh
source checks/policy.sh
# shellcheck source=conformance/engines/checks/kubernetes/snapshots.sh
source checks/kubernetes/snapshots.sh
# shellcheck source=conformance/engines/checks/wasm.sh
source checks/wasm.sh

# inside CONTAINER SCRIPT: in the pod "work".
inside() { kubectl exec work --container "$1" -- sh -ec "$2"; }

# pod_field POD JSONPATH
pod_field() { kubectl get pod "$1" --output "jsonpath=$2"; }

# await POD CONDITION
await() {
    # A busy emulated host can miss kubectl's fixed limit on a TLS handshake.
    eventually succeeds kubectl wait "pod/$1" "--for=$2" --timeout "${DEADLINE}s" && return
    kubectl get events --field-selector "involvedObject.name=$1,type=Warning" >&2
    pod_field "$1" '{.status.containerStatuses}{"\n"}' >&2
    return 1
}

# await_container POD CONTAINER FIELD VALUE
await_container() { await "$1" "jsonpath={.status.containerStatuses[?(@.name==\"$2\")].$3}=$4"; }

# A pod that never became ready fails the checks that need it at once.
need_pod() {
    [[ ! -e /tmp/pod.$1 ]] || { same ready "$(<"/tmp/pod.$1")" && return; }
    echo 'never ready' >"/tmp/pod.$1"
    sed "s/@CLASS@/$class/; s/@DEADLINE@/$DEADLINE/; s/@PERIOD@/$((DEADLINE / 20 + 1))/" "checks/kubernetes/$1.yaml" |
        succeeds kubectl create --validate=false --filename -
    await "$1" condition=Ready
    echo ready >"/tmp/pod.$1"
}

clear_engine() {
    rm -rf /tmp/pod.* /var/volume/*
    succeeds kubectl delete pods,configmaps --all --timeout "${DEADLINE}s"
}

pod_has_one_kernel() {
    need_pod work
    runs_in "$tier" kubectl exec work --container web --
    prints "$boot_id" inside side 'cat /proc/sys/kernel/random/boot_id'
    prints "$boot_id" kubectl logs work --container prepare
}

logs_arrive() {
    need_pod work
    prints started kubectl logs work --container web
}

exec_carries_streams_and_status() {
    need_pod work
    exits 4 kubectl exec -i work --container web -- sh -c 'cat; echo complaint >&2; exit 4' <<<input
    same input "$out"
    like ^complaint "$err"
}

exec_has_a_terminal() {
    need_pod work
    has_a_terminal kubectl exec -it work --container web --
}

port_forward_reaches_loopback() {
    need_pod work
    kubectl port-forward pod/work 8080:80 8081:81 >&2 &
    eventually prints page get http://127.0.0.1:8080/
    prints page get http://127.0.0.1:8081/
}

containers_share_what_they_should() {
    need_pod work
    succeeds inside web 'echo disk >/work/note; echo memory >/memory/note; echo shm >/dev/shm/note; touch /own
        readlink /proc/self/ns/ipc'
    prints "$out"$'\ndisk\nmemory\nshm\npage\nwork' inside side 'readlink /proc/self/ns/ipc
        cat /work/note /memory/note /dev/shm/note; wget -qO- http://127.0.0.1:81/; hostname
        test ! -e /own; test -z "$(pidof httpd)"'
}

probes_follow_the_containers() {
    need_pod work
    succeeds inside web 'rm /work/web-ready /work/side-ready'
    await_container work web ready false
    await_container work side ready false
    succeeds inside web 'touch /work/web-ready /work/side-ready'
    await work condition=Ready
}

config_map_updates_but_its_sub_path_stays() {
    need_pod work
    prints 'red steady' inside web 'echo $(cat /settings/colour) $(cat /etc/motto)'
    succeeds kubectl patch configmap settings --patch '{"data": {"colour": "green", "motto": "changed"}}'
    eventually prints 'green steady' inside web 'echo $(cat /settings/colour) $(cat /etc/motto)'
    fails 'Read-only file system' inside web 'echo blue >/settings/colour'
}

sub_path_is_part_of_its_volume() {
    need_pod work
    prints note inside side 'echo part >/part/note; ls /part'
    prints part inside web 'cat /work/part/note'
}

# end_side SIGNAL: waits until "side" has been replaced, and leaves how it ended in $out.
end_side() {
    local side='{.status.containerStatuses[?(@.name=="side")]'
    succeeds pod_field work "$side.restartCount}"
    local restarts=$out
    # The container's end may cut this command short.
    capture inside side "kill -$1 1"
    await_container work side restartCount $((restarts + 1))
    await work condition=Ready
    succeeds pod_field work "$side.lastState.terminated.reason} $side.lastState.terminated.exitCode}"
}

container_restarts_alone() {
    need_pod work
    succeeds inside side 'touch /old; echo kept >/work/kept'
    end_side USR1
    same 'Error 3' "$out"
    prints leaving kubectl logs work --container side --previous
    prints $'kept\npage' inside side 'test ! -e /old; cat /work/kept; wget -qO- http://127.0.0.1/'
    prints 0 pod_field work '{.status.containerStatuses[?(@.name=="web")].restartCount}'
}

oom_kill_is_reported() {
    need_pod work
    if [[ $tier == gvisor ]]; then
        # The limit is the pod's, so both are killed and the kubelet makes a new sandbox.
        capture inside side "$(allocate 400)"
        local ending=(reason OOMKilled)
        # runc's shim watches each container's own cgroup, where nothing is killed.
        [[ $class != *-cli ]] || ending=(exitCode 137)
        await_container work web "lastState.terminated.${ending[0]}" "${ending[1]}"
        await_container work side "lastState.terminated.${ending[0]}" "${ending[1]}"
        await work condition=Ready
        clear_engine
        return
    fi
    end_side USR2
    same 'OOMKilled 137' "$out"
    prints 0 pod_field work '{.status.containerStatuses[?(@.name=="web")].restartCount}'
}

# resize MEMORY CPU
resize() {
    succeeds kubectl patch pod work --subresource resize --patch \
        "$(printf '{"spec": {"containers": [{"name": "web", "resources": {"limits": {"memory": "%s", "cpu": "%s"}}}]}}' "$@")"
    await_container work web resources.limits.memory "$1"
}

container_resizes_in_place() {
    need_pod work
    prints $((64 << 20))$'\n80000' inside web "$MEMORY_LIMIT; $CPU_QUOTA"
    resize 256Mi 900m
    eventually prints $((256 << 20))$'\n90000' inside web "$MEMORY_LIMIT; $CPU_QUOTA"
    succeeds inside web "$(allocate 200)"
    resize 96Mi 900m
    prints $((96 << 20)) inside web "$MEMORY_LIMIT"
    prints 0 pod_field work '{.status.containerStatuses[?(@.name=="web")].restartCount}'
}

# The node's page cache is charged to whoever reads a file first, and can be reclaimed, so it is left out.
overhead_covers_the_sandbox() {
    local declared cgroup own=0 container held
    need_pod work
    matches '^([0-9]+)Mi (.*)' pod_field work '{.spec.overhead.memory} {.metadata.uid}'
    declared=${BASH_REMATCH[1]} cgroup=/sys/fs/cgroup/kubepods/burstable/pod${BASH_REMATCH[2]}
    for container in web side; do
        succeeds inside "$container" 'cat /sys/fs/cgroup/memory.current'
        own=$((own + out))
    done
    held=$(awk -v total="$(<"$cgroup/memory.current")" '/^(in)?active_file / { total -= $2 } END { print total }' \
        "$cgroup/memory.stat")
    note "the pod holds $((held >> 20)) MiB, its containers use $((own >> 20)) MiB, and the class declares $declared MiB"
    holds "$held - $own <= $declared << 20"
}

deletion_lets_containers_finish() {
    need_pod work
    succeeds kubectl delete pod/work configmap/settings --timeout "${DEADLINE}s"
    rm /tmp/pod.work
    prints stopped cat /var/volume/web
}

annotation_cannot_lower_the_class() {
    need_pod together
    runs_in "$tier" kubectl exec together --container first --
}

pid_namespace_is_shared() {
    need_pod together
    prints pause kubectl exec together --container second -- sh -ec 'cat /proc/1/comm; kill $(pidof sleep)'
    await_container together first state.terminated.exitCode 143
    succeeds kubectl exec together --container second -- pidof tail
}

policy_holds() {
    need_policy
    need_pod guarded
    is_held_to_policy kubectl exec guarded --container side --
    prints page kubectl exec guarded --container side -- wget -qO- http://127.0.0.1/
    succeeds pod_field guarded '{.status.containerStatuses[0].containerID}'
    matches 'create +policy=agent .*network=([0-9a-f]{64})' runtier audit "${out#*//}"
    local sandbox=${BASH_REMATCH[1]}
    succeeds kubectl delete pod/guarded --timeout "${DEADLINE}s"
    is_audited "$sandbox"
}

pod_has_its_own_users() {
    need_pod mapped
    runs_in "$tier" kubectl exec mapped --
    matches '^ *0 +[1-9][0-9]+ +65536'$'\n0\n0$' kubectl exec mapped -- sh -ec \
        'cat /proc/self/uid_map; touch /data/new /new; stat -c %u /data/new /new'
    # The volume's mount maps the ids back.
    prints 0 stat -c %u /var/lib/kubelet/pods/*/volumes/*empty-dir/data/new
    succeeds kubectl delete pod/mapped --timeout "${DEADLINE}s"
}

# The commands of docs/guides/kubernetes.md. This cluster has no scheduler and no registry.
first_pod_of_the_manual_runs() {
    succeeds kubectl apply -f /opt/deploy/kubernetes/runtimeclasses.yaml
    succeeds kubectl run first --image localhost/busybox:1 --restart Never \
        --overrides "{\"spec\": {\"runtimeClassName\": \"$class\", \"nodeName\": \"node\"}}" -- uname -r
    await first 'jsonpath={.status.phase}=Succeeded'
    matches '^[0-9]+\.[0-9]+' kubectl logs first
    if has_own_kernel; then
        [[ $out != "$(uname -r)" ]] || fail "the pod has the node's kernel"
    else
        same "$(uname -r)" "$out"
    fi
}

module_runs_from_an_empty_image() {
    need_wasm_image
    jq -n --arg class "$class" --arg image "$WASM_IMAGE" '{apiVersion: "v1", kind: "Pod", metadata: {name: "module"},
        spec: {nodeName: "node", runtimeClassName: $class, containers: [
            {name: "tool", $image, imagePullPolicy: "Never", args: ["say", "started", "loop"]}]}}' |
        succeeds kubectl create --validate=false --filename -
    await module condition=Ready
    eventually prints started kubectl logs module
    exits 3 kubectl exec module -- /tool.wasm say again exit 3
    same again "$out"
    succeeds kubectl delete pod module --timeout "${DEADLINE}s"
}

check_pods() {
    check pod_has_one_kernel logs_arrive
    [[ $tier != @(hardened|gvisor|vm) || $CGROUP_VERSION != v2 ]] || check overhead_covers_the_sandbox
    check exec_carries_streams_and_status exec_has_a_terminal port_forward_reaches_loopback
    check containers_share_what_they_should probes_follow_the_containers config_map_updates_but_its_sub_path_stays
    check sub_path_is_part_of_its_volume container_restarts_alone oom_kill_is_reported container_resizes_in_place
    check deletion_lets_containers_finish annotation_cannot_lower_the_class pid_namespace_is_shared
    # The tier has no user namespace for a pod.
    [[ $tier == gvisor ]] || check pod_has_its_own_users
    [[ $tier == runc ]] || check policy_holds module_runs_from_an_empty_image
}

check_tier() {
    through shim
    class=$(tier_program)
    if [[ $tier != runc ]]; then
        check first_pod_of_the_manual_runs
        check_pods
    fi
    through snapshots
    check_snapshots
    through cli
    class+=-cli
    check_pods
}
