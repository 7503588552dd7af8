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
    local in_pod=(--annotation io.kubernetes.cri.sandbox-id=pod) other=hardened first
    [[ $tier == plain ]] || other=plain
    start pod 'sleep 99999' "${in_pod[@]}"
    start member 'sleep 99999' "${in_pod[@]}"
    shim_of pod
    first=$shim
    shim_of member
    same "$first" "$shim"

    # The same annotation under another floor is no way into that shim.
    start forger 'sleep 99999' "${in_pod[@]}" --runtime "$(tier_shim "$other")"
    shim_of forger
    holds "$shim != $first"
    is_in "$other" ctr tasks exec --exec-id tier forger

    # The shim stays for as long as it has a container, and takes them all along when it is killed.
    remove forger pod
    prints alive inside member 'echo alive'
    start second 'sleep 99999' "${in_pod[@]}"
    kill -KILL "$first"
    eventually matches 'exit=137 delete$' events_of member
    eventually matches 'exit=137 delete$' events_of second
    nothing_is_left_behind
}
