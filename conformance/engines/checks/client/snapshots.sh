# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness and the suite set these
# What ../snapshots.sh needs from Docker and Podman.

# shellcheck source=conformance/engines/checks/snapshots.sh
source checks/snapshots.sh

load_image() { "$client" load --input "$1"; }

start_server() {
    local command=(python3 -c "$SERVER")
    # A fork needs none.
    [[ $1 != fork-* ]] || command=()
    "${run[@]}" --detach --name "$1" --network back --annotation "$2" --stop-signal KILL "$PYTHON_IMAGE" "${command[@]}"
}

address_of() { inspect "$1" '{{.NetworkSettings.Networks.back.IPAddress}}'; }

id_of() { inspect "$1" '{{.Id}}'; }

in_server() { inside "$@"; }

remove_servers() { "$client" rm --force "$@"; }
