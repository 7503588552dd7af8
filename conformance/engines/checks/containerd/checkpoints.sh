# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and the container's shell expands its own
# Checkpoints, as docs/guides/checkpoints.md has them.

# Only its memory holds the secret, which a fresh start would choose anew.
KEEPER='secret=$(head -c 18 /dev/urandom | xxd -p); trap "echo $secret >/dev/shm/told" USR1
    : >/dev/shm/ready; while :; do sleep 1; done'
ASK='kill -USR1 1; until test -s /dev/shm/told; do sleep 1; done; cat /dev/shm/told; rm /dev/shm/told'

# start_keeper NAME: sets $secret.
start_keeper() {
    start "$1" "$KEEPER"
    eventually succeeds inside "$1" 'test -e /dev/shm/ready'
    matches '^[0-9a-f]{36}$' inside "$1" "$ASK"
    secret=$out
}

checkpoint_without_criu_stops_nothing() {
    need_worker
    chmod -x /usr/local/bin/criu
    trap 'chmod +x /usr/local/bin/criu' EXIT
    fails 'Install the package criu' ctr tasks checkpoint --exit worker
    task_is RUNNING worker
}

checkpoint_is_restored_under_another_name() {
    # containerd 1.x makes a broken checkpoint of a container whose spec it has saved before.
    local saved=saved-$tier
    start_keeper "$saved"
    succeeds inside "$saved" "echo $tier >/note"
    succeeds ctr containers checkpoint --task --rw "$saved" "localhost/saved:$tier"
    task_is RUNNING "$saved"
    eventually matches 'paused checkpointed resumed$' events_of "$saved"
    prints "$secret" inside "$saved" "$ASK"
    remove "$saved"
    succeeds ctr containers restore --live --rw restored "localhost/saved:$tier"
    prints "$secret"$'\n'"$tier" inside restored "$ASK; cat /note"
    is_in "$tier" ctr tasks exec --exec-id tier restored
    nothing_is_left_behind
}

checkpoint_to_a_folder_ends_the_task() {
    start_keeper ended
    succeeds ctr tasks checkpoint --exit --image-path "/var/saved-$tier" ended
    eventually task_is STOPPED ended
    ends_with 137 ended
    nothing_is_left_behind
}
