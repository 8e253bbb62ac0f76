//go:build e2e

package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weirmesh/weir/e2e/internal/harness"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/testpki"
)

// sign asks for a certificate, and names the given identities.
func (d *discoveryCaller) sign(token string, identities ...*url.URL) ([]*x509.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{URIs: identities}, key)
	if err != nil {
		return nil, err
	}
	ctx := metadata.AppendToOutgoingContext(d.t.Context(), "authorization", "Bearer "+token)
	reply, err := d.client.Sign(ctx, &discoveryv1.SignRequest{CertificateRequest: request})
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificates(slices.Concat(reply.GetChain()...))
}

// awaitChain returns the first chain that the controller signs and check accepts.
func (d *discoveryCaller) awaitChain(what string, check func([]*x509.Certificate) error) (chain []*x509.Certificate) {
	d.t.Helper()
	token := d.token(inject.TokenAudience, true)
	harness.Eventually(d.t, what, func() (err error) {
		chain, err = d.sign(token)
		if err != nil {
			return err
		}
		return check(chain)
	})
	return chain
}

// controllerSeries returns the values that the replicas give a series.
func controllerSeries(t *testing.T, c *harness.Cluster, series string) (values []string) {
	t.Helper()
	for _, pod := range c.Controller().Pods() {
		text, err := c.API.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, "8080", "/metrics", nil).DoRaw(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			if value, ok := strings.CutPrefix(line, series); ok {
				values = append(values, strings.TrimSpace(value))
			}
		}
	}
	return values
}

func TestPodGetsItsOwnIdentityAndNoOther(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	caller := dialDiscovery(t, c, ns)
	own := "spiffe://cluster.local/ns/" + ns.Name + "/sa/default"
	leaf := caller.awaitChain("a certificate", func([]*x509.Certificate) error { return nil })[0]
	if left := time.Until(leaf.NotAfter); fmt.Sprint(leaf.URIs) != "["+own+"]" || left.Round(time.Hour) != 24*time.Hour {
		t.Errorf("the certificate is for %v, and lasts %s", leaf.URIs, left)
	}

	expectRefusal := func(err error, code codes.Code, reason, cause string) {
		t.Helper()
		if status.Code(err) != code || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s with %q", err, code, cause)
		}
		if got := controllerSeries(t, c, `weir_controller_refusals_total{call="certificate",reason="`+reason+`"}`); len(got) == 0 {
			t.Errorf("no replica has counted %s", reason)
		}
		harness.Eventually(t, "the log to explain "+reason, func() error {
			logs := c.System().Kubectl("logs", "--selector", "app.kubernetes.io/name=weir", "--tail", "-1")
			if !strings.Contains(logs, `"call":"certificate","reason":"`+reason) {
				return fmt.Errorf("its %d bytes do not", len(logs))
			}
			return nil
		})
	}
	_, err := caller.sign(caller.token("vault", true))
	expectRefusal(err, codes.Unauthenticated, "bad_token", "audience")
	_, err = caller.sign(caller.token(inject.TokenAudience, true), &url.URL{Scheme: "spiffe", Host: "cluster.local", Path: "/ns/" + ns.Name + "/sa/other"})
	expectRefusal(err, codes.PermissionDenied, "wrong_identity", "its token proves "+own)
}

// supplyIssuer writes a new root and an issuer below it to the operator's Secret.
func supplyIssuer(c *harness.Cluster) (issuer *x509.Certificate) {
	root := testpki.NewRoot()
	pair := root.NewIssuer(time.Hour)
	c.System().Apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: issuer}, stringData: {ca.crt: %q, tls.crt: %q, tls.key: %q}}",
		root.CertPEM(), pair.CertPEM(), pair.KeyPEM()))
	return pair.Leaf
}

// awaitChanges waits until a value has changed so many times.
func awaitChanges(t *testing.T, what string, times int, read func() string) {
	t.Helper()
	seen := map[string]bool{}
	harness.Eventually(t, fmt.Sprintf("%s to change %d times", what, times), func() error {
		seen[read()] = true
		if len(seen) <= times {
			return fmt.Errorf("it has been %v", seen)
		}
		return nil
	})
}

