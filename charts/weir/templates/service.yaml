apiVersion: v1
kind: Service
metadata:
  name: weir-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP, appProtocol: https}
    - {name: discovery, port: 16010, targetPort: discovery, protocol: TCP, appProtocol: https}
