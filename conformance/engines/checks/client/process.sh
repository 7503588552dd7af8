# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and containers expand their own scripts
# Starting, entering and stopping containers.

container_is_in_its_tier() {
    need_web
    runs_in "$tier" "$client" exec web
}

run_carries_streams_and_status() {
    exits 3 "${run[@]}" --rm -i -e WORD=given -w /tmp -u nobody --hostname box "$IMAGE" \
        sh -c 'cat; echo $WORD $PWD $(id -u) $(hostname) $$; echo complaint >&2; exit 3' <<<input
    same $'input\ngiven /tmp 65534 box 1' "$out"
    like 'complaint$' "$err"
}

run_has_a_terminal() { has_a_terminal "${run[@]}" --rm -it "$IMAGE"; }

missing_program_gives_127() {
    exits 127 "${run[@]}" --rm "$IMAGE" /absent
    like /absent "$err"
}

exec_carries_streams_and_status() {
    need_web
    exits 4 "$client" exec -i -e WORD=given -w /tmp -u nobody web \
        sh -c 'cat; echo $WORD $PWD $(id -u); echo complaint >&2; exit 4' <<<input
    same $'input\ngiven /tmp 65534' "$out"
    same complaint "$err"
    succeeds "$client" exec --detach web sh -c 'echo done >/shared/detached'
    eventually prints 'done' cat "$VOLUME/shared/detached"
}

exec_has_a_terminal() {
    need_web
    has_a_terminal "$client" exec -it web
}

logs_keep_streams_apart() {
    need_web
    prints started "$client" logs web
    same complaint "$err"
}

init_reaps_orphans() {
    need_web
    matches '-init$' inside web 'cat /proc/1/comm; (sleep 0.1 >/dev/null 2>&1 & echo $! >/tmp/orphan)'
    eventually succeeds inside web 'test ! -e /proc/$(cat /tmp/orphan)'
}

stop_runs_the_trap_and_restart_keeps_writes() {
    need_web
    succeeds inside web 'echo root >/kept; echo volume >/named/kept'
    succeeds "$client" stop -t "$DEADLINE" web
    prints 'exited 7' inspect web '{{.State.Status}} {{.State.ExitCode}}'
    prints $'started\nstopping' "$client" logs web
    succeeds "$client" start web
    prints $'root\nvolume' inside web 'cat /kept /named/kept'
    eventually prints page get http://127.0.0.1:8080/
    succeeds "$client" kill web
    prints 137 "$client" wait web
}

privileged_follows_the_tier() {
    local command=("${run[@]}" --rm --privileged "$IMAGE")
    if [[ $tier == hardened ]]; then
        fails 'admin-capabilities|all-devices|kernel-files' "${command[@]}" true
        return
    fi
    local links='ip link add own type bridge; tunctl -t tap7 >/dev/null;'
    # gVisor has neither bridges nor devices that outlast their descriptor.
    [[ $tier != gvisor ]] || links=
    runs_in "$tier" "${command[@]}" sh -ec "mount -t tmpfs tmpfs /home; $links"' exec "$@"' -
}
