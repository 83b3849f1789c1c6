# An agent on each node, which pushes to a Collector. Build the image from the Dockerfile, and put its name below.
# Ask one with: kubectl -n profiler exec POD -- profctl top --by pod --once
apiVersion: v1
kind: Namespace
metadata:
  name: profiler
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: profiler-agent, namespace: profiler}
data:
  agent.yaml: |
    log_format: json
    push:
      - {protocol: otlp, url: "http://collector.observability:4317"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: profiler-agent, namespace: profiler}
spec:
  selector:
    matchLabels: {app: profiler-agent}
  template:
    metadata:
      labels: {app: profiler-agent}
    spec:
      hostPID: true
      # So that profiles carry the node's name.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: profiler:0.1.0
          # It also puts the container in the node's cgroup namespace, from which the labels come.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          livenessProbe:
            exec: {command: [profctl, status]}
            periodSeconds: 60
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/profiler, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # The names of pods and containers are read from the names of the files in these two.
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
            - {name: history, mountPath: /var/lib/profiler}
            - {name: socket, mountPath: /run/profiler}
      volumes:
        - {name: config, configMap: {name: profiler-agent}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: pods, hostPath: {path: /var/log/pods, type: Directory}}
        - {name: containers, hostPath: {path: /var/log/containers, type: Directory}}
        - {name: history, hostPath: {path: /var/lib/profiler, type: DirectoryOrCreate}}
        - {name: socket, emptyDir: {}}
