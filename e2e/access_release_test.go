//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

func TestReleasedSidecarAndControllerLetNoRequestPastRules(t *testing.T) {
	c := harness.Connect(t)
	ns := installReleased(t, c)
	server := ns.Server("server", 1)
	startAsAccount(ns, "storefront")
	startAsAccount(ns, "monitor")
	ns.AwaitReady()
	storefront, monitor, weir := ns.Pod("storefront"), ns.Pod("monitor"), buildCLI(t, ns.Name)
	// With no agent, the way back is one step.
	c.Helm("upgrade", harness.Release, harness.Path("charts/weir"), "-n", harness.SystemNamespace,
		"--reset-then-reuse-values", "--set-string", "image.tag="+harness.Tag, "--set", "redirect.mode=InitContainer", "--wait")
	c.Controller().AwaitReady()

	const served, refused, denied = "200 OK", "does not allow this caller\n", "this method and path"
	const list = "serviceAccounts: [{name: storefront}], rules: [{serviceAccounts: [{name: monitor}], http: [{path: /health}]}]"
	health, admin := requestLine("server:80", "GET /health"), requestLine("server:80", "GET /admin")
	old := server.Pod()
	governPods(ns, "server", "ports: [8080], allow: {mode: Audit, "+list+"}")
	harness.Eventually(t, "the released sidecar to audit the monitor", func() error {
		expectAnswer(t, monitor, admin, served)
		if old.Metrics().Sum("weir_audited_callers_total", inbound(wire.TrafficPort, "")) == 0 {
			return errors.New("it has counted none")
		}
		return nil
	})

	governPods(ns, "server", "ports: [8080], allow: {"+list+"}")
	awaitAnswer(t, storefront, admin, refused)
	expectAnswer(t, monitor, health, refused)
	const why = `port 8080.* refuses every caller: the sidecar is too old for allow.rules$`
	weir.expect(t, "inbound "+old.Name, 0, why)
	weir.expect(t, "check", 3, `^failed +Sidecars can enforce their pods' rules$`, why)

	server.Restart()
	server.AwaitReady()
	awaitAnswer(t, monitor, health, served)
	expectAnswer(t, monitor, admin, denied)

	c.Helm("rollback", harness.Release, "1", "-n", harness.SystemNamespace, "--wait")
	awaitAnswer(t, monitor, health, refused)
	expectAnswer(t, monitor, admin, refused)
	expectAnswer(t, storefront, admin, served)
}
