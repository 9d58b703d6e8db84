image:
  # Build docker/Dockerfile, and push the image to your registry.
  repository: streamrcf
  # Defaults to the chart's appVersion.
  tag: ""
imagePullSecrets: []

# The TOML settings of all commands. A change restarts the pods.
settings: |
  brokers = "kafka:9092"
  topic = "metrics"

  [notify.receivers.alertmanager]
  url = "http://alertmanager:9093"

# TOML with [[rules]] only. The workers apply a change without a restart.
rules: ""

# An existing Secret of STREAMRCF_* variables, such as passwords. Defaults to one named after the release, if it exists.
environmentSecret: ""
# An existing Secret of files, such as certificates, which is mounted at /etc/streamrcf-secrets.
filesSecret: ""

worker:
  # At most worker.partitions, which is 24 by default.
  replicas: 2
  # The worker takes its memory budget from the limit.
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 4Gi}
  storage: 20Gi
  storageClassName: ""

notify:
  enabled: true
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 1Gi}

dashboard:
  enabled: true
  # The dashboard has no authentication, so by default only `kubectl port-forward` reaches it.
  service: false
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 1Gi}

# For all pods.
nodeSelector: {}
tolerations: []
