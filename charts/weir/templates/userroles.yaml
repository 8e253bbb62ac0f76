{{- /* Whoever may see or edit a namespace's Services and NetworkPolicies may do the same with Weir's policies. Kubernetes folds view into edit, and edit into admin. */}}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-{{ $role }}
  labels:
    {{- include "weir.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [weirmesh.io]
    resources: [servicepolicies, inboundpolicies]
    verbs: [{{ $verbs }}]
{{- end }}
