{{- $mounts := .Values.secretMounts | default list }}
{{- range $name, $remote := .Values.remotes }}
{{- $secret := $remote.secret | default (printf "%s-remote-%s" (include "slicekit.name" $) $name) }}
{{- $mounts = append $mounts (dict "secret" $secret "path" (printf "/etc/slicekit/remotes/%s" $name)) }}
{{- end }}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slicekit.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "slicekit.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "slicekit.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "slicekit.name" . | quote }}
      enableServiceLinks: false
      securityContext:
        {{- mergeOverwrite $security (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "slicekit.selector" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: slicekit
          {{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
          image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          command: [slicekit]
          args:
            - run
            - --enable={{ join "," .Values.enable }}
            - --identity={{ .Values.identity }}
            {{- range .Values.allowCIDRs }}
            - {{ printf "--allow-cidr=%s" . | quote }}
            {{- end }}
            {{- range .Values.nameservers }}
            - {{ printf "--nameserver=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
            {{- if eq (toString .Values.batching) "false" }}
            - --no-batching
            {{- end }}
            {{- range $name, $remote := .Values.remotes }}
            - --remote={{ $name }}=/etc/slicekit/remotes/{{ $name }}/kubeconfig
            {{- with $remote.namespaces }}
            - --remote-namespaces={{ $name }}={{ join "," . }}
            {{- end }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            - --listen=:8080
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- range $number, $mount := . }}
            - {name: secret-{{ $number }}, mountPath: {{ quote $mount.path }}, readOnly: true}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- with $mounts }}
      volumes:
        {{- range $number, $mount := . }}
        - name: secret-{{ $number }}
          secret: {secretName: {{ quote $mount.secret }}}
        {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "slicekit.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "slicekit.selector" . | nindent 6 }}
