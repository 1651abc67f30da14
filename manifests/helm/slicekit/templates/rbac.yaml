{{- /* Gathers the rules of files/rights.yaml by namespace. Those under "" hold in the whole cluster. */}}
{{- $rights := include "slicekit.file" (list . "rights") | fromYaml }}
{{- $places := dict "cluster" (list "") "watched" (.Values.namespaces | default (list "")) "home" (list .Release.Namespace) }}
{{- $_ := set $rights "extra" (dict "watched" .Values.extraRules "cluster" .Values.extraClusterRules) }}
{{- $parts := append .Values.enable "extra" }}
{{- if .Values.openshift }}
{{- $parts = append $parts "openshift" }}
{{- end }}
{{- $placed := dict }}
{{- range $part := $parts }}
{{- range $scope, $rules := get $rights $part }}
{{- if $rules }}
{{- range $namespace := get $places $scope }}
{{- $_ := set $placed $namespace (concat (get $placed $namespace | default list) $rules | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $name := printf "slicekit:%s" .Values.identity }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicekit.metadata" (list . dict) | nindent 2 }}
  {{- with (.Values.serviceAccount | default dict).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $namespace, $rules := $placed }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "slicekit.labels" (list $ dict) | nindent 4 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "slicekit.labels" (list $ dict) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "slicekit.name" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- $viewed := list }}
{{- range $part, $rules := include "slicekit.file" (list . "view") | fromYaml }}
{{- if has $part $.Values.enable }}
{{- $viewed = concat $viewed $rules }}
{{- end }}
{{- end }}
{{- /* Whoever installs with Roles alone may have no right to create a ClusterRole. */}}
{{- if and $viewed (hasKey $placed "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}:view
  labels:
    {{- include "slicekit.labels" (list . (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 4 }}
rules:
  {{- toYaml $viewed | nindent 2 }}
{{- end }}
