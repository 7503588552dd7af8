# The handlers are those of ../containerd and ../crio. docs/guides/kubernetes.md explains the overheads.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: runtier-hardened
handler: runtier-hardened
overhead:
  podFixed:
    memory: 8Mi
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: runtier-gvisor
handler: runtier-gvisor
overhead:
  podFixed:
    memory: 64Mi
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: runtier-vm
handler: runtier-vm
overhead:
  podFixed:
    memory: 160Mi
    cpu: 250m
