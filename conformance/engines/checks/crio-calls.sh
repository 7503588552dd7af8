# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034,SC2016 # variables are shared with the harness, and containers expand their own scripts
# CRI-O's calls, made through a real conmon. They stand in for crio.sh, whose engine no package has.

# shellcheck source=conformance/engines/checks/crio/calls.sh
source checks/crio/calls.sh

start_engine() {
    mkdir -p "$BUNDLES" "$EXITS"
    matches 'conmon version ([0-9.]+)' conmon --version
    versions="conmon ${BASH_REMATCH[1]}"
}

clear_engine() { remove_pods; }

need_pod() {
    [[ $(status_of web-member 2>&1) != running ]] || return 0
    remove_pods
    pin_namespaces first-pod
    launch first-pod first-pod 'exec /pause -P'
    launch web-member first-pod 'trap "exit 7" TERM; echo page >/home/index.html; httpd -h /home
        echo shared >/dev/shm/note; echo complaint >&2; echo started; sleep 99999 & wait' \
        '.linux.resources.memory = {limit: 67108864, swap: 67108864}'
    eventually matches started cat "$BUNDLES/web-member/log"
}

handler_passes_the_start_up_probes() {
    matches ' version [0-9]' "$(tier_program)" --version
    succeeds "$(tier_program)" features
    succeeds jq -e '.ociVersionMin and .ociVersionMax and (.mountOptions | index("rro"))' <<<"$out"
}

member_runs_and_logs() {
    need_pod
    matches ' stdout F started' cat "$BUNDLES/web-member/log"
    eventually matches ' stderr F complaint' cat "$BUNDLES/web-member/log"
    succeeds runtime state web-member
    prints "$(<"$BUNDLES/web-member/pidfile") first-pod" \
        jq -r '"\(.pid) \(.annotations["io.kubernetes.cri-o.SandboxID"])"' <<<"$out"
}

members_share_the_pod() {
    need_pod
    runs_in "$tier" exec_attached web-member
    launch side-member first-pod \
        'echo $(cat /proc/sys/kernel/random/boot_id /dev/shm/note; hostname; wget -qO- http://127.0.0.1/); exit 3'
    eventually prints 3 cat "$EXITS/side-member"
    matches " F $boot_id shared first-pod page$" cat "$BUNDLES/side-member/log"
    prints stopped status_of side-member
}

probe_gets_output_and_status() {
    need_pod
    matches '"(exit_code|data)": *4.* stdout F probed' exec_monitored web-member sh -c 'echo probed; exit 4'
}

update_reads_its_input() {
    need_pod
    succeeds runtime update --resources - web-member <<<'{"memory": {"limit": 100663296, "swap": 100663296}}'
    prints 100663296 exec_attached web-member sh -c "$MEMORY_LIMIT"
}

member_pauses_and_stops() {
    need_pod
    succeeds runtime pause web-member
    prints paused status_of web-member
    succeeds runtime resume web-member
    succeeds runtime kill web-member 15
    eventually prints 7 cat "$EXITS/web-member"
    prints running status_of first-pod
}

conmon_sees_an_oom_kill() {
    need_pod
    launch greedy-member first-pod "$(allocate 64)" '.linux.resources.memory = {limit: 33554432, swap: 33554432}'
    eventually prints 137 cat "$EXITS/greedy-member"
    succeeds test -e "$BUNDLES/greedy-member/oom"
}

# By default CRI-O starts no container for the sandbox.
member_without_a_sandbox() {
    pin_namespaces dropped-pod
    if has_own_kernel; then
        write_bundle lone-member dropped-pod true
        fails drop_infra_ctr create lone-member
    else
        launch lone-member dropped-pod 'exec sleep 99999'
        runs_in "$tier" exec_attached lone-member
    fi
}

# CRI-O lets a pod's annotations overwrite its own on the sandbox, but the namespaces stay that pod's.
forged_sandbox_cannot_join_another_pod() {
    need_pod
    pin_namespaces forged-pod
    write_bundle forged-pod forged-pod true \
        '.annotations += {"io.kubernetes.cri-o.ContainerType": "container", "io.kubernetes.cri-o.SandboxID": "first-pod"}'
    fails first-pod create forged-pod
    like '"(pid|data)": *-1' "$out"
}

member_cannot_leave_its_pods_tier() {
    local program=runtier
    pin_namespaces raised-pod
    launch raised-pod raised-pod 'exec /pause -P' '.annotations["io.runtier.tier"] = "vm"'
    write_bundle lowered-member raised-pod 'exec sleep 99999' '.annotations["io.runtier.tier"] = "plain"'
    if create lowered-member; then
        succeeds runtime start lowered-member
        runs_in vm exec_attached lowered-member
    else
        like tier "$out"
    fi
}

check_tier() {
    check handler_passes_the_start_up_probes member_runs_and_logs members_share_the_pod probe_gets_output_and_status
    check update_reads_its_input conmon_sees_an_oom_kill member_without_a_sandbox
    [[ $tier != vm ]] || check forged_sandbox_cannot_join_another_pod member_cannot_leave_its_pods_tier
    check member_pauses_and_stops
}
