package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"

	"github.com/weirmesh/weir/controlplane/internal/certs"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
)

const day = 24 * time.Hour

var (
	id       = spiffeid.RequireFromString("spiffe://example.test/ns/shop/sa/till")
	defaults = Config{TrustDomain: id.TrustDomain(), Lifetime: day, RootLifetime: 365 * day}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// installation is the Secret and the clock that replicas share.
type installation struct {
	t      *testing.T
	now    time.Time
	secret map[string][]byte
}

func install(t *testing.T) *installation { return &installation{t: t, now: time.Now().Round(0)} }

func (in *installation) replica(config Config) *Authority {
	a, err := New(config, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "expiry"}, []string{"certificate"}))
	must(in.t, err)
	return a
}

// sync does what the leader's reconcile does, and reports whether that wrote the Secret.
func (in *installation) sync(a *Authority) (wrote bool) {
	in.t.Helper()
	stored, err := decodeRoots(in.secret)
	must(in.t, err)
	wanted, err := a.plan(stored, in.now)
	must(in.t, err)
	data, err := encodeRoots(wanted)
	must(in.t, err)
	wrote = !slices.Equal(data[rootsKey], in.secret[rootsKey])
	in.secret = data
	must(in.t, a.adopt(wanted, in.now))
	return wrote
}

// workload has the longest name that there can be.
var workload = endpoints.Workload{Kind: "Deployment", Name: strings.Repeat("w", 253)}

func (in *installation) sign(a *Authority) []*x509.Certificate {
	in.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(in.t, err)
	ders, err := a.Sign(id.URL(), workload, key.Public(), in.now)
	must(in.t, err)
	chain, err := x509.ParseCertificates(slices.Concat(ders...))
	must(in.t, err)
	if got := chain[0].Subject.String(); got != "CN="+workload.Name+",OU="+workload.Kind {
		in.t.Fatalf("the subject is %s", got)
	}
	for _, issuer := range chain[1:] {
		if chain[0].NotAfter.After(issuer.NotAfter) {
			in.t.Fatalf("the certificate ends at %s, after its issuer", chain[0].NotAfter)
		}
	}
	return chain
}

func (in *installation) roots(a *Authority) []*x509.Certificate {
	ders, _ := a.Roots()
	roots, err := x509.ParseCertificates(slices.Concat(ders...))
	must(in.t, err)
	return roots
}

// verify checks a chain as a sidecar does, and returns its root.
func (in *installation) verify(chain, roots []*x509.Certificate) *x509.Certificate {
	in.t.Helper()
	got, paths, err := x509svid.Verify(chain, x509bundle.FromX509Authorities(id.TrustDomain(), roots), x509svid.WithTime(in.now))
	if err != nil || got != id {
		in.t.Fatalf("at %s the chain proves %s: %v", in.now, got, err)
	}
	return paths[0][len(paths[0])-1]
}

// supply gives a replica the operator's issuer.
func (in *installation) supply(a *Authority, root, issuer testpki.Pair) {
	var err error
	a.supplied, err = parseSupplied(secretOf(root, issuer), in.now, &a.config)
	must(in.t, err)
	in.sync(a)
}

func secretOf(root, issuer testpki.Pair) map[string][]byte {
	return map[string][]byte{"ca.crt": []byte(root.CertPEM()), "tls.crt": []byte(issuer.CertPEM()), "tls.key": []byte(issuer.KeyPEM())}
}

