{{/* Each template takes a dict of `root`, the chart's context, and `component`: worker, notify or dashboard. */}}

{{- define "streamrcf.labels" -}}
app.kubernetes.io/name: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The checksum omits `rules`, so that a change of them restarts nothing. */}}
{{- define "streamrcf.podMetadata" -}}
labels:
  {{- include "streamrcf.labels" . | nindent 2 }}
annotations:
  checksum/settings: {{ .root.Values.settings | sha256sum | quote }}
{{- end }}

{{- define "streamrcf.podFields" -}}
automountServiceAccountToken: false
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .root.Values.nodeSelector }}
tolerations: {{ toJson .root.Values.tolerations }}
securityContext:
  runAsNonRoot: true
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: settings, configMap: {name: {{ .root.Release.Name | quote }}}}
  - {name: tmp, emptyDir: {}}
  {{- with .root.Values.filesSecret }}
  - {name: secrets, secret: {secretName: {{ quote . }}}}
  {{- end }}
{{- end }}

{{/* It ends with the volume mounts, so that a caller can append one. */}}
{{- define "streamrcf.containerFields" -}}
{{- $values := .root.Values -}}
name: {{ .component }}
image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion | toString) | quote }}
args: [{{ eq .component "worker" | ternary "run" .component }}, --config, /etc/streamrcf/streamrcf.toml]
envFrom:
  - secretRef:
      name: {{ $values.environmentSecret | default .root.Release.Name | quote }}
      optional: {{ empty $values.environmentSecret }}
resources: {{ toJson (index $values .component).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: settings, mountPath: /etc/streamrcf}
  - {name: tmp, mountPath: /tmp}
  {{- if $values.filesSecret }}
  - {name: secrets, mountPath: /etc/streamrcf-secrets, readOnly: true}
  {{- end }}
{{- end }}
