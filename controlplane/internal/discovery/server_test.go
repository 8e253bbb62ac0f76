package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/controller"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inject"
)

var (
	web     = types.NamespacedName{Namespace: "shop", Name: "web"}
	webAddr = netip.MustParseAddrPort("10.96.0.1:80")
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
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

// fixture is a server on loopback that takes the token "good".
type fixture struct {
	t                    *testing.T
	catalog              *catalog.Catalog
	listener             *net.TCPListener
	trustFile, tokenFile string
	stop                 func()
	signer               oneRoot
	server               *Server

	updates     chan endpoints.Update
	connections chan bool
	logs        logLines
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	f := &fixture{
		t: t, catalog: catalog.New(catalog.Config{}), trustFile: filepath.Join(dir, "ca.crt"), tokenFile: filepath.Join(dir, "token"),
		updates: make(chan endpoints.Update, 1000), connections: make(chan bool, 100), logs: make(logLines, 100),
	}
	var err error
	f.listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = f.listener.Close() })
	must(t, os.WriteFile(f.tokenFile, []byte("good\n"), 0o600))
	f.catalog.SetService(web, &backends.ServiceInfo{
		Name: web, ClusterIPs: []netip.Addr{webAddr.Addr()}, Affinity: time.Hour,
		Ports: []backends.Port{{Number: 80, Protocol: endpoints.ProtocolHTTP}},
	})
	f.signer.replace(t)
	f.serve()
	return f
}

// serve starts a server with a new certificate, on a copy of the listener so
// that the port stays the test's across a restart.
func (f *fixture) serve() {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(f.t, err)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	must(f.t, err)
	must(f.t, os.WriteFile(f.trustFile, certPEM, 0o600))
	file, err := f.listener.File()
	must(f.t, err)
	listener, err := net.FileListener(file)
	must(f.t, errors.Join(err, file.Close()))

	authenticate := func(_ context.Context, token string) (catalog.Caller, error) {
		if token != "good" {
			return catalog.Caller{}, status.Error(codes.Unauthenticated, "a bad token")
		}
		return caller, nil
	}
	server := NewServer(Config{
		Catalog: f.catalog, Authenticate: authenticate, Signer: &f.signer, TrustDomain: domain, Log: slog.New(slog.DiscardHandler),
	}, prometheus.NewRegistry())
	f.server = server
	f.stop = f.run(func(ctx context.Context) {
		if err := server.Serve(ctx, listener, func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil }); err != nil {
			f.t.Error(err)
		}
	})
}

func (f *fixture) run(task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stop = func() { cancel(); running.Wait() }
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) sidecar(options ...func(*controller.Config)) *controller.Client {
	config := controller.Config{
		Address: f.listener.Addr().String(), TrustFile: f.trustFile, TokenFile: f.tokenFile,
		Log:          slog.New(slog.NewTextHandler(f.logs, nil)),
		OnUpdate:     func(u endpoints.Update) { f.updates <- u },
		OnConnection: func(connected bool) { f.connections <- connected },
	}
	for _, option := range options {
		option(&config)
	}
	client := controller.NewClient(config)
	f.run(client.Run)
	return client
}

func (f *fixture) rawClient() discoveryv1.DiscoveryServiceClient {
	trust, err := credentials.NewClientTLSFromFile(f.trustFile, "")
	must(f.t, err)
	conn, err := grpc.NewClient(f.listener.Addr().String(), grpc.WithTransportCredentials(trust), grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(64<<10))
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return discoveryv1.NewDiscoveryServiceClient(conn)
}

// rawStream returns a stream, and the error that came in place of its acceptance.
func (f *fixture) rawStream() (discoveryv1.DiscoveryService_WatchClient, error) {
	stream, err := f.rawClient().Watch(metadata.AppendToOutgoingContext(f.t.Context(), "authorization", "Bearer good"))
	must(f.t, err)
	_, err = stream.Recv()
	return stream, err
}

