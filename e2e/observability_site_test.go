//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// A site is the traffic for the panels of routes, callers and encryption, and for the map:
//
//	client ──── rule "home", and half of "trial" ───▶ web ◀── denied ── stranger
//	   └─────── the other half, which fails ──▶ legacy ─┘ plaintext
//
// The client also makes a TCP connection to legacy, through the Service raw.
type site struct {
	ns                            *harness.Namespace
	web, legacy, client, stranger *harness.Pod
}

// The requests of one visit.
const homeRequests, trialRequests, plaintextRequests, deniedRequests = 10, 60, 7, 5

// configure returns once the route and the policy are in force.
func (s site) configure(t *testing.T) {
	// To detect the protocol, a sidecar dials for a caller that is slow to speak, which would be one more denial.
	s.ns.Kubectl("patch", "service", "web", "--patch", `{"spec": {"ports": [{"port": 80, "appProtocol": "http"}]}}`)
	s.ns.Apply(fmt.Sprintf(`{apiVersion: v1, kind: List, items: [
		{apiVersion: v1, kind: Service, metadata: {name: raw}, spec: {selector: {app: legacy}, ports: [{port: 80, targetPort: %d, appProtocol: tcp}]}},
		{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web}, spec: {
			parentRefs: [{group: "", kind: Service, name: web}],
			rules: [
				{name: trial, matches: [{headers: [{name: trial, value: "yes"}]}], backendRefs: [{name: web, port: 80}, {name: legacy, port: 80}]},
				{name: home, backendRefs: [{name: web, port: 80}]}]}},
		{apiVersion: weirmesh.io/v1alpha1, kind: InboundPolicy, metadata: {name: web}, spec: {
			podSelector: {matchLabels: {app: web}}, allow: {serviceAccounts: [{name: client}], cidrs: [%q]}}}]}`,
		wire.TrafficPort, s.legacy.Status.PodIP+"/32"))
	s.legacy.Behave("status=500")
	harness.Eventually(t, "the route and the policy", func() error {
		trial, refused := s.client.Load(s.trial()), s.stranger.Load(harness.Load{URL: s.web.URL("/"), Requests: 1})
		if trial.Failed() == 0 || refused.ByStatus[http.StatusForbidden] == 0 {
			return fmt.Errorf("the client got %v, and the stranger %v", trial, refused)
		}
		return nil
	})
}

func (s site) trial() harness.Load {
	return harness.Load{URL: "http://web/", Header: "trial: yes", Requests: trialRequests}
}

// visit returns how many requests the route sent to legacy.
func (s site) visit(t *testing.T) (toLegacy float64) {
	t.Helper()
	expectNoFailure(t, s.client.Load(harness.Load{URL: "http://web/", Requests: homeRequests}))
	expectNoFailure(t, s.legacy.Load(harness.Load{URL: "http://web/", Requests: plaintextRequests}))
	trial, refused := s.client.Load(s.trial()), s.stranger.Load(harness.Load{URL: s.web.URL("/"), Requests: deniedRequests})
	s.client.Load(harness.Load{URL: "http://raw/", Requests: 1})
	failed := trial.ByStatus[http.StatusInternalServerError]
	if failed != trial.Failed() || refused.ByStatus[http.StatusForbidden] != deniedRequests {
		t.Fatalf("the client got %v, and the stranger %v", trial, refused)
	}
	return float64(failed)
}

