# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and the container's shell expands its own
# The engines' own checkpoint commands, as docs/guides/checkpoints.md has them.

# Only its memory holds the secret, which a fresh start would choose anew.
KEEPER='secret=$(head -c 18 /dev/urandom | xxd -p); mkdir -p /www; httpd -h /www
    trap "echo $secret >/www/told; echo told" USR1; echo ready; while :; do sleep 1; done'

# tells NAME: prints the secret, as the container's server gives it on the published port.
tells() {
    inside "$1" 'rm -f /www/told; kill -USR1 1; until test -s /www/told; do sleep 1; done' &&
        get http://127.0.0.1:8090/told
}

# start_keeper COMMAND...: COMMAND is a client's `run`. Sets $secret.
start_keeper() {
    capture "$client" rm --force keeper
    succeeds "$@" --detach --name keeper -p 127.0.0.1:8090:80 --stop-signal KILL "$IMAGE" sh -c "$KEEPER"
    eventually prints ready "$client" logs keeper
    matches '^[0-9a-f]{36}$' tells keeper
    secret=$out
}

has_carried_on() {
    eventually prints "$secret" tells "$1"
    runs_in "$tier" "$client" exec "$1"
}

# Docker may find its own copy of the checkpoint still in containerd, until that has been collected.
docker_resumes() {
    capture docker start --checkpoint first keeper
    [[ $err != *'already exists'* ]] || eventually succeeds docker start --checkpoint first keeper
    has_carried_on keeper
    eventually matches $'told
told' docker logs keeper
    succeeds docker rm --force keeper
}

docker_resumes_a_checkpoint_through_the_shim() {
    start_keeper docker run --runtime "$(tier_shim)"
    # Only runc's shim is asked to end the container.
    succeeds docker checkpoint create --leave-running keeper first
    succeeds docker stop keeper
    docker_resumes
}

docker_resumes_a_checkpoint() {
    start_keeper "${run[@]}"
    succeeds docker checkpoint create keeper first
    eventually prints exited inspect keeper '{{.State.Status}}'
    docker_resumes
}

checkpoint_that_docker_cannot_resume_stops_nothing() {
    start_keeper "${run[@]}"
    fails "could not resume.*--runtime $(tier_shim)" docker checkpoint create keeper first
    has_carried_on keeper
    succeeds docker rm --force keeper
}

podman_resumes_a_checkpoint() {
    start_keeper "${run[@]}"
    succeeds podman container checkpoint keeper
    prints exited inspect keeper '{{.State.Status}}'
    succeeds podman container restore keeper
    has_carried_on keeper
    succeeds podman rm --force keeper
}

podman_exports_a_checkpoint() {
    start_keeper "${run[@]}"
    succeeds inside keeper 'echo kept >/note'
    succeeds podman container checkpoint --leave-running --export /tmp/keeper.tar.zst keeper
    has_carried_on keeper
    succeeds podman rm --force keeper
    succeeds podman container restore --import /tmp/keeper.tar.zst --name copy
    has_carried_on copy
    prints kept inside copy 'cat /note'
    succeeds podman rm --force copy
}

check_checkpoints() {
    # runc's own suite is the reference for these.
    [[ $tier != runc ]] || return 0
    case $suite in
    docker-20) check docker_resumes_a_checkpoint ;;
    docker-28) check docker_resumes_a_checkpoint_through_the_shim checkpoint_that_docker_cannot_resume_stops_nothing ;;
    podman-5) check podman_resumes_a_checkpoint podman_exports_a_checkpoint ;;
    esac
}
