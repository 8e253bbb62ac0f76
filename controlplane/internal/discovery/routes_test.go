package discovery

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/internal/routes"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

func TestRoutesGoOnlyToASidecarThatFollowsThem(t *testing.T) {
	f := newFixture(t)
	object := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal([]byte(`{kind: HTTPRoute, metadata: {namespace: shop, name: web},
		spec: {parentRefs: [{group: "", kind: Service, name: web}], rules: [{backendRefs: [{name: web, port: 80}]}]}}`), object))
	f.catalog.SetRoute(routes.HTTP, web, routes.New(routes.HTTP, object))
	f.setPods(1, partSize+1)

	f.sidecar().Subscribe(webAddr)
	first := next(t, f.updates)
	if got := first.Service.Routes; got == nil || got.Rules[0].Backends[0].Service != first.Service.ID || len(first.Added) != partSize+1 {
		t.Fatalf("an update in parts has %d endpoints and the routes %+v", len(first.Added), got)
	}
	f.setPods(1, 1)
	if got := next(t, f.updates).Service.Routes; got != first.Service.Routes {
		t.Errorf("a change of endpoints brings the routes %+v", got)
	}

	released, err := f.rawStream()
	must(t, err)
	must(t, released.Send(&discoveryv1.WatchRequest{Subscribe: []*discoveryv1.Subscription{{Id: 1, Address: discoveryv1.NewAddress(webAddr)}}}))
	var update *discoveryv1.Update
	for update == nil {
		response, err := released.Recv()
		must(t, err)
		update = response.GetUpdate()
	}
	if update.GetService().GetName() != "web" || update.GetRoutes() != nil || update.GetRoutesDigest() != nil {
		t.Errorf("a sidecar that states no capability is told %v", update)
	}
}
