image:
  # Required: where you pushed the image built from the Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Ignored with autoscaling. An update stops one pod before it starts the next, so keep two or more.
replicas: 2

# gpu, or cpu for a cluster without GPUs. A gpu pod never falls back to signing on the CPU.
backend: gpu
# 2 computes each signature twice. Read docs/security.md before choosing 1.
passes: 2
# Write a JSON line for each call to the pod's standard output.
auditLog: false
# More options of `canopyd serve`, such as --max-queue-delay=500ms.
extraArgs: []

# You make these Secrets; the chart never holds a key. Pods take in changes without a restart.
secrets:
  # Together they are the key folder. One Secret holds about 4,000 keys.
  keys: [canopy-keys]
  # Has callers.yaml.
  callers: canopy-callers
  # Has tls.crt and tls.key, for the name RELEASE.NAMESPACE.svc or whichever clients use.
  tls: canopy-tls
  # Optional. Has ca.crt: client certificates from this CA are accepted.
  clientCa: ""
  # Optional. Has passphrase, for encrypted keys.
  passphrase: ""

# Optional. A ConfigMap with the tuning.json that `canopyd tune` wrote on your kind of card.
tuningConfigMap: ""

# Used when backend is gpu.
gpu:
  count: 1
  resourceName: nvidia.com/gpu
  # Set it where the NVIDIA runtime is not the nodes' default.
  runtimeClassName: ""
  # The NVIDIA GPU Operator sets this label. To use another, set this one to null.
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# Hashing and gRPC run on the CPU, so there is no CPU limit to throttle them. The server stays
# under 2 GiB, and each GPU pins about 0.6 GiB more: raise the memory along with gpu.count.
resources:
  requests: {cpu: "4", memory: 3Gi}
  limits: {memory: 4Gi}

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}

shutdown:
  # How long a stopping pod keeps serving, while clients learn that it is going.
  delaySeconds: 5
  # How long it then waits for calls that it has accepted.
  timeoutSeconds: 20

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the metric canopy_engine_load: see prometheus-adapter-values.yaml beside the chart.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  targetLoadPercent: 60

# Each list holds NetworkPolicy peers. The pods themselves may connect nowhere.
networkPolicy:
  enabled: true
  # Who may call the gRPC port. Default: pods of this namespace.
  clients:
    - podSelector: {}
  # Who may read the metrics.
  monitors:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# A ServiceMonitor and a PrometheusRule with the alerts. They need the Prometheus Operator.
monitoring:
  enabled: false
  interval: 15s
  # What your Prometheus selects them by, such as `release: kube-prometheus-stack`.
  labels: {}

# A ConfigMap that Grafana's sidecar finds by its labels.
dashboard:
  enabled: true
  labels: {grafana_dashboard: "1"}
