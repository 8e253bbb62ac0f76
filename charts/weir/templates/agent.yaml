{{- if include "weir.hasAgent" . }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weir-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.agentLabels" . | nindent 4 }}
spec:
  # Running pods do not need the agent. A surge would preempt a workload on each full node.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: {{ $agent.maxUnavailable }}, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "weir.agentSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "weir.agentLabels" . | nindent 8 }}
      {{- $annotations := $agent.podAnnotations | default dict }}
      {{- if and .Values.metrics.scrapeAnnotations (not (include "weir.setsScraping" $annotations)) }}
      {{- $annotations = merge (dict "prometheus.io/scrape" "true" "prometheus.io/port" "16020") $annotations }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: weir-agent
      enableServiceLinks: false
      # To find pods' processes, and through them their network namespaces.
      hostPID: true
      terminationGracePeriodSeconds: 5
      priorityClassName: {{ $agent.priorityClassName | default .Values.controller.priorityClassName | default "weir-controller" | quote }}
      {{- with $agent.imagePullSecrets | default .Values.controller.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" }}
      {{- with get $agent $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      # These nodes run no DaemonSet, and a pod left pending on one would hold up every upgrade.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      containers:
        - name: weir-agent
          image: {{ include "weir.image" (list . "weir-agent") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --node=$(NODE)
            - --log-level={{ $agent.logLevel }}
          env:
            - name: NODE
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
            # Each of a large node's cores would cost memory.
            - {name: GOMAXPROCS, value: "2"}
          ports:
            - {name: metrics, containerPort: 16020, protocol: TCP}
          # There is no liveness probe: the agent exits if it cannot go on, and a restart mends nothing else.
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- with $agent.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          # SYS_PTRACE opens the network namespace of another user's process, SYS_ADMIN enters it, and
          # NET_ADMIN installs the rules. Kubernetes lets only user 0 keep capabilities. The default AppArmor
          # and SELinux profiles forbid looking at the node's processes; the test cluster has neither system.
          # See docs/reference/platforms.md#privileges.
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_ADMIN, SYS_PTRACE]
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: weir-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.agentLabels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: weir-agent
  labels:
    {{- include "weir.agentLabels" . | nindent 4 }}
rules:
  # It asks only for those of its node, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: weir-agent
  labels:
    {{- include "weir.agentLabels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: weir-agent
subjects:
  - kind: ServiceAccount
    name: weir-agent
    namespace: {{ .Release.Namespace | quote }}
{{- if .Values.metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: weir-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict (include "weir.agentLabels" . | fromYaml) (.Values.metrics.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "weir.agentSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- end }}
