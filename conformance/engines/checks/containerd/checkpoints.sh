# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and the container's shell expands its own
# Checkpoints, which only a guest can have.

checkpoint_is_refused() {
    need_worker
    fails 'checkpoint.*vm' ctr tasks checkpoint worker
    task_is RUNNING worker
}

checkpoint_is_restored_under_another_name() {
    # Only its memory holds the secret, which a fresh start would choose anew.
    start saved 'secret=$(head -c 18 /dev/urandom | xxd -p); trap "echo $secret >/dev/shm/told" USR1
        : >/dev/shm/ready; while :; do sleep 1; done'
    eventually succeeds inside saved 'test -e /dev/shm/ready'
    succeeds ctr containers checkpoint --task --rw saved localhost/saved:1
    task_is RUNNING saved
    eventually matches 'paused checkpointed resumed$' events_of saved

    local ask='kill -USR1 1; until test -s /dev/shm/told; do sleep 1; done; cat /dev/shm/told' secret
    matches '^[0-9a-f]{36}$' inside saved "$ask"
    secret=$out
    remove saved
    succeeds ctr containers restore --live --rw restored localhost/saved:1
    prints "$secret" inside restored "$ask"
    nothing_is_left_behind
}
