# A Prometheus and a Grafana for docs/tutorial.md, in one pod. They watch only their own namespace,
# keep nothing and ask for no password. For a real cluster, see docs/guides/monitor.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: monitoring}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: monitoring}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: monitoring}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: monitoring}
subjects: [{kind: ServiceAccount, name: monitoring}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: monitoring}
data:
  prometheus.yaml: |
    global: {scrape_interval: 5s}
    scrape_configs:
      - job_name: weir
        kubernetes_sd_configs: [{role: pod, namespaces: {own_namespace: true}}]
        relabel_configs:
          - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: weir-admin}
          - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
          - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
  datasources.yaml: |
    apiVersion: 1
    datasources:
      - name: Prometheus
        type: prometheus
        access: proxy
        url: http://127.0.0.1:9090
        isDefault: true
        jsonData: {timeInterval: 5s}
  dashboards.yaml: |
    apiVersion: 1
    providers:
      - name: Weir
        type: file
        options: {path: /etc/dashboards}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: monitoring}
spec:
  selector:
    matchLabels: {app: monitoring}
  template:
    metadata:
      # Without a sidecar, its own calls stay off the dashboards.
      labels: {app: monitoring, weirmesh.io/inject: disabled}
    spec:
      serviceAccountName: monitoring
      containers:
        - name: prometheus
          # The release that Weir's tests run.
          image: docker.io/prom/prometheus:v2.34.0
          args: [--config.file=/etc/monitoring/prometheus.yaml, --storage.tsdb.path=/data, --web.listen-address=127.0.0.1:9090]
          volumeMounts:
            - {name: config, mountPath: /etc/monitoring}
            - {name: data, mountPath: /data}
        - name: grafana
          image: docker.io/grafana/grafana:12.3.1
          env: [{name: GF_AUTH_ANONYMOUS_ENABLED, value: "true"}]
          readinessProbe:
            httpGet: {path: /api/health, port: 3000}
            periodSeconds: 2
          volumeMounts:
            - {name: config, subPath: datasources.yaml, mountPath: /etc/grafana/provisioning/datasources/weir.yaml}
            - {name: config, subPath: dashboards.yaml, mountPath: /etc/grafana/provisioning/dashboards/weir.yaml}
            - {name: dashboards, mountPath: /etc/dashboards}
      volumes:
        - {name: config, configMap: {name: monitoring}}
        - {name: dashboards, configMap: {name: dashboards}}
        - {name: data, emptyDir: {}}
