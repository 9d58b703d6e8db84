{{- range $component := list "notify" "dashboard" }}
{{- if (index $.Values $component).enabled }}
{{- $context := dict "root" $ "component" $component }}
{{- $hasService := and (eq $component "dashboard") $.Values.dashboard.service }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
spec:
  # Two replicas of notify would each send every page.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "streamrcf.labels" $context | nindent 6 }}
  template:
    metadata:
      {{- include "streamrcf.podMetadata" $context | nindent 6 }}
    spec:
      {{- include "streamrcf.podFields" $context | nindent 6 }}
      containers:
        - {{- include "streamrcf.containerFields" $context | nindent 10 }}
          {{- if $hasService }}
          env:
            - {name: STREAMRCF_DASHBOARD__HOST, value: 0.0.0.0}
            - {name: STREAMRCF_DASHBOARD__PORT, value: "8470"}
          {{- end }}
{{- if $hasService }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-dashboard
spec:
  selector:
    {{- include "streamrcf.labels" $context | nindent 4 }}
  ports:
    - {name: http, port: 8470}
{{- end }}
{{- end }}
{{- end }}
