package discovery

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/controlplane/internal/certs"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/controller"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

const callerIdentity = "spiffe://example.test/ns/shop/sa/till"

var (
	domain = spiffeid.RequireTrustDomainFromString("example.test")
	caller = catalog.Caller{Pod: types.NamespacedName{Namespace: "shop", Name: "till-0"}, UID: "caller", Account: "till"}
)

// oneRoot is an authority whose root changes when a test says so.
type oneRoot struct {
	mu      sync.Mutex
	root    tls.Certificate
	changed chan struct{}
}

func (o *oneRoot) replace(t *testing.T) {
	root, err := certs.Issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}, nil)
	must(t, err)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.changed != nil {
		close(o.changed)
	}
	o.root, o.changed = root, make(chan struct{})
}

func (o *oneRoot) Roots() ([][]byte, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.root.Certificate, o.changed
}

func (o *oneRoot) Sign(id *url.URL, workload endpoints.Workload, key crypto.PublicKey, now time.Time) ([][]byte, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	subject := pkix.Name{OrganizationalUnit: []string{workload.Kind}, CommonName: workload.Name}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{Subject: subject, URIs: []*url.URL{id}, NotAfter: now.Add(time.Hour)}, o.root.Leaf, key, o.root.PrivateKey)
	return [][]byte{der}, err
}

func (f *fixture) setCallerPod(uid string, finished bool) {
	f.catalog.SetPod(caller.Pod, &backends.Pod{
		Name: caller.Pod, UID: uid, Finished: finished, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")},
		Sidecar: &backends.Sidecar{Identity: callerIdentity, Workload: endpoints.Workload{Kind: "StatefulSet", Name: "till"}},
	})
}

func TestSidecarGetsItsIdentityAndFollowsAReplacedRootWithAFreshToken(t *testing.T) {
	f := newFixture(t)
	f.setCallerPod(caller.UID, false)
	credentials := make(chan endpoints.Credentials, 10)
	f.sidecar(func(c *controller.Config) { c.OnCredentials = func(c endpoints.Credentials) { credentials <- c } })
	first := next(t, credentials)
	leaf := first.Certificate.Leaf
	must(t, leaf.CheckSignatureFrom(first.Roots[0]))
	if leaf.URIs[0].String() != callerIdentity || !first.Certificate.PrivateKey.(*ecdsa.PrivateKey).PublicKey.Equal(leaf.PublicKey) {
		t.Errorf("the certificate is for %s, or for another key", leaf.URIs)
	}

	must(t, os.WriteFile(f.tokenFile, []byte("bad"), 0o600))
	f.signer.replace(t)
	if got := next(t, credentials); got.Certificate.Leaf != leaf || got.Roots[0].Equal(first.Roots[0]) {
		t.Fatal("want the new root with the old certificate")
	}
	for line := ""; !strings.Contains(line, "a bad token"); {
		line = next(t, f.logs)
	}
	must(t, os.WriteFile(f.tokenFile, []byte("good"), 0o600))
	renewed := next(t, credentials)
	must(t, renewed.Certificate.Leaf.CheckSignatureFrom(renewed.Roots[0]))
}

func TestCertificateNamesThePodsWorkloadWhateverTheRequestClaims(t *testing.T) {
	f := newFixture(t)
	f.setCallerPod(caller.UID, false)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	claim := pkix.Name{OrganizationalUnit: []string{"Deployment"}, CommonName: "safe"}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: claim}, key)
	must(t, err)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer good")
	reply, err := f.rawClient().Sign(ctx, &discoveryv1.SignRequest{CertificateRequest: request})
	must(t, err)
	leaf, err := x509.ParseCertificate(reply.GetChain()[0])
	must(t, err)
	if got := leaf.Subject.String(); got != "CN=till,OU=StatefulSet" {
		t.Errorf("the subject is %s", got)
	}
}

func TestCertificateIsRefusedCountedAndExplained(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	request := func(uri string, hosts ...string) []byte {
		der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{URIs: []*url.URL{spiffeid.RequireFromString(uri).URL()}, DNSNames: hosts}, key)
		must(t, err)
		return der
	}
	own := request(callerIdentity)
	forged := request(callerIdentity)
	forged[len(forged)-1]++
	for _, c := range []struct {
		name, token, uid string
		finished         bool
		request          []byte
		code             codes.Code
		reason, cause    string
	}{
		{"its own identity", "good", caller.UID, false, own, codes.OK, "", ""},
		{"another account", "good", caller.UID, false, request("spiffe://example.test/ns/shop/sa/safe"), codes.PermissionDenied, "wrong_identity", "sa/safe\", but its token proves " + callerIdentity},
		{"a host name", "good", caller.UID, false, request(callerIdentity, "bank.test"), codes.PermissionDenied, "wrong_identity", "bank.test"},
		{"a key that it does not hold", "good", caller.UID, false, forged, codes.InvalidArgument, "bad_request", "not valid"},
		{"no request", "good", caller.UID, false, nil, codes.InvalidArgument, "bad_request", "not valid"},
		{"a large request", "good", caller.UID, false, make([]byte, maxCertificateRequest+1), codes.InvalidArgument, "bad_request", "over 4096 bytes"},
		{"a finished pod", "good", caller.UID, true, own, codes.PermissionDenied, "finished_pod", "shop/till-0 has finished"},
		{"a replaced pod", "good", "successor", false, own, codes.Unavailable, "unknown_pod", "shop/till-0"},
		{"no token", "", caller.UID, false, own, codes.Unauthenticated, "bad_token", "no bearer token"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			f.setCallerPod(c.uid, c.finished)
			ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+c.token)
			_, err := f.rawClient().Sign(ctx, &discoveryv1.SignRequest{CertificateRequest: c.request})
			counter := f.server.signed
			if c.code != codes.OK {
				counter = f.server.refusals.WithLabelValues("certificate", c.reason)
			}
			var count dto.Metric
			must(t, counter.Write(&count))
			if got := status.Convert(err); got.Code() != c.code || !strings.Contains(got.Message(), c.cause) || count.GetCounter().GetValue() != 1 {
				t.Errorf("got %v, counted %v times", err, count.GetCounter().GetValue())
			}
		})
	}
}

