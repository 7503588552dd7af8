# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness sets these
# Which shim and which tier a container gets.

floors_only_rise() {
    is_in "$tier" "${run[@]}" --rm --annotation io.runtier.tier=plain "$IMAGE" lower
    is_in "$tier" ctr run --runtime "$(tier_shim plain)" --rm --annotation "io.runtier.tier=$tier" "$IMAGE" higher

    # An operator's own link to the name, given by its path.
    ln -sf "/usr/local/bin/containerd-shim-$(tier_program)-v2" /tmp/own-shim
    is_in "$tier" ctr run --runtime /tmp/own-shim --rm "$IMAGE" linked

    { echo "min_tier = '$tier'" && cat /etc/runtier/config.toml; } >/tmp/handler.toml
    is_in "$tier" ctr run --runtime "$(tier_shim plain)" --runtime-config-path /tmp/handler.toml --rm "$IMAGE" configured
}

# shim_of NAME: leaves its pid in $shim.
shim_of() { task_is RUNNING "$1" && shim=$(parent_of "$pid"); }

pod_shares_one_shim() {
    local in_pod=(--annotation io.kubernetes.cri.sandbox-id=pod) kind first other=plain raised=$tier
    [[ $tier != plain ]] || other=hardened raised=hardened
    start pod 'sleep 99999' "${in_pod[@]}" --annotation io.kubernetes.cri.container-type=sandbox
    shim_of pod
    first=$shim
    in_pod+=(--annotation io.kubernetes.cri.container-type=container)
    for kind in network ipc uts; do in_pod+=(--with-ns "$kind:/proc/$pid/ns/${kind%work}"); done
    start "member-$tier" 'sleep 99999' "${in_pod[@]}"
    shim_of "member-$tier"
    same "$first" "$shim"

    # The same annotations under another floor lead to another shim, and to the higher of the tiers.
    start stranger 'sleep 99999' "${in_pod[@]}" --runtime "$(tier_shim "$other")"
    shim_of stranger
    holds "$shim != $first"
    is_in "$raised" ctr tasks exec --exec-id tier stranger
    remove stranger

    # The shim stays for as long as it has a container, and takes them all along when it is killed.
    exits 4 "${run[@]}" --rm "${in_pod[@]}" "$IMAGE" brief sh -c 'exit 4'
    kill -KILL "$first"
    eventually matches 'exit=137 delete$' events_of "member-$tier"
    eventually matches 'exit=137 delete$' events_of pod
    nothing_is_left_behind
}
