{{- $context := dict "root" . "component" "worker" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-worker
  labels:
    {{- include "streamrcf.labels" $context | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "streamrcf.labels" $context | nindent 4 }}
  ports:
    - {name: metrics, port: 8460}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-worker
spec:
  replicas: {{ .Values.worker.replicas }}
  serviceName: {{ .Release.Name }}-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "streamrcf.labels" $context | nindent 6 }}
  template:
    metadata:
      {{- include "streamrcf.podMetadata" $context | nindent 6 }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8460"
    spec:
      {{- include "streamrcf.podFields" $context | nindent 6 }}
      # Time for the last checkpoint.
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "streamrcf.labels" $context | nindent 14 }}
      containers:
        - {{- include "streamrcf.containerFields" $context | nindent 10 }}
            - {name: data, mountPath: /var/lib/streamrcf}
          env:
            - {name: STREAMRCF_WORKER__HTTP_HOST, value: 0.0.0.0}
            - {name: STREAMRCF_WORKER__HTTP_PORT, value: "8460"}
          ports:
            - {name: metrics, containerPort: 8460}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.worker.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.worker.storage }}}
