# docs/alerts.md explains these. The chart puts the installation's label matchers in place of the
# word in capitals.
- alert: SlicekitDown
  expr: absent(up{TARGETS} == 1)
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: No replica of slicekit answers, so slices go stale.
- alert: SlicekitRestarting
  expr: changes(process_start_time_seconds{TARGETS}[15m]) > 2
  labels: {severity: warning}
  annotations:
    summary: A replica of slicekit keeps restarting.
- alert: SlicekitNoLeader
  expr: max by (job) (slicekit_leader{TARGETS}) == 0
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: No replica of slicekit holds the Lease, so slices go stale.
- alert: SlicekitLeaseFailing
  expr: sum by (job) (rate(slicekit_lease_errors_total{TARGETS}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Requests for slicekit's Lease keep failing.
- alert: SlicekitCacheStale
  expr: max by (job, instance, controller) (slicekit_cache_stale_seconds{TARGETS}) > 30
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.controller }} cannot read the cluster, so it does not see changes."
- alert: SlicekitKindMissing
  expr: max by (job, controller, kind) (slicekit_kind_awaited{TARGETS}) == 1
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.controller }} waits for the CRD of {{ $labels.kind }}."
- alert: SlicekitSourceFailing
  expr: sum by (job, controller) (rate(slicekit_errors_total{TARGETS, cause="source"}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "A source of {{ $labels.controller }} keeps failing, so its last items stay."
- alert: SlicekitWritesFailing
  expr: sum by (job, controller) (rate(slicekit_errors_total{TARGETS, cause="write"}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "The API server keeps refusing writes of {{ $labels.controller }}."
- alert: SlicekitChangeStuck
  expr: max by (job, controller) (slicekit_oldest_change_seconds{TARGETS}) > 60
  for: 1m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.controller }} has a change that it has not written for over a minute."
- alert: SlicekitSlow
  expr: |
    histogram_quantile(0.99,
      sum by (job, controller, le) (rate(slicekit_lag_seconds_bucket{TARGETS}[5m]))) > 10
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "Changes of {{ $labels.controller }} take over 10 s to be written."
- alert: SlicekitRemovalWaiting
  expr: max by (job, controller) (slicekit_removals_waiting{TARGETS}) > 0
  for: 2m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.controller }} keeps {{ $value }} items that its source no longer gives."
- alert: SlicekitOwnersNotReady
  expr: max by (job, controller) (slicekit_owners_not_ready{TARGETS}) > 0
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: "Owners of {{ $labels.controller }} are paused or have a warning."
- alert: SlicekitAddressesDown
  expr: |
    max by (job, controller) (
      slicekit_backend_addresses{TARGETS} - slicekit_backend_healthy_addresses{TARGETS}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value }} addresses of {{ $labels.controller }} are not healthy."
- alert: SlicekitBackendDown
  expr: sum by (job, controller) (slicekit_backends{TARGETS, role=~"Down|FailingOpen"}) > 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value }} of the {{ $labels.controller }} have no healthy address."
- alert: SlicekitInternalError
  expr: |
    sum by (job, controller) (increase(slicekit_errors_total{TARGETS, cause="internal"}[1h])) > 0
      or sum by (job, controller) (increase(slicekit_resync_repairs_total{TARGETS}[1h])) > 0
  labels: {severity: warning}
  annotations:
    summary: slicekit has met a bug of its own. Its log has the details.
