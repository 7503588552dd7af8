# A pod with one pid namespace, which also asks for the lowest tier.
apiVersion: v1
kind: Pod
metadata:
  name: together
  annotations: {io.runtier.tier: plain}
spec:
  nodeName: node
  runtimeClassName: "@CLASS@"
  shareProcessNamespace: true
  restartPolicy: Never
  containers:
    - {name: first, image: "localhost/busybox:1", command: [sleep, "11111"]}
    - {name: second, image: "localhost/busybox:1", command: [tail, -f, /etc/passwd]}
