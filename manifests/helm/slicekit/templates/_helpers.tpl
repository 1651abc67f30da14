{{/* Names follow the identity and not the release, so that Helm refuses to install one twice. */}}
{{- define "slicekit.name" -}}
{{ .Values.identity | replace "." "-" }}
{{- end }}

{{/* A Service's name must start with a letter, and an identity need not. */}}
{{- define "slicekit.metricsName" -}}
{{ printf "metrics-%s" (include "slicekit.name" .) | trunc 63 | trimAll "-" }}
{{- end }}

{{- define "slicekit.selector" -}}
app.kubernetes.io/name: slicekit
slicekit.dev/identity: {{ .Values.identity | quote }}
{{- end }}

{{/* Takes a list of the root context and the labels that only this object has. */}}
{{- define "slicekit.labels" -}}
{{- $root := first . -}}
{{- $ours := include "slicekit.selector" $root | fromYaml -}}
{{ mustMergeOverwrite (dict) ($root.Values.commonLabels | default dict) (last . | default dict) $ours | toYaml }}
{{- end }}

{{/* Takes the same list. */}}
{{- define "slicekit.metadata" -}}
name: {{ include "slicekit.name" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "slicekit.labels" . | nindent 2 }}
{{- end }}

{{/* A generated file, for this identity. Takes a list of the root context and the file's name. */}}
{{- define "slicekit.file" -}}
{{- $root := first . -}}
{{ printf "files/%s.yaml" (last .) | $root.Files.Get | replace "identity.slicekit.invalid" $root.Values.identity }}
{{- end }}

{{/* A generated policy and its binding. Takes a list of the root context, the file's name, and
the values of the policy's empty list. */}}
{{- define "slicekit.policy" -}}
{{- $root := first . }}
{{- $text := include "slicekit.file" (initial .) | replace "'[]'" (last . | toJson | toJson) }}
{{- range splitList "\n---\n" $text }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (include "slicekit.labels" (list $root dict) | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
