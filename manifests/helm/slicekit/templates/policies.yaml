{{- $hasBackends := or (has "pod-backends" .Values.enable) (has "external-backends" .Values.enable) }}
{{- if .Values.policies.enabled }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "slicekit.name" .) }}
{{- $writers := prepend (.Values.policies.otherWriters | default list) $account | toJson }}
{{ include "slicekit.file" (list . "slices-policy") | replace "'[]'" (toJson $writers) }}
{{- if $hasBackends }}
---
{{ include "slicekit.file" (list . "backends-policy") }}
{{- end }}
{{- end }}
{{- /* Whoever installs for some namespaces alone may have no right to create a policy. */}}
{{- $isServed := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- $isPossible := or .Values.policies.enabled (and $isServed (not .Values.namespaces)) }}
{{- if and .Values.policies.protectCRDs $hasBackends $isPossible }}
---
{{ include "slicekit.file" (list . "crds-policy") }}
{{- end }}
