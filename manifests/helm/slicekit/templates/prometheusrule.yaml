{{- $values := .Values.prometheusRule | default dict }}
{{- if $values.enabled }}
{{- if not (or $values.targets .Values.serviceMonitor.enabled) }}
{{- fail "prometheusRule needs serviceMonitor.enabled, or prometheusRule.targets to find the metrics by" }}
{{- end }}
{{- $monitored := printf "job=%q, namespace=%q" (include "slicekit.metricsName" .) .Release.Namespace }}
{{- $rules := list }}
{{- range .Files.Get "files/alerts.yaml" | fromYamlArray }}
{{- $_ := set . "expr" (replace "TARGETS" ($values.targets | default $monitored) .expr) }}
{{- $_ := set .labels "identity" $.Values.identity }}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- $rules = append $rules . }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "slicekit.metadata" (list . $values.labels) | nindent 2 }}
spec:
  groups:
    - name: slicekit
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