// setPods gives the Service count pods, numbered from first, and returns them.
func (f *fixture) setPods(first, count int) []endpoints.Endpoint {
	slice := &backends.Slice{Service: web, Ports: map[string]uint16{"": 8080}}
	var pods []endpoints.Endpoint
	for n := first; n < first+count; n++ {
		m := backends.Member{IP: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), Ready: true, UID: fmt.Sprintf("%036d", n)}
		slice.Members = append(slice.Members, m)
		pods = append(pods, endpoints.Endpoint{Address: netip.AddrPortFrom(m.IP, 8080), UID: m.UID})
	}
	f.catalog.SetSlice(web, slice)
	return pods
}

func (f *fixture) expectSnapshot(want []endpoints.Endpoint) {
	f.t.Helper()
	if got := next(f.t, f.updates); !got.Snapshot || !slices.Equal(got.Added, want) {
		f.t.Fatalf("got %d endpoints with snapshot %t, want a snapshot of the %d given", len(got.Added), got.Snapshot, len(want))
	}
}

func TestSidecarGetsASnapshotAndThenDeltas(t *testing.T) {
	f := newFixture(t)
	before := f.setPods(1, 2)
	sidecar := f.sidecar()
	sidecar.Subscribe(webAddr)
	policy, err := endpoints.NewPolicy()
	must(t, err)
	service := &endpoints.Service{
		ID: endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}, Protocol: endpoints.ProtocolHTTP, Policy: policy, Affinity: time.Hour,
	}
	expect := func(want endpoints.Update) {
		t.Helper()
		if got := next(t, f.updates); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	expect(endpoints.Update{Address: webAddr, Service: service, Snapshot: true, Added: before})
	after := f.setPods(2, 2)
	expect(endpoints.Update{Address: webAddr, Service: service, Added: after[1:], Removed: before[:1]})

	outside := netip.MustParseAddrPort("[2001:db8::1]:443")
	sidecar.Subscribe(outside)
	expect(endpoints.Update{Address: outside, Snapshot: true})
}

func TestSidecarFollowsAServiceByName(t *testing.T) {
	f := newFixture(t)
	before := f.setPods(1, 2)
	sidecar, name := f.sidecar(), endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}
	sidecar.Subscribe(webAddr)
	want := next(t, f.updates)
	sidecar.Unsubscribe(webAddr)
	sidecar.SubscribeByName(name)
	want.Address, want.Name, want.Service.ClusterAddress = netip.AddrPort{}, name, webAddr
	if got := next(t, f.updates); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want what the cluster IP gave: %+v", got, want)
	}
	after := f.setPods(2, 2)
	if got := next(t, f.updates); got.Name != name || got.Snapshot || !slices.Equal(got.Added, after[1:]) || !slices.Equal(got.Removed, before[:1]) {
		t.Fatalf("got %+v, want one pod in place of another", got)
	}
	name.Namespace = "elsewhere"
	sidecar.SubscribeByName(name)
	if got, want := next(t, f.updates), (endpoints.Update{Name: name, Snapshot: true, Doubt: endpoints.Reserved}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPortOutOfRangeIsNoPortOfAService(t *testing.T) {
	stream, err := newFixture(t).rawStream()
	must(t, err)
	name := &discoveryv1.ServiceName{Namespace: web.Namespace, Name: web.Name, Port: 1<<16 + 80}
	must(t, stream.Send(&discoveryv1.WatchRequest{Subscribe: []*discoveryv1.Subscription{{Id: 1, Service: name}}}))
	var response *discoveryv1.WatchResponse
	for response.GetUpdate() == nil {
		response, err = stream.Recv()
		must(t, err)
	}
	if response.GetUpdate().GetService() != nil {
		t.Errorf("got %v", response)
	}
}

func TestNamesAndAddressesShareOneLimit(t *testing.T) {
	session := catalog.New(catalog.Config{}).Open(caller)
	defer session.Close()
	for id := range uint64(catalog.MaxSubscriptions - 1) {
		must(t, subscribe(session, &discoveryv1.Subscription{Id: id, Address: discoveryv1.NewAddress(webAddr)}))
	}
	name := &discoveryv1.ServiceName{Namespace: web.Namespace, Name: web.Name, Port: 80}
	must(t, subscribe(session, &discoveryv1.Subscription{Id: catalog.MaxSubscriptions, Service: name}))
	if err := subscribe(session, &discoveryv1.Subscription{Id: catalog.MaxSubscriptions + 1, Service: name}); err == nil {
		t.Error("one name too many is accepted")
	}
}

func TestSidecarHearsNothingOfServicesThatItDoesNotCall(t *testing.T) {
	f := newFixture(t)
	pods := f.setPods(1, 1)
	f.sidecar().Subscribe(webAddr)
	f.expectSnapshot(pods)
	for n := range 5000 {
		name := types.NamespacedName{Namespace: web.Namespace, Name: fmt.Sprint("other", n)}
		f.catalog.SetService(name, &backends.ServiceInfo{
			Name: name, ClusterIPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 97, byte(n >> 8), byte(n)})}, Ports: []backends.Port{{Number: 80}},
		})
		f.catalog.SetSlice(name, &backends.Slice{
			Service: name, Ports: map[string]uint16{"": 8080}, Members: []backends.Member{{IP: pods[0].Address.Addr(), Ready: true}},
		})
	}
	pods = f.setPods(1, 2)
	if got := next(t, f.updates); got.Address != webAddr || got.Snapshot || !slices.Equal(got.Added, pods[1:]) {
		t.Errorf("the next update is %+v, want the one new pod", got)
	}
}