// expectShown is for a view that has one visit in its time, and another before.
func (s site) expectShown(v view, toLegacy float64) error {
	type labels = model.LabelSet
	named := func(name string) model.LabelValue { return model.LabelValue(s.ns.Name + "/" + name) }
	const rounding = 1e-9
	web, fromClient, split := v.with("workload", "web"), homeRequests+trialRequests-toLegacy, toLegacy/trialRequests
	denials := s.web.Metrics().Sum("weir_errors_total", harness.Labels{"cause": "denied"})
	secured, plaintext := s.connections("inbound", "weir_tls_connections_total"), 2.0 // one for each visit
	sent := s.client.Metrics()
	dialled := sent.Sum("weir_dials_total", harness.Labels{"service": "legacy"}) + sent.Sum("weir_dials_total", harness.Labels{"service": "raw"})
	securedOut := s.connections("outbound", "weir_tls_connections_total")
	exactly := func(name string, l labels, want float64) error {
		return v.expect(name, l, want-rounding, want+rounding)
	}
	return errors.Join(
		v.expectCount("weir-routes/Requests by rule/A", labels{"service": "web", "rule": "home"}, homeRequests),
		v.expectCount("weir-routes/Requests by rule/A", labels{"route": "HTTPRoute " + named("web"), "rule": "trial"}, trialRequests),
		v.expect("weir-routes/Failures by rule/A", labels{"rule": "trial"}, split*0.95, split*1.05),
		v.expect("weir-routes/Split/A", labels{"backend": named("legacy:80"), "backend_service": "legacy"}, split*0.95, split*1.05),
		exactly("weir-routes/Split/A", labels{"rule": "home"}, 1),
		exactly("weir-routes/Failures by backend/A", labels{"backend_service": "legacy"}, 1),
		exactly("weir-routes/Failures by backend/A", labels{"backend_service": "web"}, 0),

		web.expectCount("weir-callers/Requests by caller/A", labels{"caller": named("client")}, fromClient),
		web.expectCount("weir-callers/Requests by caller/A", labels{"caller": "(unmeshed)"}, plaintextRequests),
		web.expectCount("weir-callers/Denials/A", nil, deniedRequests),
		web.expectCount("weir-callers/Denials by caller/A", labels{"caller": named("server"), "cause": "denied"}, deniedRequests),
		web.expectCount("weir-callers/Weir's errors by workload/A", labels{"workload": "web", "cause": "denied"}, deniedRequests),
		exactly("weir-callers/Who has been denied/A", labels{"workload": "web", "caller": named("server"), "caller_account": "default"}, denials),
		v.with("workload", "server").expectCount("weir-callers/Denials/A", nil, 0),

		exactly("weir-encryption/Encrypted, inbound/A", nil, secured/(secured+plaintext)),
		exactly("weir-encryption/Encrypted, outbound/A", nil, securedOut/(securedOut+dialled)),
		exactly("weir-encryption/Workloads that took plaintext/A", nil, plaintext),
		exactly("weir-encryption/Workloads that took plaintext/A", labels{"workload": "web"}, plaintext),
		exactly("weir-encryption/Workloads that sent plaintext/A", nil, dialled),
		exactly("weir-encryption/Workloads that sent plaintext/A", labels{"workload": "client", "destination": named("raw")}, 2),
		v.expectCount("weir-encryption/New plaintext connections, outbound/A", labels{"destination": named("raw")}, 1),
		v.expectCount("weir-encryption/Plaintext requests, inbound/A", nil, plaintextRequests),

		v.expectCount("weir-overview/Service map/B", labels{"source": named("client"), "target": named("web"), "color": "gray"}, fromClient),
		v.expectCount("weir-overview/Service map/B", labels{"source": "(unmeshed)", "target": named("web"), "color": "orange"}, plaintextRequests),
		v.expectCount("weir-overview/Service map/B", labels{"source": named("client"), "target": named("legacy (Service)"), "color": "orange"}, toLegacy),
		exactly("weir-overview/Service map/B", labels{"source": named("client"), "target": named("raw (Service)")}, 0),
		v.expectCount("weir-overview/Service map/A", labels{"title": "legacy (Service)", "color": "red"}, toLegacy),
		v.expect("weir-overview/Service map/A", labels{"title": "web", "color": "green"}, rounding, 100),
	)
}

// connections adds up a count over the namespace's sidecars.
func (s site) connections(direction, metric string) (sum float64) {
	for _, pod := range s.ns.Pods("weirmesh.io/injected=true") {
		sum += pod.Metrics().Sum(metric, harness.Labels{"direction": direction})
	}
	return sum
}
