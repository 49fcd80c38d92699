image:
  # Where you have pushed what tools/build-oci-image wrote. Required.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The nodes that are set aside for sandboxd.
nodeSelector:
  sandboxd/node: "true"
tolerations:
  - {key: sandboxd/node, operator: Exists, effect: NoSchedule}
priorityClassName: ""
# A pod's sessions end with it. With the type OnDelete, you choose when each node is updated.
updateStrategy:
  type: RollingUpdate

# Name -> a policy, as an object or as the text of its file. A change restarts nothing. Set one to null to remove it.
policies:
  default:
    version: 1
    owner: the operator of this host
    image: python
    preload: [collections, functools, itertools, json, math, random, re, typing]
    max_limits:
      wall_s: 3600
      memory_mib: 8192
      disk_mib: 4096
      cpus: 4
      processes: 1024
      output_kib: 16384
      artifacts_mib: 1024

# The daemon's sandboxd.json. The chart adds the gateway's uid to `gateways`. A change restarts nothing, unless it
# is one of drain_s, which also sets the pod's grace period.
config:
  drain_s: 30

daemon:
  # All jobs run within these, and the default budget follows the limits. Give it most of a node.
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {memory: 4Gi}
  # The node's folder for images, snapshots, volumes, results and the audit log. On ext4, XFS or btrfs.
  statePath: /var/lib/sandboxd
  # A Secret whose files appear in /etc/sandboxd/keys, for `trusted_keys`, `store_keys` and policies' `secrets`.
  keysSecret: ""
  # Files and folders of the node that the daemon sees at the same paths, read-only, such as policies' datasets.
  hostPaths: []

gateway:
  # A Secret with the file tokens.json.
  tokensSecret: sandboxd-tokens
  # A Secret of the type kubernetes.io/tls.
  tlsSecret: sandboxd-tls
  # That of /run_code, and of HTTP jobs that name none. A pod is ready while it works.
  policy: default
  bufferMib: 256
  # It can hold twice bufferMib.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 768Mi}

networkPolicy:
  enabled: true
  # Who may reach the gateway, as the `from` of a NetworkPolicy. An empty list admits nobody.
  from:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          sandboxd/client: "true"
  # Rules for what the pod may reach: DNS, NATS, registries, and the hosts that policies allow. By default, nothing.
  egress: []

# Runs `sbx worker` beside each daemon.
worker:
  enabled: false
  natsUrl: ""
  # A Secret whose files appear in /etc/sandboxd/nats.
  natsSecret: ""
  # Such as [--nats-creds, /etc/sandboxd/nats/worker.creds].
  args: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 768Mi}

gpus:
  enabled: false
  # The node's folders of CDI files. They become the daemon's `cdi_dirs`.
  cdiDirs: [/etc/cdi, /var/run/cdi]
  # The driver's files that those name, or folders that hold nothing but the driver.
  driverPaths: []

# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  # A Secret with the files `token` and `ca.crt`.
  secret: sandboxd-metrics
