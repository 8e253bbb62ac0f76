apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
data:
  sidecar.yaml: |
    {{- include "weir.sidecarConfig" . | nindent 4 }}
  policy.yaml: |
    {{- include "weir.policyConfig" . | nindent 4 }}
