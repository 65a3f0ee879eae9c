# The chart makes no Secret. Each `secret` below names one in the release's namespace.

image:
  # Required. No image is published: build the Dockerfile and push it to a registry of yours.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

database:
  # Holds the URL of a PostgreSQL.
  secret: trimtab-database
  key: url

tokens:
  # Has any of the keys `read`, `observe` and `write`, with one token a line.
  # A change takes effect without a restart.
  secret: trimtab-tokens

prometheus:
  # Where pipelines' queries go.
  url: ""
  # For credentials. Name its key that holds a URL with user:password@, or a bearer token.
  secret: ""
  urlKey: ""
  tokenKey: ""
  # Such as Mimir's {X-Scope-OrgID: team}. For a secret one, set TRIMTAB_PROMETHEUS_HEADERS in `env`.
  headers: {}

telemetry:
  # dcgm-exporters to scrape: [{name, exporters, fields, interval_s, retention_s, max_samples}]
  groups: []

caBundle:
  # Holds PEM certificates to trust beside the system's, for Postgres, Prometheus and exporters.
  configMap: ""
  key: ca.crt

service:
  port: 8080

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}

# Backups are spooled in /tmp.
tmpSizeLimit: 2Gi

# More environment for the service, such as TRIMTAB_STALE_LIMIT_S or RUST_LOG.
env: []

# These apply to the operator's pod too.
podAnnotations: {}
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
priorityClassName: ""
nodeSelector: {}
tolerations: []

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # Holds one token with the read role.
  token: {secret: trimtab-clients, key: prometheus}
prometheusRule:
  enabled: false
  labels: {}

operator:
  enabled: false
  # Where the targets run. It gets a Role in each, and no right anywhere else.
  namespaces: []
  # The names of the HTTPRoutes that it may change.
  routes: []
  # Lets it list the pods in `namespaces`, to read the load from their metrics.
  readsPods: false
  # Where a gateway's pods run, if the load is read from them. There it may only list pods.
  gatewayNamespaces: []
  # False if KEDA sets every replica count.
  setsReplicas: true
  # Targets other than Deployments, like statefulsets.apps or leaderworkersets.leaderworkerset.x-k8s.io.
  otherKinds: []
  # Logs what it would do. Its Role then only lets it read.
  dryRun: false
  intervalSeconds: 2
  # Holds one token with the observe role.
  token: {secret: trimtab-clients, key: operator}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}