func TestSidecarHearsTheNetworksAndWhyAnAddressMayBeMeshed(t *testing.T) {
	f := newFixture(t)
	f.catalog.SetServiceRanges("kubernetes", []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")})
	f.catalog.SetPod(web, &backends.Pod{Name: web, UID: "neighbour", IPs: []netip.Addr{netip.MustParseAddr("10.9.0.1")}})
	unused, amongPods, outside := netip.MustParseAddrPort("10.96.0.9:80"), netip.MustParseAddrPort("10.9.9.9:80"), netip.MustParseAddrPort("192.0.2.1:80")
	heard := make(chan endpoints.Networks, 1)
	client := f.sidecar(func(c *controller.Config) {
		c.OnNetworks = func(n endpoints.Networks, _ endpoints.Network) { heard <- n }
	})
	if networks := next(t, heard); !networks.Contain(unused) || !networks.Contain(amongPods) || networks.Contain(outside) {
		t.Errorf("the networks are %v", networks)
	}
	for _, c := range []struct {
		ask     func(netip.AddrPort)
		address netip.AddrPort
		want    endpoints.Doubt
	}{
		{client.Subscribe, unused, endpoints.Reserved},
		{client.Subscribe, amongPods, endpoints.Unclaimed},
		{client.Confirm, amongPods, endpoints.Confirmed},
		{client.Subscribe, outside, endpoints.NoDoubt},
	} {
		c.ask(c.address)
		if got := next(t, f.updates); got.Address != c.address || got.Service != nil || got.Doubt != c.want {
			t.Errorf("got %+v, want %s with the doubt %d", got, c.address, c.want)
		}
	}
}

func TestEverySubscribeIsAnsweredWithASnapshot(t *testing.T) {
	f := newFixture(t)
	pods := f.setPods(1, 2)
	sidecar := f.sidecar()
	for i := range 200 {
		if i%2 == 0 {
			sidecar.Unsubscribe(webAddr)
		}
		sidecar.Subscribe(webAddr)
		f.expectSnapshot(pods)
	}
}

func TestServiceLargerThanAMessageArrivesAsOneUpdate(t *testing.T) {
	f := newFixture(t)
	pods := f.setPods(1, 90_000) // 4.5 MB
	f.sidecar().Subscribe(webAddr)
	f.expectSnapshot(pods)
}

func TestSidecarReturnsToARestartedControllerWithFreshTrust(t *testing.T) {
	f := newFixture(t)
	pods := f.setPods(1, 2)
	f.sidecar().Subscribe(webAddr)
	f.expectSnapshot(pods)

	f.stop()
	pods = f.setPods(5, 3)
	f.serve()
	f.expectSnapshot(pods)
	if got := []bool{next(t, f.connections), next(t, f.connections), next(t, f.connections)}; !slices.Equal(got, []bool{true, false, true}) {
		t.Errorf("the connection went %v", got)
	}
}

func TestRefusedTokenIsNoConnectionAndIsReadAgain(t *testing.T) {
	f := newFixture(t)
	must(t, os.WriteFile(f.tokenFile, []byte("bad"), 0o600))
	f.sidecar().Subscribe(webAddr)
	if line := next(t, f.logs); !strings.Contains(line, "a bad token") || len(f.connections) > 0 {
		t.Fatalf("the sidecar logged %q and reported %d connection changes", line, len(f.connections))
	}
	must(t, os.WriteFile(f.tokenFile, []byte("good"), 0o600))
	f.expectSnapshot(nil)
}

func TestStuckSidecarDelaysNobody(t *testing.T) {
	f := newFixture(t)
	const count = 5000 // a snapshot is several times the stuck stream's window
	pods := f.setPods(0, count)
	stuck, err := f.rawStream()
	must(t, err)
	must(t, stuck.Send(&discoveryv1.WatchRequest{Subscribe: []*discoveryv1.Subscription{{Id: 1, Address: discoveryv1.NewAddress(webAddr)}}}))
	for response := new(discoveryv1.WatchResponse); response.GetUpdate() == nil; {
		response, err = stuck.Recv()
		must(t, err)
	}

	f.sidecar().Subscribe(webAddr)
	f.expectSnapshot(pods)
	for round := 1; round <= 5; round++ {
		f.expectSnapshot(f.setPods(round*count, count))
	}
}

func TestLimitsEndTheStreamAndNameTheCause(t *testing.T) {
	f := newFixture(t)
	var stream discoveryv1.DiscoveryService_WatchClient
	var err error
	for range maxStreamsPerPod {
		stream, err = f.rawStream()
		must(t, err)
	}
	if _, err := f.rawStream(); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "streams") {
		t.Errorf("one stream too many gives %v", err)
	}

	request := &discoveryv1.WatchRequest{}
	for id := range uint64(catalog.MaxSubscriptions + 1) {
		request.Subscribe = append(request.Subscribe, &discoveryv1.Subscription{Id: id})
	}
	must(t, stream.Send(request))
	for err == nil {
		_, err = stream.Recv()
	}
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "subscriptions") {
		t.Errorf("one subscription too many gives %v", err)
	}
	_, err = f.rawStream()
	must(t, err)
}

func TestTokenMustBeForTheControllerAndBoundToAPod(t *testing.T) {
	type review = authenticationv1.TokenReviewStatus
	audiences := []string{inject.TokenAudience}
	user := authenticationv1.UserInfo{
		Username: "system:serviceaccount:shop:till",
		Extra:    map[string]authenticationv1.ExtraValue{extraPodUID: {"uid"}, extraPodName: {"till-0"}, extraNode: {"node"}},
	}
	if got, err := callerOf(&review{Authenticated: true, Audiences: audiences, User: user}); err != nil || got != (catalog.Caller{Pod: caller.Pod, UID: "uid", Account: "till", Node: "node"}) {
		t.Errorf("a good token gives %+v, %v", got, err)
	}
	for cause, r := range map[string]*review{
		"expired":  {Error: "expired", Audiences: audiences, User: user},
		"audience": {Authenticated: true, User: user},
		"pod":      {Authenticated: true, Audiences: audiences},
	} {
		if _, err := callerOf(r); status.Code(err) != codes.Unauthenticated || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a refusal that names %q", err, cause)
		}
	}
}
