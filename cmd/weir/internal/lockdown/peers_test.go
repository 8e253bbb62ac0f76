package lockdown

import (
	"errors"
	"net/netip"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/edges/edgestest"
	"github.com/weirmesh/weir/internal/debugapi"
)

func (w *world) route(t *testing.T, spec string) {
	t.Helper()
	var route Route
	if err := yaml.Unmarshal([]byte("{kind: HTTPRoute, metadata: {namespace: shop, name: split}, spec: {"+spec+"}}"), &route); err != nil {
		t.Fatal(err)
	}
	w.objects.Routes = append(w.objects.Routes, route)
}

func TestEveryWorkloadBehindAServiceAdmitsItsCaller(t *testing.T) {
	type scene struct {
		*world
		web, blue, green *pod
		api, onlyBlue    debugapi.ServiceID
		filter           edges.Filter
	}
	for name, c := range map[string]struct {
		change      func(s *scene)
		want, warns string
	}{
		"it called the Service": {func(s *scene) {
			s.web.Calls(debugapi.OutboundEdge{Service: s.api, Secured: edgestest.Used(1)})
		}, "web-1", ""},
		"only the other is chosen": {func(s *scene) { s.filter.Only = edgestest.Pattern(t, "api-green") }, "web-1", "may have called svc/api"},
		"the first is excluded":    {func(s *scene) { s.filter.Exclude = []edges.Pattern{edgestest.Pattern(t, "api-blue")} }, "web-1", "may have called svc/api"},
		"the caller is excluded":   {func(s *scene) { s.filter.Exclude = []edges.Pattern{edgestest.Pattern(t, "web")} }, "", ""},
		"it called another": {func(s *scene) {
			s.web.Calls(debugapi.OutboundEdge{Service: s.onlyBlue, Secured: edgestest.Used(1)})
		}, "", ""},
		"it has no sidecar": {func(s *scene) {
			s.web.Spec.InitContainers, s.blue.Seen.Inbound = nil, nil
			s.blue.Serves(8080, s.web, 1)
		}, "web-1", "may have called svc/api"},
		"the one that it reached has no sidecar": {func(s *scene) {
			s.blue.Spec.InitContainers = nil
			s.web.Calls(debugapi.OutboundEdge{Service: s.api, Plaintext: edgestest.Used(1), PlaintextEndpoints: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.2:8080")}})
		}, "web-1", ""},
		"the pod that it reached is gone": {func(s *scene) {
			s.blue.Seen.Inbound = nil
			s.web.Calls(debugapi.OutboundEdge{Service: s.api, Secured: edgestest.Used(1)})
		}, "web-1", ""},
		"it was refused": {func(s *scene) {
			s.blue.Seen.Inbound = nil
			s.blue.Refuses(8080, s.web, "earlier")
			s.web.Calls(debugapi.OutboundEdge{Service: s.api, Secured: edgestest.Used(1)})
		}, "", ""},
		"the other refuses it now": {func(s *scene) {
			s.policy(t, "green", "podSelector: {matchLabels: {track: green}}, allow: {}")
		}, "", ""},
		"only an earlier policy knows of it": {func(s *scene) {
			s.lockDown(t, edges.Filter{Only: edgestest.Pattern(t, "api-blue")}, Options{})
			s.blue.Seen.Inbound = nil
		}, "web-1", ""},
		"a route splits its calls": {func(s *scene) {
			s.Service("shop/api-green", map[string]string{"track": "green"})
			s.Services = s.Services[1:]
			s.route(t, "rules: [{backendRefs: [{name: api-blue, port: 80, weight: 99}, {name: api-green, port: 80, weight: 1}]}]")
			s.web.Calls(debugapi.OutboundEdge{Service: s.onlyBlue, Secured: edgestest.Used(1)})
		}, "web-1", "may have called httproute/split"},
		"a route has the other under another rule": {func(s *scene) {
			s.Service("shop/api-green", map[string]string{"track": "green"})
			s.Services = s.Services[1:]
			s.route(t, "rules: [{backendRefs: [{name: api-blue, port: 80}]}, {backendRefs: [{name: api-green, port: 80}]}]")
		}, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := &scene{world: &world{}}
			s.web, s.blue, s.green = s.meshed("shop/web", "10.0.0.1"), s.track("api", "blue", "10.0.0.2"), s.track("api", "green", "10.0.0.3")
			s.api, s.onlyBlue = s.Service("shop/api", map[string]string{"app": "api"}), s.Service("shop/api-blue", map[string]string{"track": "blue"})
			s.blue.Serves(8080, s.web, 1)
			c.change(s)
			said := s.lockDown(t, s.filter, Options{})
			if expectSaid(t, said, c.warns); c.warns == "" && said != "" {
				t.Errorf("it warns: %s", said)
			}
			s.expectCallers(t, s.green, c.want)
		})
	}
}

func TestWorkloadGetsNoPolicyIfAnotherBehindItsServiceMayHideACaller(t *testing.T) {
	w := &world{}
	w.track("api", "blue", "10.0.0.2").Err = errors.New("no answer")
	w.track("api", "green", "10.0.0.3")
	w.Service("shop/api", map[string]string{"app": "api"})
	expectSaid(t, w.lockDown(t, edges.Filter{}, Options{}), "deploy/api-green gets no policy: shop/api-blue-2 could not be read")
}

func TestRouteOfAnotherNamespaceWidensNoList(t *testing.T) {
	w := &world{}
	web, public, pay := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/public", "10.0.0.2"), w.meshed("shop/pay", "10.0.0.3")
	w.Service("shop/public", map[string]string{"app": "public"})
	w.Service("shop/pay", map[string]string{"app": "pay"})
	public.Serves(8080, web, 1)
	w.route(t, "rules: [{backendRefs: [{namespace: shop, name: public, port: 80}, {namespace: shop, name: pay, port: 80}]}]")
	w.objects.Routes[0].Metadata.Namespace = "guest"
	w.lockDown(t, edges.Filter{}, Options{})
	w.expectCallers(t, pay, "")
}

func TestWorkloadThatJoinsAServiceLaterIsWarnedOfItsPeersCallers(t *testing.T) {
	w := &world{}
	nightly, blue := w.meshed("ops/nightly", "10.0.0.1"), w.track("api", "blue", "10.0.0.2")
	w.track("api", "green", "10.0.0.3")
	w.Service("shop/api", map[string]string{"track": "blue"})
	blue.Serves(8080, nightly, 1)
	w.lockDown(t, edges.Filter{}, Options{Audit: true})
	w.Services[0].Spec.Selector, blue.Seen.Inbound = map[string]string{"app": "api"}, nil
	expectSaid(t, w.lockDown(t, edges.Filter{}, Options{}), "Port 8080 refuses ops/sa/nightly, which InboundPolicy api-blue-deploy-8080 lists")
}

func TestNewPeerTakesANamespaceThatWasAddedByHand(t *testing.T) {
	w := &world{}
	web, blue := w.meshed("shop/web", "10.0.0.1"), w.track("api", "blue", "10.0.0.2")
	w.meshed("ops/monitor", "10.0.0.4")
	w.Service("shop/api", map[string]string{"app": "api"})
	blue.Serves(8080, web, 1)
	w.lockDown(t, edges.Filter{}, Options{})
	w.objects.Policies[0].Spec.Allow.Namespaces = append(w.objects.Policies[0].Spec.Allow.Namespaces, "ops")
	green := w.track("api", "green", "10.0.0.3")
	w.lockDown(t, edges.Filter{}, Options{})
	w.expectCallers(t, green, "web-1 monitor-4")
}