// awaitRenewal waits until each pod's sidecar has a certificate that is signed from now on.
func awaitRenewal(t *testing.T, lifetime time.Duration, pods ...*harness.Pod) {
	t.Helper()
	after := float64(time.Now().Add(lifetime).Unix())
	harness.Eventually(t, "the sidecars to renew", func() error {
		for _, pod := range pods {
			if got := pod.Metrics().Sum("weir_certificate_expiration_timestamp_seconds", nil); got < after {
				return fmt.Errorf("the certificate of %s expires at %v, before %v", pod.Name, got, after)
			}
		}
		return nil
	})
}

// One test has every rotation, because each upgrade of the chart takes long.
func TestEveryCertificateRotatesUnderLoadWithNoFailedRequest(t *testing.T) {
	const lifetime = 12 * time.Second
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	// The pods of later tests must not start with a root that is about to expire.
	t.Cleanup(func() {
		c.System().Kubectl("delete", "secret", "weir-controller-ca", "weir-workload-ca", "issuer", "--wait=false")
		c.MeshedNamespace()
	})
	issuer := supplyIssuer(c)
	upgradeChart(t, c, fmt.Sprintf("controller.rootLifetime=1m,identity.issuerSecret=issuer,identity.lifetime=%s,identity.rootLifetime=%s", lifetime, 4*lifetime))

	// Every request opens a stream, so the first after each renewal takes a handshake. No retry hides one that fails.
	applyPolicy(ns, "handshakes", "targetRefs: [{name: server}], pool: {maxIdle: 0}, retries: {attempts: 0}")
	server, clients := ns.Server("server", 1), ns.Client("client")
	caller := dialDiscovery(t, c, ns)
	ns.AwaitReady()
	client := clients.Pod()
	stop := client.StartLoad(harness.Load{URL: server.URL("/"), Pause: 50 * time.Millisecond})

	signedByIssuer := func(chain []*x509.Certificate) error { return chain[0].CheckSignatureFrom(issuer) }
	caller.awaitChain("the operator's issuer to sign", signedByIssuer)
	issuer = supplyIssuer(c)
	caller.awaitChain("the operator's next issuer, of another root, to sign", signedByIssuer)
	awaitRenewal(t, lifetime, client, server.Pod())

	setChartValues(c, "identity.issuerSecret=")
	replicas := harness.Names(c.Controller().Pods())
	awaitOwnRoot := replaceControllerRoot(t, c, ns)
	defer keepAdmitting(t, c, ns.Name)()
	awaitChanges(t, "the root of sidecars", 2, func() string {
		return controllerSeries(t, c, `weir_controller_certificate_expiration_timestamp_seconds{certificate="workload_root"}`)[0]
	})
	awaitRenewal(t, lifetime, client, server.Pod())
	awaitOwnRoot()

	report := stop()
	metrics := client.Metrics()
	streams, faults := metrics.Sum("weir_tls_connections_total", toServer(ns, nil)), metrics.Sum("weir_errors_total", nil)
	handshakes := metrics.Sum("weir_tls_handshakes_total", toServer(ns, nil))
	t.Logf("%d requests took %v handshakes", report.Requests, handshakes)
	if report.Failed() > 0 || faults > 0 || int(streams) < report.Requests || handshakes < 3 {
		t.Errorf("got %+v, with %v streams, %v handshakes and %v errors in the sidecar", report, streams, handshakes, faults)
	}
	caller = dialDiscovery(t, c, c.MeshedNamespace())
	if _, err := caller.open(caller.token(inject.TokenAudience, true)); err != nil {
		t.Errorf("a new stream fails: %v", err)
	}
	for _, pod := range c.Controller().Pods() {
		if !slices.Contains(replicas, pod.Name) || pod.Status.ContainerStatuses[0].RestartCount > 0 {
			t.Errorf("%s has restarted", pod.Name)
		}
	}
}

// replaceControllerRoot deletes the Secret of the controller's own certificate.
// await returns once the root that replaced it has been rotated out in its turn.
func replaceControllerRoot(t *testing.T, c *harness.Cluster, ns *harness.Namespace) (await func()) {
	t.Helper()
	c.System().Kubectl("delete", "secret", "weir-controller-ca", "--wait=false")
	block, _ := pem.Decode(awaitTrust(t, c, ns.Name))
	c.MeshedNamespace() // waits for the API server to trust the new root
	return func() {
		t.Helper()
		harness.Eventually(t, "the controller's first root to be dropped", func() error {
			if roots := awaitTrust(t, c, ns.Name); bytes.Contains(roots, pem.EncodeToMemory(block)) {
				return fmt.Errorf("it is still among %s", roots)
			}
			return nil
		})
	}
}
