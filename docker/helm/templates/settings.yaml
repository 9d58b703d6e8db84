apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
data:
  streamrcf.toml: {{ printf "%s\n%s" .Values.settings .Values.rules | toJson }}
