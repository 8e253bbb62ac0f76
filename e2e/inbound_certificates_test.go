//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/testpki"
)

// meshRoot lets a test sign what the controller never would.
func (v *inboundEnv) meshRoot() testpki.Pair {
	v.t.Helper()
	secret, err := v.c.API.CoreV1().Secrets(harness.SystemNamespace).Get(v.t.Context(), "weir-workload-ca", metav1.GetOptions{})
	if err != nil {
		v.t.Fatal(err)
	}
	var roots []struct{ Certificate, Key []byte }
	if err := json.Unmarshal(secret.Data["roots.json"], &roots); err != nil {
		v.t.Fatal(err)
	}
	newest := roots[len(roots)-1]
	leaf, leafErr := x509.ParseCertificate(newest.Certificate)
	key, keyErr := x509.ParsePKCS8PrivateKey(newest.Key)
	if err := errors.Join(leafErr, keyErr); err != nil {
		v.t.Fatal(err)
	}
	return testpki.Pair{Certificate: tls.Certificate{Leaf: leaf, PrivateKey: key}}
}

func (v *inboundEnv) identity(account string) string {
	return "spiffe://cluster.local/ns/" + v.Name + "/sa/" + account
}

func badCallers(v *inboundEnv) {
	root, id := v.meshRoot(), v.identity("client")
	call := func(pair testpki.Pair) wire.Outcome {
		return v.stranger.Dial(harness.Dial{Address: at(v.server.Status.PodIP, wire.TrafficPort), Send: lastRequest, AsSidecar: pair.PEM()})[0]
	}
	if got := call(root.Issue(id, time.Hour)); !strings.Contains(got.Received, "200 OK") {
		v.t.Fatalf("a good certificate got %+v", got)
	}
	served := v.server.Stats().Requests
	for cause, pair := range map[string]testpki.Pair{
		"untrusted_certificate": testpki.NewRoot().Issue(id, time.Hour),
		"expired_certificate":   root.Issue(id, -time.Minute),
	} {
		if got := call(pair); got.Received != "" || !strings.Contains(string(got.End), "bad certificate") {
			v.t.Errorf("%s got %+v", cause, got)
		}
		v.expectRefusal(v.server, inbound(wire.TrafficPort, cause), "x509", v.stranger.Status.PodIP)
	}
	if now := v.server.Stats().Requests; now != served {
		v.t.Errorf("%d of their requests were served", now-served)
	}
}

// The controller names the impostor's own account for each of its ports.
func badServers(v *inboundEnv) {
	root, id := v.meshRoot(), v.identity("default")
	cases := []struct {
		pair          testpki.Pair
		answer, cause string
	}{
		{root.Issue(id, time.Hour), "200 OK", ""},
		{root.Issue(v.identity("other"), time.Hour), "for another identity", "wrong_identity"},
		{testpki.NewRoot().Issue(id, time.Hour), "not from a trusted authority", "untrusted_certificate"},
		{root.Issue(id, -time.Minute), "has expired", "expired_certificate"},
	}
	const firstPort = 9000
	args, ports := []string{"impersonate"}, []string{}
	for i, c := range cases {
		args = append(args, fmt.Sprintf(":%d=%s", firstPort+i, c.pair.PEM()))
		ports = append(ports, fmt.Sprintf("{name: p%d, port: %d, appProtocol: http}", i, firstPort+i))
	}
	v.StartPod("impostor", harness.WithArgs(args...), harness.WithNetAdmin())
	applyService(v.Namespace, "impostor", "selector: {app: impostor}, ports: ["+strings.Join(ports, ", ")+"]")
	v.Pod("impostor").Exec("weir-testapp", "unredirect")
	for i, c := range cases {
		awaitAnswer(v.t, v.client, request(at("impostor", firstPort+i)), c.answer)
		if c.cause != "" {
			v.expectRefusal(v.client, harness.Labels{"service": "impostor", "port": fmt.Sprint(firstPort + i), "cause": c.cause})
		}
	}
}
