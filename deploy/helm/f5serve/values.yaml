# A stock name, demo, hf://org/repo/file, or a path under /models (see triton.modelsClaim).
model: F5TTS_v1_Base

imagePullSecrets: []

triton:
  # Required. No image is published: build Dockerfile.server and push it to your registry.
  image: ""
  # Ignored while autoscaling is on.
  replicas: 1
  engine: auto
  # For requests that leave them out. Left null, they are 16, 2, -1 and 1. Upstream's code takes 32 steps.
  # Helm's --set reads a fraction as text, so give one in a file or with --set-json.
  steps: null
  cfgStrength: null
  sway: null
  speed: null
  # What a full GPU does with a new live stream: refuse or queue. Left null, it refuses.
  overload: null
  # Any other variable of `f5serve serve`, such as F5SERVE_VARIANT: v0.
  env: {}
  # A Secret whose keys become variables, such as HF_TOKEN.
  envSecret: ""
  # A claim that holds fine-tunes, mounted read-only at /models.
  modelsClaim: ""
  # Downloads and built engines. Each pod gets its own volume, unless a ReadWriteMany claim is named for all.
  cache:
    existingClaim: ""
    size: 30Gi
    storageClass: ""
  # How long a pod may take to download, build and check before it is restarted.
  startupSeconds: 7200
  # How long a stopping pod may take to finish what it has accepted.
  drainSeconds: 60
  resources:
    requests: { cpu: "4", memory: 16Gi }
    limits: { nvidia.com/gpu: 1 }
  runtimeClassName: ""
  nodeSelector: {}
  tolerations:
    - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }

gateway:
  # Dockerfile.server's small `gateway` target. Left empty, it is triton.image, which can also draft transcripts.
  image: ""
  # More than one needs a voices volume that is ReadWriteMany.
  replicas: 1
  # A Secret whose `keys` entry lists the API keys. Left empty, the API is open.
  keysSecret: ""
  # Any other variable of `f5serve gateway`, such as F5SERVE_MAX_CONCURRENT: 64.
  env: {}
  voices:
    existingClaim: ""
    accessMode: ReadWriteOnce
    size: 5Gi
    storageClass: ""
  drainSeconds: 60
  serviceType: ClusterIP
  resources:
    requests: { cpu: "1", memory: 1Gi }
  nodeSelector: {}
  tolerations: []

# Needs the custom metrics API, such as prometheus-adapter, to serve f5serve_load or f5serve_queue_depth for pods.
autoscaling:
  enabled: false
  minReplicas: 1
  maxReplicas: 8
  # The mean of f5serve_load, as a percentage, above which pods are added. 70 suits live streams.
  loadPercent: null
  # While that is null: the mean number of unfinished requests a pod, above which pods are added.
  queueDepth: 8

# Triton takes no key, so only the gateway, and these NetworkPolicy peers, may call it.
networkPolicy:
  enabled: true
  allowFrom: []

monitoring:
  # PodMonitors for the Prometheus Operator. With API keys, the Secret also needs a `metrics` entry: the scraper's own secret.
  podMonitors: false
  podMonitorLabels: {}
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
