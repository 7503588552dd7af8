# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness sets these
# What CRI-O does for a handler of type "oci", as its source has it: the namespaces that it pins, the
# annotations that it writes, and its command lines for conmon and the runtime.

BUNDLES=/var/lib/crio EXITS=/run/crio/exits RUNTIME_ROOT=/run/crio-runtime

runtime() { "${program:-$(tier_program)}" --root "$RUNTIME_ROOT" "$@"; }

# A pod's namespaces exist before any of its containers does.
pin_namespaces() {
    mkdir -p /run/{net,ipc,uts}ns "$BUNDLES/$1.shm"
    touch /run/{net,ipc,uts}ns/"$1"
    succeeds unshare "--net=/run/netns/$1" "--ipc=/run/ipcns/$1" "--uts=/run/utsns/$1" ip link set lo up
    mount -t tmpfs -o size=64m shm "$BUNDLES/$1.shm"
}

# write_bundle ID POD SCRIPT [JQ_FILTER]: the sandbox if ID is POD, or else one of its members.
write_bundle() {
    local bundle=$BUNDLES/$1 type=container
    [[ $1 != "$2" ]] || type=sandbox
    mkdir -p "$bundle/rootfs"
    tar -xf /images/files.tar -C "$bundle/rootfs"
    jq --arg id "$1" --arg pod "$2" --arg script "$3" --arg type "$type" --arg bundles "$BUNDLES" \
        --arg cgroups "$CGROUP_VERSION" '
        .process += {args: ["sh", "-c", $script], env: ["PATH=/bin"]}
        | .root = {path: "\($bundles)/\($id)/rootfs"}
        | .hostname = $pod
        | .mounts |= map(select(.type != "bind")) +
            [{destination: "/dev/shm", type: "bind", source: "\($bundles)/\($pod).shm", options: ["rw", "bind"]}]
        | .linux.cgroupsPath = "/crio-pods/crio-\($id)"
        | .linux.resources |= {devices}
        | .linux.namespaces = [{type: "pid"}, {type: "mount"}, {type: "network", path: "/var/run/netns/\($pod)"},
            {type: "ipc", path: "/var/run/ipcns/\($pod)"}, {type: "uts", path: "/var/run/utsns/\($pod)"}]
        | .linux.namespaces += if $cgroups == "v2" and $type == "container" then [{type: "cgroup"}] else [] end
        | .annotations = {"io.container.manager": "cri-o"} + ({ContainerType: $type, ContainerID: $id, SandboxID: $pod,
            SandboxName: "k8s_\($pod)_default_uid_0", Name: "k8s_\($id)", ShmPath: "\($bundles)/\($pod).shm"}
            | with_entries(.key |= "io.kubernetes.cri-o." + .))
        | '"${4:-.}" /opt/fixtures/cri-container.json >"$bundle/config.json"
}

# monitor ID REPORT ARG...: conmon, which writes the outcome to the file REPORT as JSON.
monitor() (
    cd "$BUNDLES/$1" || exit
    echo go | _OCI_SYNCPIPE=3 _OCI_STARTPIPE=4 setsid --wait conmon -c "$1" -n "k8s_$1" --log-level info \
        -r "$(type -P "${program:-$(tier_program)}")" --runtime-arg "--root=$RUNTIME_ROOT" \
        --socket-dir-path /run/crio "${@:3}" 3>"$2" 4<&0 </dev/null
)

# create ID: leaves what conmon reported in $out, and succeeds if that is a pid.
create() {
    local bundle=$BUNDLES/$1
    succeeds monitor "$1" "$bundle/report" -b "$bundle" -u "$1" --exit-dir "$EXITS" -l "$bundle/log" \
        -P "$bundle/conmon-pidfile" -p "$bundle/pidfile" --persist-dir "$bundle" --syslog &&
        eventually matches '\}' cat "$bundle/report" && like '"(pid|data)": *[1-9]' "$out"
}

launch() {
    write_bundle "$@"
    create "$1"
    succeeds runtime start "$1"
}

write_process() {
    jq '.process + {args: $ARGS.positional}' "$BUNDLES/$1/config.json" --args -- "${@:2}" >"$BUNDLES/$1/process.json"
}

# exec_attached ID PROGRAM...: as for `kubectl exec`.
exec_attached() {
    write_process "$@"
    runtime exec --process "$BUNDLES/$1/process.json" "$1"
}

# exec_monitored ID PROGRAM...: as for a probe. Prints conmon's report, then the log.
exec_monitored() {
    local bundle=$BUNDLES/$1
    write_process "$@"
    rm -f "$bundle/exec.log"
    monitor "$1" "$bundle/exec.report" -e --sync -T "$DEADLINE" -p "$bundle/exec.pid" -l "$bundle/exec.log" \
        --exec-process-spec "$bundle/process.json" || true
    cat "$bundle"/exec.{report,log}
}

status_of() { runtime state "$1" | jq -r .status; }

remove_pods() {
    local bundle id pin
    # Members go before their sandboxes, as in RemovePodSandbox.
    for bundle in "$BUNDLES"/*-member/config.json "$BUNDLES"/*-pod/config.json; do
        [[ -e $bundle ]] || continue
        id=${bundle%/*} id=${id##*/}
        succeeds runtime delete --force "$id"
    done
    for pin in /run/{net,ipc,uts}ns/*-pod "$BUNDLES"/*.shm; do
        [[ ! -e $pin ]] || { umount "$pin" && rm -r "$pin"; }
    done
    rm -rf "${BUNDLES:?}"/* "${EXITS:?}"/*
}
