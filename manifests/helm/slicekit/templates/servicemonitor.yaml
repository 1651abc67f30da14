{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "slicekit.metricsName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "slicekit.labels" (list . dict) | nindent 4 }}
spec:
  clusterIP: None
  # The metrics of a replica that is not ready say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "slicekit.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "slicekit.metadata" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "slicekit.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
{{- end }}
