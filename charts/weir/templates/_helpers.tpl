{{/* Objects have fixed names: a cluster has one mesh, and sidecars dial it by name. */}}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/component: controller
{{- end }}

{{/* Not empty if the chart has the node agent. */}}
{{- define "weir.hasAgent" -}}
{{ if or (eq .Values.redirect.mode "NodeAgent") .Values.agent.keep }}true{{ end }}
{{- end }}

{{- define "weir.agentSelector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/component: agent
{{- end }}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
{{ include "weir.releaseLabels" . }}
{{- end }}

{{- define "weir.agentLabels" -}}
{{ include "weir.agentSelector" . }}
{{ include "weir.releaseLabels" . }}
{{- end }}

{{- define "weir.releaseLabels" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{/* Takes a pod's annotations from the values. Not empty if they say how Prometheus is to scrape it. */}}
{{- define "weir.setsScraping" -}}
{{ if regexMatch "(^| )prometheus\\.io/" (keys (. | default dict) | join " ") }}true{{ end }}
{{- end }}

{{/* Takes a list: the root context and the image's name. */}}
{{- define "weir.image" -}}
{{- $root := first . }}
{{- $registry := required "image.registry is required: no images are published, so push your own with `make push` and name that registry" $root.Values.image.registry }}
{{- $tag := $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- /* A values file's whole number arrives as a float, which would print as 2.0261225e+07. */}}
{{- if kindIs "float64" $tag }}{{ $tag = int64 $tag }}{{ end }}
{{- printf "%s/%s:%v" (trimSuffix "/" $registry) (last .) $tag }}
{{- end }}

{{- define "weir.sidecarConfig" -}}
image: {{ include "weir.image" (list . "weir-proxy") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
strict: {{ eq .Values.mtls "Strict" }}
{{- range .Values.clusterNetworks }}
{{- if not (include "weir.isNetwork" .) }}
{{- fail (printf "clusterNetworks: %q is not valid: want a network such as 10.0.0.0/8" .) }}
{{- end }}
{{- end }}
clusterNetworks: {{ .Values.clusterNetworks | default list | toJson }}
redirectMode: {{ .Values.redirect.mode }}
scrapeAnnotations: {{ .Values.metrics.scrapeAnnotations }}
{{ toYaml .Values.proxy }}
{{- with .Values.tracing }}
{{- include "weir.checkTracing" . }}
tracing: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the tracing values. The controller checks them in full, but its failure would show only in its log. */}}
{{- define "weir.checkTracing" -}}
{{- $endpoint := .endpoint | default "" | trim | lower }}
{{- if regexMatch "[@?#]" $endpoint }}
{{- fail "tracing.endpoint cannot have a user, a password or a query: send spans to a collector that adds credentials" }}
{{- else if and .endpoint (not (include "weir.isCollector" .endpoint)) }}
{{- fail (printf "tracing.endpoint: %q is not valid: want HOST:4317 for gRPC, or http://HOST:4318 for HTTP" .endpoint) }}
{{- else if contains "PRIVATE KEY" (.caBundle | default "") }}
{{- fail "tracing.caBundle has a private key, of which every pod would get a copy" }}
{{- else if and (regexMatch "^(http|grpc)s://" $endpoint) (not (contains "BEGIN CERTIFICATE" (.caBundle | default ""))) }}
{{- fail "tracing.caBundle: want the certificates, in PEM, that vouch for tracing.endpoint: the sidecar's image has none" }}
{{- end }}
{{- end }}

{{- define "weir.policyConfig" -}}
{{ toYaml (.Values.policy | default dict) }}
{{- end }}

{{/* All of a webhook but its name and selectors. The controller owns caBundle, so it is absent. */}}
{{- define "weir.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: {{ .Values.webhook.failurePolicy }}
reinvocationPolicy: IfNeeded
timeoutSeconds: 10
clientConfig:
  service:
    namespace: {{ .Release.Namespace | quote }}
    name: weir-controller
    port: 443
    path: /inject
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE]
    scope: Namespaced
{{- end }}

{{- define "weir.exemptNamespaces" -}}
- key: kubernetes.io/metadata.name
  operator: NotIn
  values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
{{- end }}
