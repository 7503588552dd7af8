# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and containers expand their own scripts
# The policy "agent", and what a container under it must find, whichever engine runs it.

# outside.test is on the host, beside a port that the policy leaves out.
need_policy() {
    [[ ! -e /etc/runtier/policies/agent.toml ]] || return 0
    ip address add 198.51.100.7/32 dev lo
    mkdir -p /etc/runtier/policies /var/outside
    echo outside >/var/outside/index.html
    busybox httpd -h /var/outside -p 198.51.100.7:80
    busybox httpd -h /var/outside -p 198.51.100.7:81
    (umask 077 && mkdir /etc/runtier/secrets && echo real-token >/etc/runtier/secrets/token)
    cat >/etc/runtier/policies/agent.toml <<END
version = 1
tenants = ["local", "kubernetes/default"]
[egress]
allow = ["outside.test:80", "web:80", "10.61.0.0/24:80"]
resolvers = ["127.0.0.11"]
[[secret]]
env = "API_TOKEN"
file = "/etc/runtier/secrets/token"
hosts = ["outside.test"]
END
}

# is_held_to_policy COMMAND...: COMMAND is a client's `exec`, up to the program's name.
is_held_to_policy() {
    prints $'outside\nrefused\nNXDOMAIN\nruntier\nCERTIFICATE' "$@" sh -c 'wget -qO- http://outside.test./
        wget -qO- http://outside.test.:81/ 2>&1 | grep -o refused
        nslookup -type=a leak.test. | grep -o NXDOMAIN
        echo ${API_TOKEN%-*}; grep -om1 CERTIFICATE $SSL_CERT_FILE'
    exits 1 grep leak.test /var/log/dnsmasq.log
}

# is_audited ID
is_audited() {
    matches 'dns +decision=denied name=leak.test' runtier audit "$1"
    like 'decision=allowed protocol=tcp destination=198.51.100.7:80 name=outside.test' "$out"
    succeeds runtier audit --verify "$1"
}
