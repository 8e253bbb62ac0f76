package authority

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/certs"
)

const (
	host     = "weir-controller.weir-system.svc"
	day      = 24 * time.Hour
	lifetime = 100 * day
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// renew takes the roots through the Secret's form, as a reconcile does.
func renew(t *testing.T, r certs.Roots, now time.Time) certs.Roots {
	t.Helper()
	r, err := rotation(lifetime).Renew(r, now)
	must(t, err)
	data, err := encodeRoots(r)
	must(t, err)
	r, err = decodeRoots(data)
	must(t, err)
	if again, err := rotation(lifetime).Renew(r, now); !again.Equal(r) || err != nil {
		t.Fatalf("a second renewal at %s changes the roots (error: %v)", now, err)
	}
	return r
}

func verify(t *testing.T, signer *certs.Root, trusted certs.Roots, now time.Time) {
	t.Helper()
	serving, err := issueServing(signer, host, now)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(trusted.Bundle())
	if _, err := serving.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: pool, CurrentTime: now}); err != nil {
		t.Fatalf("after %s: %v", now.Sub(start), err)
	}
}

func TestRotationToleratesClientsAndReplicasThatLag(t *testing.T) {
	const lag = 24 // days: just under a quarter of the lifetime
	var history []certs.Roots
	var current certs.Roots
	for d := range 350 {
		now := start.Add(time.Duration(d) * day)
		current = renew(t, current, now)
		history = append(history, current)
		then := max(d-lag, 0)
		verify(t, current.Signer(now), history[then], now)
		verify(t, history[then].Signer(start.Add(time.Duration(then)*day)), current, now)
		if len(current) > 2 {
			t.Fatalf("day %d has %d roots", d, len(current))
		}
	}
}

func TestLateRenewalStillOverlaps(t *testing.T) {
	old := renew(t, nil, start)
	now := start.Add(lifetime - 2*day)
	current := renew(t, old, now)
	verify(t, current.Signer(now), old, now)
	verify(t, current.Signer(now.Add(day)), current[1:], now.Add(day))
}

func TestShortRootIsLeftInTimeAfterTheLifetimeIsRaised(t *testing.T) {
	current, err := rotation(45*time.Second).Renew(nil, start)
	must(t, err)
	for now := start; now.Before(start.Add(time.Minute)); {
		current = renew(t, current, now)
		signer := current.Signer(now)
		now = now.Add(checkInterval(lifetime, signer.Leaf.NotAfter.Sub(now)))
		verify(t, signer, current, now)
	}
}

func TestExpiredRootsAreReplacedAtOnce(t *testing.T) {
	now := start.Add(3 * lifetime)
	current := renew(t, renew(t, nil, start), now)
	verify(t, current.Signer(now), current, now)
	if len(current) != 1 {
		t.Errorf("there are %d roots", len(current))
	}
}

func TestSecretIsReadAsSavedOrRefusedWithTheCause(t *testing.T) {
	dataOf := func(r certs.Roots) map[string][]byte {
		data, err := encodeRoots(r)
		must(t, err)
		return data
	}
	r := renew(t, nil, start)
	good := dataOf(r)
	windows := func(text []byte) []byte {
		return append([]byte("# a comment\r\n"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
	}
	if got, err := decodeRoots(map[string][]byte{certsKey: windows(good[certsKey]), keysKey: windows(good[keysKey])}); err != nil || !bytes.Equal(got.Bundle(), r.Bundle()) {
		t.Errorf("CRLF and a comment change the roots (error: %v)", err)
	}

	leaf, err := issueServing(&r[0], host, start)
	must(t, err)
	for cause, data := range map[string]map[string][]byte{
		"0 keys":                      {certsKey: good[certsKey]},
		"0 certificates":              {"tls.crt": good[certsKey], "tls.key": good[keysKey]},
		"does not match":              {certsKey: good[certsKey], keysKey: dataOf(renew(t, nil, start))[keysKey]},
		"not a certificate authority": dataOf(certs.Roots{{Certificate: leaf}}),
	} {
		if _, err := decodeRoots(data); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

// Replicas of release 0.1 share the Secret in an upgrade. They order the roots by
// expiry, and move to the next halfway between its making and the last one's expiry.
func TestSecretKeepsTheLayoutAndTheScheduleOfTheLastRelease(t *testing.T) {
	data := map[string][]byte{}
	for _, made := range []time.Time{start, start.Add(60 * day)} {
		root, err := certs.Issue(&x509.Certificate{NotBefore: made.Add(-time.Hour), NotAfter: made.Add(lifetime), BasicConstraintsValid: true, IsCA: true}, nil)
		must(t, err)
		key, err := x509.MarshalPKCS8PrivateKey(root.PrivateKey)
		must(t, err)
		data["ca.crt"] = append(data["ca.crt"], pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw})...)
		data["ca.key"] = append(data["ca.key"], pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	}
	stored, err := decodeRoots(data)
	must(t, err)
	handover := start.Add(80 * day)
	if stored.Signer(handover.Add(-time.Second)) != &stored[0] || stored.Signer(handover) != &stored[1] {
		t.Errorf("the second root signs from %s, want %s", stored[1].SignsFrom, handover)
	}
	written, err := encodeRoots(renew(t, stored, handover))
	if err != nil || !reflect.DeepEqual(written, data) {
		t.Errorf("the Secret is written back as %s (error: %v)", written, err)
	}
}
