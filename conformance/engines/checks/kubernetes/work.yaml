# The pod that most checks share. kubernetes.sh fills in the words between @ signs.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: red, motto: steady}
---
apiVersion: v1
kind: Pod
metadata: {name: work}
spec:
  nodeName: node
  runtimeClassName: "@CLASS@"
  terminationGracePeriodSeconds: @DEADLINE@
  volumes:
    - {name: work, emptyDir: {}}
    - {name: memory, emptyDir: {medium: Memory}}
    - {name: settings, configMap: {name: settings}}
    - {name: host, hostPath: {path: /var/volume, type: DirectoryOrCreate}}
  initContainers:
    - name: prepare
      image: localhost/busybox:1
      command: [sh, -c, "echo page >/work/index.html; touch /work/web-ready /work/side-ready; cat /proc/sys/kernel/random/boot_id"]
      resources: {limits: {memory: 32Mi}}
      volumeMounts: [{name: work, mountPath: /work}]
  containers:
    - name: web
      image: localhost/busybox:1
      command:
        - sh
        - -c
        - |
          trap 'echo stopped >/host/web; exit 0' TERM
          httpd -h /work; httpd -h /work -p 127.0.0.1:81
          echo started; sleep 99999 & wait
      resources: {requests: {memory: 32Mi, cpu: 10m}, limits: {memory: 64Mi, cpu: 800m}}
      readinessProbe:
        httpGet: {path: /web-ready, port: 80}
        periodSeconds: @PERIOD@
        timeoutSeconds: @DEADLINE@
        failureThreshold: 1
      volumeMounts:
        - {name: work, mountPath: /work}
        - {name: memory, mountPath: /memory}
        - {name: host, mountPath: /host}
        - {name: settings, mountPath: /settings}
        - {name: settings, mountPath: /etc/motto, subPath: motto}
    - name: side
      image: localhost/busybox:1
      command:
        - sh
        - -c
        - |
          trap 'exit 0' TERM
          trap 'echo leaving; exit 3' USR1
          trap 'exec dd if=/dev/zero of=/dev/null bs=64M count=1' USR2
          touch /listening; sleep 99999 & wait
      resources: {limits: {memory: 32Mi}}
      readinessProbe:
        exec: {command: [ls, /work/side-ready, /listening]}
        periodSeconds: @PERIOD@
        timeoutSeconds: @DEADLINE@
        failureThreshold: 1
      volumeMounts:
        - {name: work, mountPath: /work}
        - {name: work, mountPath: /part, subPath: part}
        - {name: memory, mountPath: /memory}
