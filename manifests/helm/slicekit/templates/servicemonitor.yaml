{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "slicekit.metricsName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "slicekit.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The metrics of a replica that is not ready say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "slicekit.labels" . | nindent 4 }}
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "slicekit.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "slicekit.labels" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
{{- end }}
