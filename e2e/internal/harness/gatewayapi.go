package harness

import (
	"strings"
	"sync"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
)

// routeCRDs is held by the test that has them, since their removal takes every test's routes.
var routeCRDs sync.Mutex

// InstallRouteCRDs waits until no other test has Gateway API's HTTPRoute and GRPCRoute, and fails if the cluster
// has them all the same. They go, with every route, when remove is called or else when the test ends.
func (c *Cluster) InstallRouteCRDs(channel gatewayapi.Channel) (remove func()) {
	c.t.Helper()
	crds, err := gatewayapi.RouteCRDs(c.context(), channel)
	c.must(err)
	kubectl := func(args ...string) {
		c.t.Helper()
		c.output(strings.Join(crds, "\n---\n"), "kubectl", append(args, "--filename=-")...)
	}
	routeCRDs.Lock()
	unlock := sync.OnceFunc(routeCRDs.Unlock)
	c.t.Cleanup(unlock)
	kubectl("create")
	var removed bool
	remove = func() {
		if !removed { // or they may be another test's by now
			removed = true
			kubectl("delete", "--ignore-not-found")
			unlock()
		}
	}
	c.t.Cleanup(remove)
	kubectl("wait", "--for=condition=Established", "--timeout", Patience.String())
	return remove
}
