# shellcheck shell=bash
# shellcheck disable=SC2154 # the harness and the suite set these
# A Python server that sleeps, is rolled back and is forked, under an engine that knows nothing of it.
# The suite defines these, for a sandbox with a name such as "original":
#   load_image FILE
#   start_server NAME KEY=VALUE     with that annotation; it need not wait
#   address_of NAME, id_of NAME     once it runs
#   in_server NAME SCRIPT           and in the other container of its pod, if there is one
#   remove_servers NAME...

# shellcheck disable=SC2034 # the suites read these
{
    PYTHON_IMAGE=docker.io/library/python:3-slim
    # The guide's own.
    SERVER=$(sed -n "/^\$ cat >server.py <<'END'$/,/^END$/p" /opt/guides/snapshots.md | sed '1d;$d')
}

# visit NAME WORD: the server answers with its count, from memory, and the words so far, from its root.
visit() { get "http://$(<"/tmp/address.$1"):8000/$2" "$DEADLINE"; }

await_server() {
    eventually matches '^[0-9.]+$' address_of "$1"
    echo "$out" >"/tmp/address.$1"
    eventually succeeds busybox nc "$out" 8000 </dev/null
}

count_vmms() { ps -eo comm= | awk '/^runtier-vmm/ { count++ } END { print count + 0 }'; }

server_sleeps_and_a_request_wakes_it() {
    succeeds load_image /opt/python/image.tar
    succeeds start_server original io.runtier.idle=5
    await_server original
    prints '1 one' visit original one
    eventually prints 0 count_vmms
    prints '2 one two' visit original two
    eventually prints 0 count_vmms
    succeeds in_server original 'echo kept >/note'
}

server_is_rolled_back() {
    succeeds id_of original
    local id=${out:0:12}
    succeeds runtier snapshot create "$id" "$suite"
    prints '3 one two bad' visit original bad
    succeeds in_server original 'rm -rf /note /visits /usr/lib/python3* /bin/sort'
    succeeds runtier snapshot rollback "$id" "$suite"
    prints '3 one two good' visit original good
    succeeds in_server original 'sort /note | grep -x kept'
}

three_forks_diverge() {
    local name
    trap 'runtier snapshot delete "$suite"' EXIT
    for name in a b c; do succeeds start_server "fork-$name" "io.runtier.snapshot=$suite"; done
    for name in a b c; do
        await_server "fork-$name"
        prints "3 one two $name" visit "fork-$name" "$name"
    done
    prints '4 one two a again' visit fork-a again
    prints '4 one two good last' visit original last
    succeeds in_server fork-b 'grep -x kept /note && rm /note'
    succeeds in_server fork-c 'grep -x kept /note'
    succeeds in_server fork-a hostname
    local first=$out
    succeeds in_server fork-c hostname
    [[ $out != "$first" ]] || fail "two forks have one hostname"
    succeeds remove_servers original fork-{a,b,c}
}

check_snapshots() {
    [[ $tier != vm ]] || check server_sleeps_and_a_request_wakes_it server_is_rolled_back three_forks_diverge
}