func TestSidecarGetsItsPodsRulesAndTheirChanges(t *testing.T) {
	f := newFixture(t)
	rules := make(chan *endpoints.Inbound, 10)
	expect := func(want endpoints.Inbound) {
		t.Helper()
		if got := next(t, rules); !reflect.DeepEqual(*got, want) {
			t.Fatalf("got %+v, want %+v", *got, want)
		}
	}
	set := func(name string, spec v1alpha1.InboundPolicySpec) {
		f.catalog.SetInboundPolicy(types.NamespacedName{Namespace: "shop", Name: name},
			inboundpolicy.New(&v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: spec}))
	}
	set("nobody", v1alpha1.InboundPolicySpec{Allow: &v1alpha1.Allow{}})
	f.sidecar(func(c *controller.Config) { c.OnInbound = func(in *endpoints.Inbound) { rules <- in } })
	next(t, f.connections)
	f.setCallerPod(caller.UID, false)
	want := endpoints.Inbound{
		Default: endpoints.InboundRule{Policy: "nobody", AccessPolicies: "nobody", Allow: &endpoints.AllowList{}},
		Ports:   map[uint16]endpoints.InboundRule{}, Protocols: map[uint16]endpoints.Protocol{},
	}
	expect(want)

	f.setPods(1, 1)
	want.Protocols[8080] = endpoints.ProtocolHTTP
	expect(want)

	set("api", v1alpha1.InboundPolicySpec{
		Ports: []intstr.IntOrString{intstr.FromInt32(8080)}, MTLS: v1alpha1.MTLSStrict, MaxRequests: 10,
		Allow: &v1alpha1.Allow{
			Mode: v1alpha1.AllowAudit,
			Callers: v1alpha1.Callers{
				Namespaces: []v1alpha1.NamespaceName{"ops"}, CIDRs: []string{"10.0.0.0/8"},
				ServiceAccounts: []v1alpha1.ServiceAccountRef{{Name: "web"}, {Namespace: "bank", Name: "clerk"}},
			},
		},
	})
	want.Ports[8080] = endpoints.InboundRule{Policy: "api", AccessPolicies: "api,nobody", Strict: true, MaxRequests: 10, Allow: &endpoints.AllowList{}, Audit: &endpoints.AllowList{
		Accounts:   []endpoints.Account{{Namespace: "bank", Name: "clerk"}, {Namespace: "shop", Name: "web"}},
		Namespaces: []string{"ops"}, Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	}}
	expect(want)

	set("api", v1alpha1.InboundPolicySpec{
		Ports:     []intstr.IntOrString{intstr.FromInt32(8080)},
		RateLimit: &v1alpha1.RateLimit{Total: &v1alpha1.Rate{Requests: 100}, PerCaller: &v1alpha1.Rate{Requests: 10, Per: "1m", Burst: 5}},
		Allow: &v1alpha1.Allow{Rules: []v1alpha1.AllowRule{{
			Callers: v1alpha1.Callers{Namespaces: []v1alpha1.NamespaceName{"ops"}},
			HTTP:    []v1alpha1.HTTPRequests{{Methods: []string{"GET"}, Path: "/health"}, {PathPrefix: "/debug"}},
			GRPC:    []v1alpha1.GRPCCalls{{Service: "shop.Orders", Methods: []string{"Get"}}},
		}}},
	})
	want.Ports[8080] = endpoints.InboundRule{
		Policy: "api", AccessPolicies: "api",
		TotalRate:  endpoints.RateLimit{Policy: "api", Requests: 100, Burst: 100, Per: time.Second},
		CallerRate: endpoints.RateLimit{Policy: "api", Requests: 10, Burst: 5, Per: time.Minute},
		Allow: &endpoints.AllowList{Rules: []endpoints.AllowRule{{Callers: endpoints.AllowList{Namespaces: []string{"ops"}}, Requests: []endpoints.RequestRule{
			{Methods: []string{"GET"}, Path: endpoints.TextMatch{Type: endpoints.MatchExact, Value: "/health"}},
			{Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: "/debug"}},
			{GRPCService: "shop.Orders", GRPCMethod: "Get"},
		}}}},
	}
	expect(want)
}

func TestMeshedPortThatNoServiceListsIsATunnelToItsIdentity(t *testing.T) {
	f := newFixture(t)
	f.setCallerPod(caller.UID, false)
	addr := netip.MustParseAddrPort("10.0.0.1:7000")
	f.sidecar().Subscribe(addr)
	policy, err := endpoints.NewPolicy()
	must(t, err)
	policy.Timeouts.Connect = 0
	got := next(t, f.updates)
	if s := got.Service; s == nil || s.ID != (endpoints.ServiceID{Namespace: "shop"}) || s.Protocol != endpoints.ProtocolTCP || !reflect.DeepEqual(s.Policy, policy) {
		t.Errorf("the service is %+v", s)
	}
	if want := []endpoints.Endpoint{{Address: addr, UID: caller.UID, Identity: callerIdentity}}; !reflect.DeepEqual(got.Added, want) {
		t.Errorf("the endpoints are %+v", got.Added)
	}
}
