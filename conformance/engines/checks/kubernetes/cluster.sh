# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # variables are shared with the harness
# A cluster of one node: containerd, etcd, the API server and the kubelet. Pods name their node, so it
# needs no scheduler and no controllers.

PATH=$PATH:/opt/kubernetes
export KUBECONFIG=/etc/kubernetes/kubeconfig
# An emulated host has memory to spare and no time for collecting garbage.
export GOGC=400

# Beside the handlers of `runtier setup`, each tier gets one named NAME-cli, where runc's shim calls runtier.
start_containerd() {
    local name
    mkdir -p /etc/containerd /etc/cni/net.d
    cp /opt/engines/checks/pods.conflist /etc/cni/net.d/
    cat >/etc/containerd/config.toml <<END
version = 3
[timeouts]
"io.containerd.timeout.shim.cleanup" = "${DEADLINE}s"
"io.containerd.timeout.task.state" = "${DEADLINE}s"
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "localhost/pause:1"
[plugins."io.containerd.cri.v1.runtime"]
# Root may lack CAP_SYS_RESOURCE, which lowering the score needs.
restrict_oom_score_adj = true
cni.bin_dirs = ["/usr/lib/cni"]
END
    for name in runtier{,-hardened,-gvisor,-vm} runc; do
        cat >>/etc/containerd/config.toml <<END
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.$name-cli]
runtime_type = "io.containerd.runc.v2"
pod_annotations = ["io.runtier.*"]
options.BinaryName = "$(type -P "$name")"
END
    done
    succeeds runtier setup containerd --write
    daemon containerd
    eventually succeeds ctr version
    succeeds ctr --namespace k8s.io images import --local /images/images.tar
}

start_api_server() {
    local token
    token=$(</proc/sys/kernel/random/uuid)
    echo "$token,admin,1,system:masters" >tokens.csv
    openssl ecparam -name prime256v1 -genkey -noout -out key.pem
    # Left to themselves, the servers make RSA keys, which takes minutes under emulation.
    succeeds openssl req -config /dev/null -x509 -key key.pem -subj /CN=node -out certificate.pem
    cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: admin, user: {token: $token}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
current-context: local
END
    daemon etcd --data-dir /run/etcd --unsafe-no-fsync --log-level error --election-timeout 10000 --heartbeat-interval 1000
    eventually matches true get http://127.0.0.1:2379/health
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
        --advertise-address "$HOST_ADDRESS" --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
        --tls-cert-file certificate.pem --tls-private-key-file key.pem --token-auth-file tokens.csv \
        --service-account-key-file key.pem --service-account-signing-key-file key.pem \
        --service-account-issuer https://localhost --disable-admission-plugins ServiceAccount,TaintNodesByCondition \
        --kubelet-preferred-address-types Hostname --kubelet-timeout "${DEADLINE}s" \
        --enable-priority-and-fairness=false --watch-cache=false
    eventually matches ':6443 ' ss -Hltn
    eventually prints ok kubectl get --raw /readyz
}

start_kubelet() {
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
tlsCertFile: certificate.pem
tlsPrivateKeyFile: key.pem
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
runtimeRequestTimeout: ${DEADLINE}s
syncFrequency: $((DEADLINE / 10 + 1))s
nodeStatusUpdateFrequency: 1m
nodeLeaseDurationSeconds: 600
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
END
    # The kubelet's collector counts a new container as dead until it starts. Keeping only one, it could
    # remove the predecessor, and with it the exit status.
    daemon kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$HOST_ADDRESS" \
        --housekeeping-interval 1m --maximum-dead-containers-per-container 9
    eventually succeeds kubectl wait --for=condition=Ready node/node --timeout "${DEADLINE}s"
}

# The shipped classes, and one for each other handler. Those of the CLI get the same overheads.
create_runtime_classes() {
    succeeds kubectl create --validate=false --filename /opt/deploy/kubernetes/runtimeclasses.yaml --output json
    jq -s '(. + [{handler: "runtier"}, {handler: "runc"}] | map(.handler += "-cli")) + [{handler: "runtier"}] | .[]
        | {apiVersion: "node.k8s.io/v1", kind: "RuntimeClass", metadata: {name: .handler}, handler, overhead}' \
        <<<"$out" >classes.json
    succeeds kubectl create --validate=false --filename classes.json
}

start_engine() {
    mkdir -p /etc/kubernetes
    cd /etc/kubernetes || return
    start_containerd
    start_api_server
    start_kubelet
    create_runtime_classes
    succeeds kubectl get node node --output \
        'jsonpath=Kubernetes {.status.nodeInfo.kubeletVersion}, {.status.nodeInfo.containerRuntimeVersion}'
    versions=${out/:\/\// }
}
