package controller

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/testpki"
)

// scriptedController says to a client only what the test tells it to, which
// includes what the real one never would.
type scriptedController struct {
	discoveryv1.UnimplementedDiscoveryServiceServer

	t       *testing.T
	client  *Client
	config  Config
	root    testpki.Pair
	streams chan *scriptedStream

	// The client's callbacks and log.
	updates     chan endpoints.Update
	connections chan bool
	rules       chan *endpoints.Inbound
	credentials chan endpoints.Credentials
	log         logLines
}

type scriptedStream struct {
	discoveryv1.DiscoveryService_WatchServer
	t   *testing.T
	end chan error
}

func newScriptedController(t *testing.T) *scriptedController {
	c := &scriptedController{
		t: t, root: testpki.NewRoot(), streams: make(chan *scriptedStream, 100), updates: make(chan endpoints.Update, 100),
		connections: make(chan bool, 100), rules: make(chan *endpoints.Inbound, 100), credentials: make(chan endpoints.Credentials, 100), log: make(logLines, 100),
	}
	service := grpc.NewServer()
	discoveryv1.RegisterDiscoveryServiceServer(service, c)
	server := httptest.NewUnstartedServer(service)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	folder := t.TempDir()
	c.config = Config{
		Address: server.Listener.Addr().String(), TrustFile: filepath.Join(folder, "trust"), TokenFile: filepath.Join(folder, "token"),
		Log:      slog.New(slog.NewTextHandler(c.log, nil)),
		OnUpdate: func(u endpoints.Update) { c.updates <- u }, OnConnection: func(up bool) { c.connections <- up },
		OnInbound: func(in *endpoints.Inbound) { c.rules <- in }, OnCredentials: func(got endpoints.Credentials) { c.credentials <- got },
	}
	writeFile(t, c.config.TrustFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	writeFile(t, c.config.TokenFile, "first\n")
	return c
}

func (c *scriptedController) runClient() {
	c.client = NewClient(c.config)
	var running sync.WaitGroup
	running.Go(func() { c.client.Run(c.t.Context()) })
	c.t.Cleanup(running.Wait)
}

func (c *scriptedController) Watch(stream discoveryv1.DiscoveryService_WatchServer) error {
	s := &scriptedStream{stream, c.t, make(chan error)}
	c.streams <- s
	select {
	case err := <-s.end:
		return err
	case <-stream.Context().Done():
		return nil
	}
}

func (c *scriptedController) Sign(ctx context.Context, r *discoveryv1.SignRequest) (*discoveryv1.SignResponse, error) {
	request, err := x509.ParseCertificateRequest(r.GetCertificateRequest())
	if err != nil || tokenOf(ctx) != "Bearer first" {
		return nil, errors.New("refused")
	}
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}, c.root.Leaf, request.PublicKey, c.root.PrivateKey)
	return &discoveryv1.SignResponse{Chain: [][]byte{leaf}}, err
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tokenOf(ctx context.Context) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
}

func next[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatalf("no %T came", value)
	}
	return value
}

func (c *scriptedController) accept() *scriptedStream {
	c.t.Helper()
	s := next(c.t, c.streams)
	s.say(&discoveryv1.WatchResponse{}) // a later release's kind
	s.say(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Accepted{Accepted: &discoveryv1.Accepted{}}})
	if !next(c.t, c.connections) {
		c.t.Fatal("the client reports a loss in place of a stream")
	}
	return s
}

func (c *scriptedController) wantLog(text string) {
	c.t.Helper()
	for line := ""; !strings.Contains(line, text); {
		line = next(c.t, c.log)
	}
}

func (s *scriptedStream) say(r *discoveryv1.WatchResponse) {
	s.t.Helper()
	must(s.t, s.Send(r))
}

func (s *scriptedStream) update(u *discoveryv1.Update) {
	s.t.Helper()
	s.say(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Update{Update: u}})
}

func (s *scriptedStream) trust(roots ...[]byte) {
	s.t.Helper()
	s.say(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Trust{Trust: &discoveryv1.Trust{Roots: roots}}})
}

// subscription expects a request for one address.
func (s *scriptedStream) subscription(to netip.AddrPort) (id uint64) {
	s.t.Helper()
	request, err := s.Recv()
	if asked := request.GetSubscribe(); err != nil || len(asked) != 1 || asked[0].GetAddress().AddrPort() != to {
		s.t.Fatalf("got %v, %v; want a subscription to %s", request, err, to)
	}
	return request.GetSubscribe()[0].GetId()
}

var (
	clusterIP = netip.MustParseAddrPort("10.96.0.1:80")
	podA      = endpoints.Endpoint{Address: netip.MustParseAddrPort("10.0.0.1:8080"), UID: "a", Identity: "spiffe://test/a"}
	podB      = endpoints.Endpoint{Address: netip.MustParseAddrPort("[fd00::2]:8080"), UID: "b"}
)

func onWire(e endpoints.Endpoint) []*discoveryv1.Endpoint {
	return []*discoveryv1.Endpoint{{Address: discoveryv1.NewAddress(e.Address), Uid: e.UID, Identity: e.Identity}}
}