func TestInstallationLeftAloneRenewsEverythingWithOverlap(t *testing.T) {
	const steps, lag = 8, 2 * 8 // in a day; and of a sidecar's roots, which is under a quarter of their lifetime
	in := install(t)
	config := defaults
	config.RootLifetime = 10 * day
	a, b := in.replica(config), in.replica(config)
	var chains, trusted [][]*x509.Certificate
	issuers, signers := map[string]bool{}, map[string]bool{}
	for step := range 25 * steps {
		in.sync(a)
		if byB, byA := in.sync(b), in.sync(a); byB || byA {
			t.Fatalf("a second look at step %d writes the Secret", step)
		}
		chain := in.sign([]*Authority{a, b}[step%2])
		chains, trusted = append(chains, chain), append(trusted, in.roots(a))
		signers[string(in.verify(chain, trusted[max(0, step-lag)]).Raw)], issuers[string(chain[1].Raw)] = true, true
		in.verify(chains[max(0, step-steps+1)], trusted[step]) // the oldest that has not expired
		if life := chain[0].NotAfter.Sub(in.now); life.Round(time.Minute) != day || len(trusted[step]) > 2 {
			t.Fatalf("at step %d a certificate lasts %s, and there are %d roots", step, life, len(trusted[step]))
		}
		in.now = in.now.Add(day / steps)
	}
	if len(signers) < 4 || len(issuers) <= 2*len(signers) {
		t.Errorf("%d roots and %d issuers have signed", len(signers), len(issuers))
	}
	var expiry dto.Metric
	must(t, b.expiry.WithLabelValues("workload_issuer").Write(&expiry))
	if got, want := expiry.GetGauge().GetValue(), chains[len(chains)-1][1].NotAfter.Unix(); int64(got) != want {
		t.Errorf("the issuer's expiry is reported as %v, want %d", got, want)
	}
}

func TestPeerWhoseClockIsBehindAcceptsANewCertificate(t *testing.T) {
	in := install(t)
	a := in.replica(defaults)
	in.sync(a)
	chain := in.sign(a)
	in.now = in.now.Add(-59 * time.Minute)
	in.verify(chain, in.roots(a))
}

func TestClockThatJumpsPastExpiryStopsSigningUntilTheNextCheck(t *testing.T) {
	for jump, keepsRoot := range map[time.Duration]bool{30 * day: true, 1000 * day: false} {
		in := install(t)
		a := in.replica(defaults)
		in.sync(a)
		first := in.roots(a)[0]
		in.now = in.now.Add(jump)
		if _, _, err := a.signer(in.now); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("after %s signing gives %v", jump, err)
		}
		in.sync(a)
		if in.verify(in.sign(a), in.roots(a)).Equal(first) != keepsRoot {
			t.Errorf("after %s, want the first root kept: %t", jump, keepsRoot)
		}
	}
}

func TestShorterLifetimesKeepTheRootOfCertificatesAlreadySigned(t *testing.T) {
	in := install(t)
	old, short := in.replica(defaults), in.replica(Config{Lifetime: time.Hour, RootLifetime: 4 * time.Hour})
	in.sync(old)
	chain := in.sign(old)
	first := in.roots(old)[0]
	for range 4 * 23 {
		in.now = in.now.Add(15 * time.Minute)
		in.sync(short)
		in.verify(chain, in.roots(short))
	}
	if in.verify(in.sign(short), in.roots(short)).Equal(first) {
		t.Error("the long root still signs")
	}
}

func TestOperatorsIssuerTakesOverOnceSidecarsHaveHadNotice(t *testing.T) {
	in := install(t)
	config := defaults
	config.IssuerSecret = "issuer"
	own, a := in.replica(defaults), in.replica(config)
	in.sync(own)
	earlier := in.sign(own)

	root := testpki.NewRoot()
	_, changed := own.Roots()
	in.supply(a, root, root.NewIssuer(30*day))
	if byOwn, byA := in.sync(own), in.sync(a); byOwn || byA || a.Ready(nil) == nil {
		t.Fatal("the replicas undo each other's work, or the new one signs at once")
	}
	select {
	case <-changed:
	default:
		t.Fatal("the old replica's sidecars are not told of the new root")
	}
	in.now = in.now.Add(certs.MaxNotice)
	in.sync(a)
	must(t, a.Ready(nil))
	in.verify(in.sign(a), in.roots(own))
	in.verify(earlier, in.roots(a))

	// Another issuer of the same root needs no notice, and caps what it signs.
	brief := root.NewIssuer(time.Hour)
	in.supply(a, root, brief)
	if chain := in.sign(a); !chain[0].NotAfter.Equal(brief.Leaf.NotAfter) {
		t.Errorf("the certificate ends at %s", chain[0].NotAfter)
	}

	// This root signs with no issuer in between.
	next := testpki.NewRoot()
	in.supply(a, next, next)
	in.verify(in.sign(a), []*x509.Certificate{root.Leaf})
	in.now = in.now.Add(certs.MaxNotice)
	in.sync(a)
	in.verify(in.sign(a), []*x509.Certificate{next.Leaf})

	in.now = in.now.Add(2 * day)
	in.sync(a)
	if roots := in.roots(a); len(roots) != 1 || !roots[0].Equal(next.Leaf) || strings.Contains(string(in.secret[rootsKey]), `"key"`) {
		t.Errorf("%d roots are left, or a key is: %s", len(roots), in.secret[rootsKey])
	}
}

