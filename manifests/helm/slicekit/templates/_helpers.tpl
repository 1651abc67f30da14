{{/* Names follow the identity and not the release, so that Helm refuses to install one twice. */}}
{{- define "slicekit.name" -}}
{{ .Values.identity | replace "." "-" }}
{{- end }}

{{/* A Service's name must start with a letter, and an identity need not. */}}
{{- define "slicekit.metricsName" -}}
{{ printf "metrics-%s" (include "slicekit.name" .) | trunc 63 | trimAll "-" }}
{{- end }}

{{- define "slicekit.labels" -}}
app.kubernetes.io/name: slicekit
slicekit.dev/identity: {{ .Values.identity | quote }}
{{- end }}

{{- define "slicekit.metadata" -}}
name: {{ include "slicekit.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "slicekit.labels" . | nindent 2 }}
{{- end }}

{{/* A generated file, for this identity. Takes a list of the root context and the file's name. */}}
{{- define "slicekit.file" -}}
{{- $root := first . -}}
{{ printf "files/%s.yaml" (last .) | $root.Files.Get | replace "identity.slicekit.invalid" $root.Values.identity }}
{{- end }}
