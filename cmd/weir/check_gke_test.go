package main

import (
	"strconv"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/mesh"
)

func TestCheckWarnsOfAHealthPathThatGKECannotSee(t *testing.T) {
	const (
		name     = "GKE's Ingresses know their health paths\n"
		fine     = "ok       " + name
		hidden   = "warning  " + name + `         - Service shop/web, port 80: its pods' readiness probe has the path "/healthz"` + "\n         GKE cannot"
		configed = `cloud.google.com/backend-config: '{"ports": {"80": "%"}}'`
	)
	for title, c := range map[string]struct {
		class, annotation string
		probed            uint16
		want              string
	}{
		"no BackendConfig":        {"", "", 8080, hidden},
		"one with a path":         {"gce", strings.Replace(configed, "%", "path", 1), 8080, fine},
		"one without":             {"gce", strings.Replace(configed, "%", "cdn", 1), 8080, hidden},
		"one that does not exist": {"gce-internal", strings.Replace(configed, "%", "lost", 1), 8080, hidden},
		"another controller":      {"nginx", "", 8080, fine},
		"a probe of another port": {"", "", 9090, fine},
	} {
		t.Run(title, func(t *testing.T) {
			objects := shopWith(t, ranked)
			probes := mesh.Probes{"/probes/app/readiness": {Kind: mesh.ProbeHTTP, Port: c.probed, Path: "/healthz"}}
			objects["/version"] = `{"gitVersion": "v1.33.5-gke.1080000"}`
			objects["/api/v1/namespaces/shop/pods"] = toJSON(t, `{items: [{metadata: {namespace: shop, name: web-1, labels: {app: web}}, spec: {
  initContainers: [{name: weir-proxy, env: [{name: %s, value: %s}]}],
  containers: [{ports: [{name: http, containerPort: 8080}], readinessProbe: {httpGet: {path: /probes/app/readiness, port: 16020}}}]}}]}`,
				mesh.ProbesVariable, strconv.Quote(probes.String()))
			objects["/apis/networking.k8s.io/v1/namespaces/shop/ingresses"] = toJSON(t, `{items: [{
  metadata: {namespace: shop, annotations: {kubernetes.io/ingress.class: %q}},
  spec: {defaultBackend: {service: {name: web, port: {number: 80}}}, rules: [{}, {http: {paths: [{backend: {service: {name: web, port: {name: web}}}}]}}]}}]}`, c.class)
			objects["/api/v1/namespaces/shop/services/web"] = toJSON(t,
				"{metadata: {namespace: shop, name: web, annotations: {%s}}, spec: {selector: {app: web}, ports: [{name: web, port: 80, targetPort: http}]}}", c.annotation)
			objects["/apis/cloud.google.com/v1/namespaces/shop/backendconfigs/path"] = `{"spec": {"healthCheck": {"requestPath": "/healthz"}}}`
			objects["/apis/cloud.google.com/v1/namespaces/shop/backendconfigs/cdn"] = `{"spec": {"cdn": {"enabled": true}}}`
			serveObjects(t, objects)
			if got := execute(t, "", "weir", "check", "-n", "shop"); !strings.Contains(got.stdout, c.want) {
				t.Errorf("want %s\nin %+v", c.want, got)
			}
		})
	}
}