func TestClientJoinsAnUpdatesPartsAndDropsNewsThatIsNoLongerWanted(t *testing.T) {
	c := newScriptedController(t)
	c.runClient()
	s := c.accept()
	c.client.Subscribe(clusterIP)
	id := s.subscription(clusterIP)
	web := &discoveryv1.Service{Namespace: "shop", Name: "web", Port: 80, Protocol: discoveryv1.Protocol_PROTOCOL_HTTP2, AffinitySeconds: 3}
	s.update(&discoveryv1.Update{SubscriptionId: id, Added: onWire(podA), More: true})
	s.update(&discoveryv1.Update{SubscriptionId: id, Added: onWire(podB), Snapshot: true, Service: web})
	s.update(&discoveryv1.Update{SubscriptionId: id, Removed: onWire(podA), Service: web})
	defaults, err := endpoints.NewPolicy()
	must(t, err)
	service := &endpoints.Service{ID: endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}, Protocol: endpoints.ProtocolHTTP2, Policy: defaults, Affinity: 3 * time.Second}
	for _, want := range []endpoints.Update{
		{Address: clusterIP, Service: service, Snapshot: true, Added: []endpoints.Endpoint{podA, podB}},
		{Address: clusterIP, Service: service, Removed: []endpoints.Endpoint{podA}},
	} {
		if got := next(t, c.updates); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v\nwant %+v", got, want)
		}
	}

	c.client.Unsubscribe(clusterIP)
	if request, err := s.Recv(); err != nil || !reflect.DeepEqual(request.GetUnsubscribe(), []uint64{id}) {
		t.Fatalf("got %v, %v; want the subscription ended", request, err)
	}
	c.client.Subscribe(podA.Address)
	s.update(&discoveryv1.Update{SubscriptionId: id, Added: onWire(podA), Service: web})
	s.update(&discoveryv1.Update{SubscriptionId: s.subscription(podA.Address), Snapshot: true})
	if got, want := next(t, c.updates), (endpoints.Update{Address: podA.Address, Snapshot: true}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want only that %s is no service's", got, podA.Address)
	}
}

func TestClientComesBackWithItsSubscriptionsAndTheNewToken(t *testing.T) {
	c := newScriptedController(t)
	c.runClient()
	c.client.Subscribe(clusterIP)
	first := c.accept()
	first.update(&discoveryv1.Update{SubscriptionId: first.subscription(clusterIP), Added: onWire(podA), More: true})
	writeFile(t, c.config.TokenFile, "second")
	first.end <- errors.New("restarting")
	if next(t, c.connections) {
		t.Fatal("the loss of the stream was not reported")
	}
	second := c.accept()
	if before, after := tokenOf(first.Context()), tokenOf(second.Context()); before != "Bearer first" || after != "Bearer second" {
		t.Errorf("the tokens were %q and %q", before, after)
	}
	second.update(&discoveryv1.Update{SubscriptionId: second.subscription(clusterIP), Added: onWire(podB), Snapshot: true})
	if got := next(t, c.updates).Added; !reflect.DeepEqual(got, []endpoints.Endpoint{podB}) {
		t.Errorf("got %v, want nothing of the old stream's unfinished update", got)
	}
}

func TestClientStatesItsCapabilitiesAndItsNamesOnEveryStream(t *testing.T) {
	c := newScriptedController(t)
	c.runClient()
	name := endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}
	c.client.SubscribeByName(name)
	accept := func() (*scriptedStream, uint64) {
		t.Helper()
		s := c.accept()
		stated := metadata.ValueFromIncomingContext(s.Context(), "weir-capabilities")
		if !slices.Equal(stated, []string{"CAPABILITY_STRICT,CAPABILITY_MAX_REQUESTS,CAPABILITY_UNSERVED,CAPABILITY_ROUTES,CAPABILITY_REQUEST_RULES,CAPABILITY_RATE_LIMITS,CAPABILITY_IDENTITY_HEADER"}) {
			t.Errorf("the client states %q", stated)
		}
		request, err := s.Recv()
		asked, want := request.GetSubscribe(), &discoveryv1.ServiceName{Namespace: "shop", Name: "web", Port: 80}
		if err != nil || len(asked) != 1 || asked[0].GetAddress() != nil || !proto.Equal(asked[0].GetService(), want) {
			t.Fatalf("got %v, %v; want a subscription to %s", request, err, name)
		}
		return s, asked[0].GetId()
	}

	// A controller of release 0.1 sees a subscription with no address.
	first, id := accept()
	first.update(&discoveryv1.Update{SubscriptionId: id, Snapshot: true})
	if got := next(t, c.updates); !reflect.DeepEqual(got, endpoints.Update{Name: name, Snapshot: true}) {
		t.Errorf("got %+v, want no service and no address", got)
	}
	first.end <- errors.New("upgrading")
	next(t, c.connections)

	second, id := accept()
	second.update(&discoveryv1.Update{SubscriptionId: id, Snapshot: true, Service: &discoveryv1.Service{Name: "web"}, Added: onWire(podA)})
	if got := next(t, c.updates); got.Name != name || got.Service == nil || !slices.Equal(got.Added, []endpoints.Endpoint{podA}) {
		t.Errorf("got %+v", got)
	}
	c.client.UnsubscribeByName(name)
	if request, err := second.Recv(); err != nil || !slices.Equal(request.GetUnsubscribe(), []uint64{id}) {
		t.Errorf("got %v, %v; want the subscription ended", request, err)
	}
}

