package dataplane

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
)

// The test is the pod's stream. Tests on a cluster have a real one, and the redirect.
func TestPodServesOnlyWithRulesAndACertificateAndShowsItsStream(t *testing.T) {
	pod, admin := startPod(t)
	root := testpki.NewRoot()
	credentials := func(uri string) endpoints.Credentials {
		return endpoints.Credentials{Certificate: root.Issue(uri, time.Hour).Certificate, Roots: []*x509.Certificate{root.Leaf}}
	}

	pod.onConnection(true)
	pod.onUpdate(endpoints.Update{})
	for _, line := range []string{"connected 1", "staleness_seconds 0", "updates_total 1"} {
		want(t, admin, "/metrics", 200, "\nweir_discovery_"+line+"\n")
	}
	pod.onInbound(&endpoints.Inbound{})
	pod.onCredentials(credentials("https://no.spiffe.test"))
	want(t, admin, "/serving", 503, "waiting for the controller")
	want(t, admin, "/ready", 503, "not ready")

	pod.onCredentials(credentials("spiffe://cluster.local/ns/shop/sa/web"))
	want(t, admin, "/ready", 200, "ready")
	want(t, admin, "/metrics", 200, "\nweir_certificate_expiration_timestamp_seconds ")

	pod.onConnection(false)
	want(t, admin, "/metrics", 200, "\nweir_discovery_connected 0\n")
	want(t, admin, "/serving", 200, "serving")
}
