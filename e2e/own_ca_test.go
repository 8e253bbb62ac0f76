//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/testenv"
)

func TestOwnCAGuideServesANewMeshAndARunningOne(t *testing.T) {
	// A new root signs after a quarter of this, and sidecars renew at half.
	const lifetime = 20 * time.Second
	testenv.NeedProgram(t, "openssl")
	c, guide, folder := harness.Connect(t), readText(t, "docs/guides/own-ca.md"), t.TempDir()
	if err := os.Symlink(harness.Path("charts"), filepath.Join(folder, "charts")); err != nil {
		t.Fatal(err)
	}
	find := func(pattern string) string {
		t.Helper()
		match := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(guide)
		if match == nil {
			t.Fatalf("the guide has nothing like %q", pattern)
		}
		return match[1]
	}
	step := func(heading string) string { return find(heading + "\n.*?```sh\n(.*?)```") }
	makeRoot, makeIssuer, upgrade, check := step("Make a root"), step("With OpenSSL"), step("Point Weir at it"), step("Check")
	forgetRoots := func() {
		c.Uninstall()
		c.System().Kubectl("delete", "secret", "weir-workload-ca", "weir-issuer", "--ignore-not-found")
	}
	t.Cleanup(c.Reinstall)
	t.Cleanup(forgetRoots)

	forgetRoots()
	c.Script(folder, makeRoot+makeIssuer+fmt.Sprintf("helm install weir charts/weir -n weir-system --set image.registry=%s,identity.lifetime=%s --set-string image.tag=%s --wait %s",
		harness.Registry, lifetime, harness.Tag, find("For a new mesh, .install[^`]*`(.*?)`")))
	if got := c.Script(folder, check); strings.Count(got, "Subject:") != 1 || !strings.Contains(got, "weir-root") {
		t.Errorf("a new mesh trusts %q, want weir-root alone", got)
	}

	ns := c.MeshedNamespace()
	// Every request opens a stream, so the first after each renewal takes a handshake. No retry hides one that fails.
	applyPolicy(ns, "handshakes", "targetRefs: [{name: server}], pool: {maxIdle: 0}, retries: {attempts: 0}")
	server, clients := ns.Server("server", 1), ns.Client("client")
	ns.AwaitReady()
	client := clients.Pod()
	stop := client.StartLoad(harness.Load{URL: server.URL("/"), Pause: 50 * time.Millisecond})
	awaitIssuer := func() {
		t.Helper()
		issuer, err := tls.LoadX509KeyPair(filepath.Join(folder, "tls.crt"), filepath.Join(folder, "tls.key"))
		if err != nil {
			t.Fatal(err)
		}
		c.Controller().AwaitReady()
		dialDiscovery(t, c, c.MeshedNamespace()).awaitChain("the guide's issuer to sign", func(chain []*x509.Certificate) error {
			return chain[0].CheckSignatureFrom(issuer.Leaf)
		})
	}
	awaitIssuer()
	c.Script(folder, makeIssuer)
	awaitIssuer()

	c.Script(folder, strings.TrimSpace(upgrade)+" "+find("To undo[^`]*`(.*?)`"))
	c.Controller().AwaitReady()
	awaitRenewal(t, lifetime, client, server.Pod())
	if got := c.Script(folder, check); !strings.Contains(got, "Weir root") {
		t.Errorf("after the undo the mesh trusts %q, want a root of its own", got)
	}

	c.Script(folder, makeRoot+makeIssuer+upgrade)
	awaitIssuer()
	awaitRenewal(t, lifetime, client, server.Pod())
	expectNoFailure(t, stop())
}
