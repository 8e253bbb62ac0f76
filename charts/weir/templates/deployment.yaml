{{- $ports := .Values.controller.ports }}
{{- if ne (values $ports | toStrings | uniq | len) (len $ports) }}
{{- fail (printf "controller.ports has a port twice: %s" (toJson $ports)) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    type: RollingUpdate
    {{- if .Values.controller.hostNetwork }}
    # A new replica may have no node with its ports free until an old one has gone.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "weir.labels" . | nindent 8 }}
      annotations:
        checksum/sidecar-config: {{ include "weir.sidecarConfig" . | sha256sum | quote }}
        checksum/policy-config: {{ include "weir.policyConfig" . | sha256sum | quote }}
        {{- if and .Values.metrics.scrapeAnnotations (not (include "weir.setsScraping" .Values.controller.podAnnotations)) }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote $ports.metrics }}
        {{- end }}
        {{- with .Values.controller.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: weir-controller
      enableServiceLinks: false
      {{- if .Values.controller.hostNetwork }}
      # The controller looks up no name of the cluster's, so the node's DNS will do.
      hostNetwork: true
      {{- end }}
      priorityClassName: {{ .Values.controller.priorityClassName | default "weir-controller" | quote }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values.controller $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "weir.selector" $ | nindent 14 }}
        {{- end }}
      # The user is the image's, unless the platform assigns one.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: weir-controller
          image: {{ include "weir.image" (list . "weir-controller") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --sidecar-config=/etc/weir/sidecar.yaml
            - --policy-config=/etc/weir/policy.yaml
            - --root-lifetime={{ .Values.controller.rootLifetime }}
            - --trust-domain={{ .Values.identity.trustDomain }}
            - --identity-lifetime={{ .Values.identity.lifetime }}
            - --identity-root-lifetime={{ .Values.identity.rootLifetime }}
            - --issuer-secret={{ .Values.identity.issuerSecret }}
            - --log-level={{ .Values.controller.logLevel }}
            {{- range $name, $port := $ports }}
            - --{{ $name }}-port={{ $port }}
            {{- end }}
          ports:
            {{- range list "webhook" "discovery" "metrics" "probes" }}
            - {name: {{ . }}, containerPort: {{ get $ports . }}, protocol: TCP}
            {{- end }}
          startupProbe:
            httpGet: {path: /live, port: probes}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /ready, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /live, port: probes}
            timeoutSeconds: 5
          lifecycle:
            # Serve on until the API server and kube-proxy have stopped sending here.
            preStop:
              sleep: {seconds: 5}
          {{- with .Values.controller.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/weir, readOnly: true}
      volumes:
        - name: config
          configMap: {name: weir-config}
