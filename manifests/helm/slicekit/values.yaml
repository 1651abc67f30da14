image:
  # In the repository this is a placeholder. A published chart names the image of its release.
  repository: registry.example.com/slicekit
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It decides, whatever the tag says.
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

# Marks the slices as this installation's, and names its objects. A backend chooses it with
# spec.controllerName.
identity: default.slicekit.dev
# Any of pod-backends, external-backends, services and mirroring. RBAC follows.
enable: [pod-backends, external-backends]
# Work in these namespaces only, with Roles instead of cluster-wide rights. Empty means all.
namespaces: []
# The networks that an ExternalBackend may publish and probe. Empty allows none.
allowCIDRs: []
# The DNS servers that resolve an ExternalBackend's names. Default: the Pod's.
nameservers: []
# Other clusters that PodBackends may name, such as east: {namespaces: [shop], secret: east}. The
# Secret has the key `kubeconfig`.
remotes: {}
# Whether a change that moves no traffic may wait briefly, to go with the next write.
batching: true
# More options of `slicekit run`, such as --qps=50.
extraArgs: []
# The container's variables, as in a Pod.
env: []
# Secrets to mount, such as {secret: proxy-ca, path: /etc/proxy}.
secretMounts: []
# More RBAC rules, as in a Role: where the controllers work, and in the whole cluster.
extraRules: []
extraClusterRules: []
# Grants the right that OpenShift demands for publishing the addresses of Pods.
openshift: false

policies:
  # ValidatingAdmissionPolicies, which need Kubernetes 1.30. The one on allowCIDRs needs 1.31.
  enabled: false
  # Users who may write this identity's slices too, such as the account of a restore.
  otherWriters: []
  # Refuses CRDs that lack fields of the installed ones, such as those of an older chart. Where the
  # cluster has such policies and `namespaces` is empty, this one does not need `enabled`.
  protectCRDs: true

serviceMonitor:
  # Needs the Prometheus operator's CRDs.
  enabled: false
  labels: {}

prometheusRule:
  # The alerts of docs/alerts.md. Needs the Prometheus operator's CRDs.
  enabled: false
  labels: {}
  # Label matchers that find this installation's metrics. Default: those of the ServiceMonitor.
  targets: ""

replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi
# Labels for every object but the CRDs, and for the Pods alone.
commonLabels: {}
podLabels: {}
podAnnotations: {}
serviceAccount:
  annotations: {}
# Added to what the restricted Pod Security level demands, such as {runAsUser: 65532}.
podSecurityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
