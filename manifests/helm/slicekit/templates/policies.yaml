{{- $hasBackends := or (has "pod-backends" .Values.enable) (has "external-backends" .Values.enable) }}
{{- if .Values.policies.enabled }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "slicekit.name" .) }}
{{- $writers := prepend (.Values.policies.otherWriters | default list) $account }}
{{ include "slicekit.policy" (list . "slices-policy" $writers) }}
{{- if $hasBackends }}
{{ include "slicekit.policy" (list . "backends-policy" list) }}
{{- end }}
{{- /* CEL has had IP addresses since 1.31. */}}
{{- if and (has "external-backends" .Values.enable) (semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version) }}
{{- /* With further ranges in extraArgs, the list would refuse too much. */}}
{{- $isWhole := not (contains "--allow-cidr" (join " " .Values.extraArgs)) }}
{{ include "slicekit.policy" (list . "addresses-policy" (ternary (.Values.allowCIDRs | default list) list $isWhole)) }}
{{- end }}
{{- end }}
{{- /* Whoever installs for some namespaces alone may have no right to create a policy. */}}
{{- $isServed := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- $isPossible := or .Values.policies.enabled (and $isServed (not .Values.namespaces)) }}
{{- if and .Values.policies.protectCRDs $hasBackends $isPossible }}
{{ include "slicekit.policy" (list . "crds-policy" list) }}
{{- end }}
