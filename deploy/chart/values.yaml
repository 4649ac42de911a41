# docs/installing.md explains how to install it. Every Secret is one that you made in the release's namespace.

image:
  repository: "" # Required: build it from the Dockerfile.
  tag: "" # The default is the chart's appVersion.
  digest: "" # Wins over the tag.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names.

git:
  url: "" # Required.
  ref: "" # A branch, tag or commit. The default is the repository's default branch.
  paths: []
  pollInterval: 1m
  credentialsSecret: "" # With Flux's entries, or a GitHub App's. Without one, SSH uses a deploy key that the agent makes.
  knownHosts: "" # The text of a known_hosts file. The image trusts no SSH host.
  readonly: false # Push no image update.
  user: "" # With `email`, the author of image updates whose automation names none.
  email: ""
  signingKey: # An OpenPGP or SSH private key that signs them.
    secretName: ""
    key: git.asc
    passphraseKey: "" # The entry with its passphrase, if it has one.

imageAutomation: # See docs/images.md.
  enabled: true

rootChart: # For a path that is a Helm chart. Keep secrets in an encrypted values file.
  releaseName: "" # The default is the chart's name.
  valueFiles: [] # From the chart's folder or, after a /, from the repository's root.
  set: [] # NAME=VALUE, as in helm.
  setString: []

rootJsonnet: # For a path that holds Jsonnet.
  enabled: false # Evaluate it even beside other manifests or paths.
  recurse: false
  libs: []
  extStr: [] # These four hold NAME=VALUE.
  extCode: []
  tlaStr: []
  tlaCode: []

name: "" # Names the inventory and the Lease. The default is the release's name, or "default" for a release named keyhaul.
prune: false
roll: false # Restart pods when a Secret or ConfigMap that they use changes.
syncInterval: 5m
defaultNamespace: "" # For objects that name none. The default is the first of `namespaces`, or "default".
logFormat: json
extraArgs: [] # More options of `keyhaul run`.

# The first three add to the lockdown that the repository's own Flux declares.
tenants:
  defaultServiceAccount: "" # For Kustomizations and HelmReleases that name none.
  noCrossNamespaceRefs: false
  noRemoteBases: false
  shareKeysWith: [] # Tenants whose own repositories keyhaul's keys may open: NAMESPACE, or a source as NAMESPACE/NAME.

clusters: # Other clusters; see docs/clusters.md.
  # Your own kubeconfigs, each {name, secretName, key, context}. The key is "value" unless you say another.
  supplied: []
  allowCloudLogin: [] # SERVER=aws, SERVER=gcp or SERVER=azure.
  allowExecPlugin: [] # SERVER=COMMAND ARGUMENT...
  shareWith: [] # The namespaces of tenants who may use those three.
  insecureKubeconfigTLS: false

keySecrets: [] # Names of Secrets that hold decryption keys.

signatures:
  mode: none # Or head, first-parent, all.
  pgpKeys: "" # Armored public keys.
  allowedSigners: "" # The text of an SSH allowed signers file.
  revokedKeys: ""

webhook: # Push webhooks are served only with a Secret.
  secretName: ""
  key: token

receivers: # Flux's Receivers, at /hook/... on the Service's ports 80 and 3032.
  enabled: false
  # Makes the Service webhook-receiver there, as an alias of the agent's. Usually flux-system.
  aliasNamespace: ""

notifications: # Each entry holds a URL.
  generic:
    secretName: ""
    key: address
  slack:
    secretName: ""
    key: address

namespaces: [] # Confines the agent to these, which must exist. Empty means the whole cluster.

rbac:
  create: true
  rules: # What the repository may manage, in `namespaces` or in the whole cluster.
    - apiGroups: ["*"]
      resources: ["*"]
      verbs: ["*"]

serviceAccount:
  create: true
  name: ""
  annotations: {} # For cloud workload identity.

service:
  annotations: {}

serviceMonitor:
  enabled: false # Needs the Prometheus operator.
  interval: 30s
  labels: {}

prometheusRule: # The alerts of docs/monitoring.md, on the series of the ServiceMonitor.
  enabled: false
  for: 10m # How long a failure lasts before it alerts.
  without: [] # The names of alerts to leave out.
  alertLabels: {}
  labels: {}

grafanaDashboard: # A ConfigMap for Grafana's sidecar.
  enabled: false
  labels: {}

replicas: 2 # One holds the Lease; the others stand by.

resources:
  requests:
    cpu: 100m
    memory: 192Mi
  limits:
    memory: 1Gi

stagingSize: 256Mi # Plaintext for kustomize, helm and gpg. What is in use counts against the memory limit.
cacheSize: 2Gi # Git objects and charts.

env: {} # NAME: text
envFrom: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  seccompProfile:
    type: RuntimeDefault
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