func TestClientPassesOnThePodsRules(t *testing.T) {
	c := newScriptedController(t)
	c.runClient()
	c.accept().say(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Inbound{Inbound: &discoveryv1.Inbound{
		DefaultRule: &discoveryv1.InboundRule{Strict: true},
		Protocols:   map[uint32]discoveryv1.Protocol{80: discoveryv1.Protocol_PROTOCOL_HTTP},
		Rules: map[uint32]*discoveryv1.InboundRule{
			80: {Policy: "web", Audit: true, MaxRequests: 7, Allow: &discoveryv1.AllowList{
				Accounts: []*discoveryv1.Account{{Namespace: "shop", Name: "cart"}}, Namespaces: []string{"ops"}, Networks: []string{"10.0.0.0/8"},
			}},
			81: {Allow: &discoveryv1.AllowList{Networks: []string{"a later release's form"}}},
		},
	}}})
	got := next(t, c.rules)
	want := &endpoints.Inbound{
		Default: endpoints.InboundRule{Strict: true}, Protocols: map[uint16]endpoints.Protocol{80: endpoints.ProtocolHTTP},
		Ports: map[uint16]endpoints.InboundRule{
			80: {Policy: "web", AccessPolicies: "web", MaxRequests: 7, Audit: &endpoints.AllowList{
				Accounts: []endpoints.Account{{Namespace: "shop", Name: "cart"}}, Namespaces: []string{"ops"}, Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			}},
			81: {Allow: &endpoints.AllowList{}},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if got.Rule(81).Allow.Admits(endpoints.Account{Namespace: "shop", Name: "cart"}, podA.Address.Addr()) || !got.Rule(82).Strict {
		t.Error("an unreadable network admits a caller, or a port without a rule escapes the default")
	}
}

func TestClientKeepsItsCertificateWhileItsRootStaysAndRenewsItWhenThatGoes(t *testing.T) {
	c := newScriptedController(t)
	c.runClient()
	s, other := c.accept(), testpki.NewRoot().Leaf
	s.trust(c.root.Leaf.Raw)
	first := next(t, c.credentials)
	key, _ := first.Certificate.PrivateKey.(*ecdsa.PrivateKey)
	if !key.PublicKey.Equal(first.Certificate.Leaf.PublicKey) || len(first.Roots) != 1 || !first.Roots[0].Equal(c.root.Leaf) {
		t.Fatalf("the key is not the certificate's, or the %d roots are not the one that was sent", len(first.Roots))
	}
	s.trust(c.root.Leaf.Raw, other.Raw)
	if got := next(t, c.credentials); len(got.Roots) != 2 || !got.Certificate.Leaf.Equal(first.Certificate.Leaf) {
		t.Fatalf("a second root gives %d roots, or another certificate", len(got.Roots))
	}
	s.trust(other.Raw)
	next(t, c.credentials) // the roots come first
	if got := next(t, c.credentials); key.Equal(got.Certificate.PrivateKey) {
		t.Error("the certificate was not renewed with a new key")
	}
}

func TestClientSaysWhyItHasNoStream(t *testing.T) {
	for want, spoil := range map[string]func(*scriptedController){
		"read the trust roots":     func(c *scriptedController) { must(c.t, os.Remove(c.config.TrustFile)) },
		"holds no PEM certificate": func(c *scriptedController) { writeFile(c.t, c.config.TrustFile, "") },
		"unknown authority":        func(c *scriptedController) { writeFile(c.t, c.config.TrustFile, c.root.CertPEM()) },
		"read the token":           func(c *scriptedController) { must(c.t, os.Remove(c.config.TokenFile)) },
	} {
		t.Run(want, func(t *testing.T) {
			c := newScriptedController(t)
			spoil(c)
			c.runClient()
			if c.wantLog(want); len(c.streams) > 0 || len(c.connections) > 0 {
				t.Error("it opened a stream")
			}
		})
	}
}

func TestClientEndsAStreamThatItCannotUse(t *testing.T) {
	for want, offend := range map[string]func(*scriptedStream){
		"read the roots": func(s *scriptedStream) { s.trust([]byte("no certificate")) },
		"more than 300000 endpoints": func(s *scriptedStream) {
			part := slices.Repeat(onWire(endpoints.Endpoint{Address: podA.Address}), maxUpdateEndpoints/4+1)
			for range 4 {
				s.update(&discoveryv1.Update{Added: part, More: true})
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			c := newScriptedController(t)
			c.runClient()
			offend(c.accept())
			if c.wantLog(want); next(t, c.connections) || len(c.updates) > 0 {
				t.Error("the stream went on")
			}
		})
	}
}
