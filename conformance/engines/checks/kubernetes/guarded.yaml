# A pod under a policy, which the kubelet probes.
apiVersion: v1
kind: Pod
metadata:
  name: guarded
  annotations: {io.runtier.policy: agent}
spec:
  nodeName: node
  runtimeClassName: "@CLASS@"
  terminationGracePeriodSeconds: 1
  dnsPolicy: Default
  containers:
    - name: web
      image: localhost/busybox:1
      command: [sh, -c, "echo page >/tmp/index.html; exec httpd -f -h /tmp"]
      readinessProbe: {httpGet: {port: 80}, periodSeconds: @PERIOD@, timeoutSeconds: @DEADLINE@}
    - {name: side, image: "localhost/busybox:1", command: [sleep, "99999"]}
