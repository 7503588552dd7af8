# A sandbox of kubernetes-sigs/agent-sandbox 0.5, on its own kernel.
# It needs that project's controller, and runtimeclasses.yaml.
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata:
  name: runtier-example
spec:
  podTemplate:
    spec:
      runtimeClassName: runtier-vm
      # A VM does not keep the code inside from using a token that it is given.
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: python:3-slim
          command: [sleep, infinity]
          workingDir: /workspace
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
          volumeMounts:
            - name: workspace
              mountPath: /workspace
      volumes:
        - name: workspace
          emptyDir: {}
