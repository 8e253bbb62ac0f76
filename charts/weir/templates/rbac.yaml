apiVersion: v1
kind: ServiceAccount
metadata:
  name: weir-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-controller
  labels:
    {{- include "weir.labels" . | nindent 4 }}
rules:
  # Backend sets and their identities, callers' zones, and which namespaces have sidecars.
  - apiGroups: [""]
    resources: [services, nodes, namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # The mesh's networks.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  - apiGroups: [weirmesh.io]
    resources: [servicepolicies, inboundpolicies]
    verbs: [list, watch]
  - apiGroups: [weirmesh.io]
    resources: [servicepolicies/status, inboundpolicies/status]
    verbs: [update]
  # Gateway API's routes, whenever the cluster has their CRDs.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [httproutes.gateway.networking.k8s.io, grpcroutes.gateway.networking.k8s.io]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes/status, grpcroutes/status]
    verbs: [patch]
  # Sidecars' tokens.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # The roots, for the API server and for sidecars.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [weir-injector]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [weir-trust]
    verbs: [list, watch, update]
  # RBAC cannot limit create to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: weir-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [weir-controller-ca, weir-workload-ca]
    verbs: [list, watch, update]
  {{- with .Values.identity.issuerSecret }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # The leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [weir-controller]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: weir-controller
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "weir.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ . }}
  name: weir-controller
subjects:
  - kind: ServiceAccount
    name: weir-controller
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
