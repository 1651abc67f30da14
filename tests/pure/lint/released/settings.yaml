# Every key that format 1 was released with.
kubernetes-version: 1.30
required-labels:
  Service: [example.com/team]
  Job: team
allowed-prefixes: ["*.example.com"]
value-patterns:
  stage: dev|prod
known-identities: [edge.example.com]
rules:
  required-label: error
  crd-group: false
overrides:
  - paths: legacy/
    rules: {required-label: off}
exclude: [./vendor, "*.generated.yaml"]
complete: no
helm-values:
  chart:
    - dev.yaml
    - [dev.yaml, prod.yaml]
