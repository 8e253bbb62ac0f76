package harness

import (
	"strings"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
)

// InstallRouteCRDs fails if the cluster has Gateway API's HTTPRoute or GRPCRoute already, so only one test at a
// time may use them. They go, with every route, when remove is called or else when the test ends.
func (c *Cluster) InstallRouteCRDs(channel gatewayapi.Channel) (remove func()) {
	c.t.Helper()
	crds, err := gatewayapi.RouteCRDs(c.context(), channel)
	c.must(err)
	kubectl := func(args ...string) {
		c.t.Helper()
		c.output(strings.Join(crds, "\n---\n"), "kubectl", append(args, "--filename=-")...)
	}
	kubectl("create")
	remove = func() { kubectl("delete", "--ignore-not-found") }
	c.t.Cleanup(remove)
	kubectl("wait", "--for=condition=Established", "--timeout", Patience.String())
	return remove
}
