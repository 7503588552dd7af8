# A pod with a user namespace of its own.
apiVersion: v1
kind: Pod
metadata: {name: mapped}
spec:
  nodeName: node
  runtimeClassName: "@CLASS@"
  terminationGracePeriodSeconds: 1
  dnsPolicy: Default
  hostUsers: false
  volumes: [{name: data, emptyDir: {}}]
  containers:
    - name: work
      image: localhost/busybox:1
      command: [sleep, "99999"]
      volumeMounts: [{name: data, mountPath: /data}]
