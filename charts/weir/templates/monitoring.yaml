{{- $labels := include "weir.labels" . | fromYaml }}
{{- $metrics := .Values.metrics }}
{{- if $metrics.podMonitor.enabled }}
{{- if $metrics.scrapeAnnotations }}
{{- fail "metrics.podMonitor.enabled and metrics.scrapeAnnotations are both set: choose one, or every request may count twice" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: weir-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $labels ($metrics.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels:
      weirmesh.io/injected: "true"
  podMetricsEndpoints:
    - port: weir-admin
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: weir-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $labels ($metrics.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: weir
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $labels ($metrics.prometheusRule.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "docs/runbook.md" $metrics.prometheusRule.runbookURL | nindent 2 }}
{{- end }}
{{- if $metrics.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ base $path | trimSuffix ".json" }}-dashboard
  namespace: {{ $metrics.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge dict $labels ($metrics.dashboards.labels | default dict) | toYaml | nindent 4 }}
  {{- with $metrics.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: |
    {{- $.Files.Get $path | nindent 4 }}
{{- end }}
{{- end }}
