# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034,SC2016 # variables are shared with the harness, and the backticks are Markdown's
# The `console` blocks of two guides, run as they are written, with a local server for GitHub's.

SERVER=198.51.100.8
export GITHUB_TOKEN=ghp_0123456789abcdefghijABCDEFGHIJ

# This host has neither program: everything runs as root, and dockerd's unit reloads it with SIGHUP.
sudo() { "$@"; }
systemctl() {
    same 'reload docker' "$*"
    kill -HUP "$(</run/dockerd.daemon)"
    eventually matches runtier-vm docker info 2>/dev/null
}

# Answers one request, on the standard streams.
serve_github() {
    local line body='{"message": "Bad credentials"}'
    while read -r line && [[ $line != $'\r' ]]; do
        [[ $line != "Authorization: Bearer $GITHUB_TOKEN"$'\r' ]] || body=$'{\n  "login": "example"\n}'
    done
    printf 'HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n' $((${#body} + 1)) "$body"
}

start_github() {
    local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc)
    mkdir -p /etc/ssl/certs
    succeeds "${request[@]}" -subj /CN=authority -keyout /tmp/ca.key -out /etc/ssl/certs/ca-certificates.crt
    succeeds "${request[@]}" -subj /CN=api.github.com -keyout /tmp/server.key -out /tmp/server.crt \
        -CA /etc/ssl/certs/ca-certificates.crt -CAkey /tmp/ca.key \
        -addext subjectAltName=DNS:api.github.com,DNS:example.com -addext basicConstraints=CA:false
    ip address add "$SERVER/32" dev lo
    echo "$SERVER api.github.com example.com" >/etc/other-hosts
    kill -HUP "$(</run/dnsmasq.daemon)"
    { declare -f serve_github && echo serve_github; } >/tmp/github
    daemon socat "OPENSSL-LISTEN:443,bind=$SERVER,fork,verify=0,cert=/tmp/server.crt,key=/tmp/server.key" 'EXEC:bash /tmp/github'
    # So only the policy can be what keeps the sandbox from this name.
    eventually matches 'Bad credentials' curl -sS https://example.com
}

# There is no registry here, so the guide's image is busybox with this host's curl.
make_image() {
    local file
    mkdir -p /var/image/usr/lib{,64}
    tar -C /var/image -xf /images/files.tar
    for file in /usr/bin/curl $(LD_TRACE_LOADED_OBJECTS=1 curl | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt; do
        install -D "$file" "/var/image$file"
    done
    tar -C /var/image -c . | succeeds docker import --change 'ENV PATH=/usr/bin:/bin' - buildpack-deps:curl
}

start_engine() {
    start_docker
    start_github
    make_image
}

clear_engine() {
    capture docker rm --force agent
    rm -rf /etc/docker/daemon.json /etc/runtier/{policies,secrets}
}

# types COMMAND OUTPUT: in the output, `...` stands for any text, and a line of it for any lines.
types() {
    local glob=${2//[][*?\\()]/\\&} status=0
    glob=${glob//$'\n...\n'/*} glob=${glob/#$'...\n'/*} glob=${glob/%$'\n...'/*} glob=${glob//.../*}
    echo "\$ $1" >&2
    eval "$1" >/tmp/screen 2>&1 || status=$?
    cat /tmp/screen >&2
    # shellcheck disable=SC2053 # it is a pattern
    [[ $(</tmp/screen) == $glob ]] || fail "the guide shows: $2"
    [[ $2 == 'curl: ('* ]] || same 0 "$status"
}

# follow FILE
follow() {
    local guide=/opt/guides/$1 line command='' shown='' reading=output count=0
    while IFS= read -r -u 3 line; do
        if [[ $reading == output && $line == @(\$ *|\`\`\`*) ]]; then
            [[ -z $command ]] || { types "$command" "${shown%$'\n'}"; count=$((count + 1)); }
            command='' shown=''
            [[ $line == \$* ]] || continue
            line=${line#\$ } reading=command
        fi
        [[ $reading != output ]] || { shown+=$line$'\n' && continue; }
        command+=${command:+$'\n'}$line
        case $reading:$line in
        *"<<'END'") reading=document ;;
        document:END | command:*[!\\]) reading=output ;;
        esac
    done 3< <(sed -n '/^```console$/,/^```$/p' "$guide" | as_for_tier)
    same "$(grep -c '^\$ ' "$guide")" "$count"
}

guide_works_as_written() { follow first-sandbox.md; }

snapshots_guide_works_as_written() {
    succeeds docker load --input /opt/python/image.tar
    cd /var || return
    follow snapshots.md
}

# The guide tells a host without KVM to name the other tier.
as_for_tier() { sed -E "s/(runtier-|check |\")vm/\1$tier/; s/^vm {8}/$(printf '%-10s' "$tier")/"; }

# A policy needs the hardened tier at least.
# shellcheck disable=SC2034 # harness/main reads it
not_for='runc plain'
check_tier() {
    check guide_works_as_written
    [[ $tier != vm ]] || check snapshots_guide_works_as_written
}
