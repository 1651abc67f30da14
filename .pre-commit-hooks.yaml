- id: slicekit-lint
  name: slicekit lint
  description: Find mistakes in Kubernetes labels, selectors and slice ownership.
  # A commit can hold YAML or JSON and yet no manifest.
  entry: slicekit lint --allow-empty --related
  language: python
  types_or: [yaml, json]
  # One process, since each would read the whole repository.
  require_serial: true