func TestOperatorsSecretIsRefusedWithTheCause(t *testing.T) {
	root, other := testpki.NewRoot(), testpki.NewRoot()
	issuer := root.NewIssuer(day)
	with := func(key, value string) map[string][]byte {
		data := secretOf(root, issuer)
		data[key] = []byte(value)
		return data
	}
	for cause, data := range map[string]map[string][]byte{
		"tls.crt and tls.key":         nil,
		"does not match":              with("tls.key", other.KeyPEM()),
		"ca.crt must hold the roots":  with("ca.crt", ""),
		"unknown authority":           secretOf(other, issuer),
		"expired":                     secretOf(root, root.NewIssuer(-time.Minute)),
		"not a certificate authority": secretOf(root, root.Issue(id.String(), day)),
	} {
		if _, err := parseSupplied(data, time.Now(), &defaults); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestRootsThatCannotBeReadAreAnError(t *testing.T) {
	for _, data := range []map[string][]byte{{"tls.crt": nil}, {rootsKey: []byte(`[{"certificate": "AAAA"}]`)}} {
		if _, err := decodeRoots(data); err == nil || !strings.Contains(err.Error(), rootsKey) {
			t.Errorf("%s gives %v", data, err)
		}
	}
}

func TestLifetimesThatLeaveNoTimeToRenewAreRefused(t *testing.T) {
	for cause, config := range map[string]Config{
		"at least 5s":  {Lifetime: 4 * time.Second, RootLifetime: day},
		"at least 96h": {Lifetime: day, RootLifetime: 3 * day},
	} {
		if _, err := New(config, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

// Replicas of release 0.1 share the Secret in an upgrade.
func TestSecretKeepsTheLayoutOfTheLastRelease(t *testing.T) {
	in := install(t)
	own, err := certs.Issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Weir root"}, NotBefore: in.now.Add(-day), NotAfter: in.now.Add(364 * day),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLen: 1,
	}, nil)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	must(t, err)
	operators := testpki.NewRoot()
	text, at := base64.StdEncoding.EncodeToString, func(d time.Duration) string { return in.now.Add(d).UTC().Format(time.RFC3339Nano) }
	stored := map[string][]byte{
		"roots.json": fmt.Appendf(nil, `[{"certificate":%q,"signsFrom":%q,"trustedUntil":%q},{"certificate":%q,"key":%q,"signsFrom":%q,"trustedUntil":%q}]`,
			text(operators.Leaf.Raw), at(-9*day), at(time.Hour), text(own.Leaf.Raw), text(key), at(-time.Hour), at(2*day)),
		"ca.crt": append([]byte(operators.CertPEM()), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Leaf.Raw})...),
	}
	in.secret = stored
	a := in.replica(defaults)
	in.sync(a)
	if !reflect.DeepEqual(in.secret, stored) {
		t.Errorf("the Secret is written back as %s", in.secret)
	}
	if roots := in.roots(a); len(roots) != 2 || !in.verify(in.sign(a), roots).Equal(own.Leaf) {
		t.Errorf("%d roots are trusted, or another one signs", len(roots))
	}
}
