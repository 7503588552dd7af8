# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with the harness
# Pods through crictl, with the labels that a kubelet gives them.

# start_pod NAME [JQ_FILTER]: leaves its ID in $pod.
start_pod() {
    jq -n --arg name "$1" '{metadata: {name: $name, namespace: "default", uid: $name}, hostname: $name,
        log_directory: "/var/log/pods/\($name)", dns_config: {servers: ["'"$HOST_ADDRESS"'"]},
        linux: {cgroup_parent: "/kubepods/pod-\($name)", security_context: {namespace_options: {pid: 1}}}} | '"${2:-.}"'
        | .labels += {"io.kubernetes.pod.namespace": .metadata.namespace, "io.kubernetes.pod.uid": .metadata.uid}' \
        >/tmp/pod.json
    succeeds crictl runp --runtime "$(tier_program)" /tmp/pod.json && pod=$out
}

# create_member NAME SCRIPT [JQ_FILTER]: in the latest pod. Leaves its ID in $member.
create_member() {
    jq --arg name "$1" --arg script "$2" --arg image "$IMAGE" '{metadata: {name: $name}, image: {image: $image, user_specified_image: $image},
        command: ["sh", "-c", $script], log_path: "\($name).log", labels,
        linux: {security_context: .linux.security_context, resources: {oom_score_adj: 900}}} | '"${3:-.}" \
        /tmp/pod.json >/tmp/member.json
    succeeds crictl create --no-pull "$pod" /tmp/member.json /tmp/pod.json && member=$out
}

start_member() {
    create_member "$@"
    succeeds crictl start "$member"
}

# status_of ID FIELD
status_of() { crictl inspect "$1" | jq -r ".status.$2"; }

remove_pods() {
    # CRI-O would wait for each until the request times out.
    crictl ps --quiet | xargs -r crictl stop --timeout 0 >&2
    succeeds crictl rmp --all --force
    # A kubelet would remove these.
    rm -rf /var/log/pods
    find /sys/fs/cgroup -depth -type d -regex '.*/pod-[a-z]*\(/crio-conmon-.*\)?' -exec rmdir {} +
}
