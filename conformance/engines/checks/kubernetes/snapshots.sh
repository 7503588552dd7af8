# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness and the suite set these
# What ../snapshots.sh needs from Kubernetes. Each server is a pod of two containers.

# shellcheck source=conformance/engines/checks/snapshots.sh
source checks/snapshots.sh

load_image() { ctr --namespace k8s.io images import --local "$1"; }

start_server() {
    jq -n --arg name "$1" --arg key "${2%=*}" --arg value "${2#*=}" --arg class "$class" \
        --arg python "$PYTHON_IMAGE" --arg server "$SERVER" --arg busybox "$IMAGE" '{
        apiVersion: "v1", kind: "Pod", metadata: {name: $name, annotations: {($key): $value}},
        spec: {nodeName: "node", runtimeClassName: $class, terminationGracePeriodSeconds: 1, containers: [
            {name: "server", image: $python, imagePullPolicy: "Never", command: ["python3", "-c", $server]},
            {name: "side", image: $busybox, command: ["sleep", "99999"]}]}}' |
        kubectl create --validate=false --filename -
}

address_of() {
    kubectl wait "pod/$1" --for=condition=Ready --timeout "${DEADLINE}s" >&2 && pod_field "$1" '{.status.podIP}'
}

id_of() { pod_field "$1" '{.status.containerStatuses[0].containerID}' | sed 's,.*//,,'; }

in_server() {
    kubectl exec "$1" --container server -- sh -ec "$2" && kubectl exec "$1" --container side -- sh -ec "$2"
}

remove_servers() { kubectl delete pods "$@" --timeout "${DEADLINE}s"; }
