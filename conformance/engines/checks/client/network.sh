# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016 # the harness sets these, and containers expand their own scripts
# Ports, names and networks. The suite sets $resolver to the engine's DNS server on the network "front".

published_ports_answer() {
    need_web
    # Docker serves the first through its proxy, and the second through NAT.
    eventually prints page get http://127.0.0.1:8080/
    prints page get "http://$HOST_ADDRESS:8081/"
    head -c 2M /dev/urandom >"$VOLUME/shared/large"
    get "http://$HOST_ADDRESS:8081/large" "$DEADLINE" >/tmp/large
    succeeds cmp /tmp/large "$VOLUME/shared/large"
}

containers_find_each_other() {
    need_peer
    matches "Server:..$resolver.*Address: 10\.61\.0\.80" inside peer 'nslookup -type=a web.'
    prints page inside peer 'wget -qO- http://web/'
}

names_resolve_over_tcp() {
    # Its length, a header with one question, and that question: the A record of "web".
    local query='\0\25\0\1\1\0\0\1\0\0\0\0\0\0\3web\0\0\1\0\1'
    need_peer
    succeeds "$client" exec peer timeout "$DEADLINE" nc "$resolver" 53 -e sh -c \
        "printf '$query'; length=\$(dd bs=1 count=2 | od -An -tu1 -j1); head -c \$length >/tmp/answer"
    matches ' 10 +61 +0 +80$' inside peer 'tail -c 4 /tmp/answer | od -An -tu1'
}

outside_name_resolves() {
    need_peer
    matches "Server:..$resolver.*Address: 198\.51\.100\.7" inside peer 'nslookup -type=a outside.test.'
    # On the default network there is no resolver in between.
    matches 'Address: 198\.51\.100\.7' "${run[@]}" --rm "$IMAGE" nslookup -type=a outside.test.
}

ipv6_works() {
    need_peer
    matches 'inet6 fd00:61::80/64.*default via fd00:61::1 ' inside web 'ip -6 address; ip -6 route'
    eventually prints page inside peer 'wget -qO- http://[fd00:61::80]/'
    eventually prints page get 'http://[fd00:61::80]/'
}

networks_come_and_go() {
    need_web
    succeeds "$client" network connect --ip 10.62.0.80 back web
    eventually matches ' eth1 +inet 10\.62\.0\.80/24 ' inside web 'ip -o -4 address'
    eventually prints page get http://10.62.0.80/
    succeeds "$client" network disconnect back web
    eventually prints $'eth0\nlo' inside web 'grep -o "[a-z0-9]*:" /proc/net/dev | tr -d : | sort'
    matches '(^|'$'\n'')default via 10\.61\.0\.1 ' inside web 'ip route'
    eventually prints page get http://127.0.0.1:8080/
}

host_network_is_for_plain_only() {
    local command=("${run[@]}" --rm --network host "$IMAGE" ip -o address)
    case $tier in
    plain | runc) matches "$HOST_ADDRESS" "${command[@]}" ;;
    *) fails 'host-network|network namespace' "${command[@]}" ;;
    esac
}
