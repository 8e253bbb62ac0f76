// Package discovery serves the catalog and certificates to sidecars over gRPC.
//
// Any pod can mount a token for the controller, and so can learn the endpoints behind any address or Service
// that it names.
package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/catalog"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

const (
	// partSize endpoints take about 64 KiB, far below gRPC's limit of 4 MiB.
	partSize = 1000
	// maxRequestBytes holds a request that replaces all of a sidecar's subscriptions,
	// with the longest names.
	maxRequestBytes = 1 << 20
	// Every stream holds a writeBuffer at once when a change goes to all. gRPC's
	// own 32 KiB would be 64 MB for 2,000 of them.
	writeBuffer = 2 << 10
	// maxStreamsPerPod leaves room for a sidecar's streams that were cut
	// silently and have not yet been found dead.
	maxStreamsPerPod = 8
	// A stream ends after one to two times this, so that tokens are reviewed
	// again and sidecars spread over replicas that came later.
	streamLifetime = 30 * time.Minute
)

// Authenticate checks a bearer token. Its error is a gRPC status.
type Authenticate func(ctx context.Context, token string) (catalog.Caller, error)

// Config is what a server draws on.
type Config struct {
	Catalog      *catalog.Catalog // must have synced before [Server.Serve]
	Authenticate Authenticate
	Signer       Signer
	TrustDomain  spiffeid.TrustDomain
	Log          *slog.Logger
}

// Server serves one stream to each sidecar, and its certificates.
type Server struct {
	discoveryv1.UnimplementedDiscoveryServiceServer

	config    Config
	open      prometheus.Gauge
	pushDelay prometheus.Histogram // without the API server's delay and the network's
	signed    prometheus.Counter
	refusals  *prometheus.CounterVec
	logLimit  *rate.Limiter

	// A new sidecar asks for its certificate once it has a stream. In one queue it would
	// wait again behind every other stream, and all would hold two calls at once.
	streamReviews, signReviews turns

	mu      sync.Mutex
	streams map[string]int // by pod UID
}

// NewServer returns a server that does no I/O until [Server.Serve].
func NewServer(config Config, metrics prometheus.Registerer) *Server {
	promauto.With(metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_controller_subscriptions",
		Help: "Addresses followed, summed over sidecars.",
	}, func() float64 { return float64(config.Catalog.Subscriptions()) })
	s := &Server{
		config:        config,
		streams:       map[string]int{},
		streamReviews: make(turns, maxReviews),
		signReviews:   make(turns, maxReviews),
		logLimit:      rate.NewLimiter(1, 50),
		open: promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
			Name: "weir_controller_streams",
			Help: "Open discovery streams from sidecars.",
		}),
		pushDelay: promauto.With(metrics).NewHistogram(prometheus.HistogramOpts{
			Name:    "weir_controller_push_delay_seconds",
			Help:    "Time from learning of a change to sending it to a sidecar.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10},
		}),
		signed: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "weir_controller_certificates_issued_total",
			Help: "Certificates signed for sidecars.",
		}),
		refusals: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "weir_controller_refusals_total",
			Help: "Refused calls for a stream or a certificate.",
		}, []string{"call", "reason"}),
	}
	// A rate needs a sample from before the first refusal.
	s.refusals.WithLabelValues("stream", "bad_token")
	return s
}

// Serve blocks until ctx ends, and then closes the listener and every stream.
func (s *Server) Serve(ctx context.Context, listener net.Listener, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) error {
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{GetCertificate: certificate, MinVersion: tls.VersionTLS13})),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.MaxConcurrentStreams(4),
		grpc.MaxHeaderListSize(32<<10),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.ReadBufferSize(0), // crypto/tls buffers already
		grpc.WriteBufferSize(writeBuffer),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time:              time.Minute, // sidecars ping sooner, so only dead ones are asked
			Timeout:           20 * time.Second,
			MaxConnectionIdle: 30 * time.Second,
			// For a sidecar that answers pings but has stopped reading.
			MaxConnectionAge:      3 * streamLifetime,
			MaxConnectionAgeGrace: time.Minute,
		}),
	)
	discoveryv1.RegisterDiscoveryServiceServer(server, s)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Watch implements the protocol's stream.
func (s *Server) Watch(stream discoveryv1.DiscoveryService_WatchServer) error {
	ctx := stream.Context()
	caller, err := s.identify(ctx, s.streamReviews)
	if err == nil {
		err = s.admit(caller)
	}
	if err != nil {
		return s.refuse(ctx, "stream", err)
	}
	defer s.release(caller)
	session := s.config.Catalog.Open(caller)
	defer session.Close()

	capabilities := discoveryv1.ParseCapabilities(metadata.ValueFromIncomingContext(ctx, discoveryv1.CapabilitiesKey))
	if capabilities.Has(discoveryv1.Capability_CAPABILITY_ROUTES) {
		session.FollowRoutes()
	}
	accepted := &discoveryv1.WatchResponse_Accepted{Accepted: &discoveryv1.Accepted{}}
	if err := stream.Send(&discoveryv1.WatchResponse{Kind: accepted}); err != nil {
		return err
	}
	received := make(chan error, 1)
	go receive(stream, session, received) // ends with the stream
	expired := time.After(streamLifetime + rand.N(streamLifetime))
	rootsChanged, err := s.sendRoots(stream)
	for err == nil {
		select {
		case since := <-session.News():
			err = s.sendNews(stream, session, caller, capabilities)
			s.pushDelay.Observe(time.Since(since).Seconds())
		case <-rootsChanged:
			rootsChanged, err = s.sendRoots(stream)
		case err := <-received:
			return err
		case <-expired:
			return nil
		}
	}
	return err
}

// sendRoots sends nothing while there are none, so a sidecar keeps those it has.
func (s *Server) sendRoots(stream discoveryv1.DiscoveryService_WatchServer) (changed <-chan struct{}, err error) {
	roots, changed := s.config.Signer.Roots()
	if len(roots) > 0 {
		err = stream.Send(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Trust{Trust: &discoveryv1.Trust{Roots: roots}}})
	}
	return changed, err
}

func (s *Server) sendNews(stream discoveryv1.DiscoveryService_WatchServer, session *catalog.Session, caller catalog.Caller, has discoveryv1.Capabilities) error {
	// These come first, since the rules let the application start.
	networks, rules := session.TakeNetworks(), session.TakeInbound()
	if networks != nil {
		if err := stream.Send(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Networks{Networks: networks}}); err != nil {
			return err
		}
	}
	if err := sendUnserved(stream, session, has); err != nil {
		return err
	}
	if rules != nil {
		rules, lacks := enforceable(rules, has)
		if len(lacks) > 0 {
			s.config.Log.Warn("a sidecar cannot enforce its rules, so those ports refuse every caller; restart the pod", "pod", caller.Pod.String(), "lacks", lacks.String())
		}
		if err := stream.Send(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Inbound{Inbound: rules}}); err != nil {
			return err
		}
	}
	for _, update := range session.Take() {
		if err := send(stream, update); err != nil {
			return err
		}
	}
	return nil
}

func sendUnserved(stream discoveryv1.DiscoveryService_WatchServer, session *catalog.Session, has discoveryv1.Capabilities) error {
	if !has.Has(discoveryv1.Capability_CAPABILITY_UNSERVED) {
		return nil
	}
	if news := session.TakeUnserved(); news != nil {
		return stream.Send(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Unserved{Unserved: news}})
	}
	return nil
}

func (s *Server) admit(caller catalog.Caller) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[caller.UID] == maxStreamsPerPod {
		return refusalf("too_many_streams", codes.ResourceExhausted, "a pod may have at most %d streams", maxStreamsPerPod)
	}
	s.streams[caller.UID]++
	s.open.Inc()
	return nil
}

func (s *Server) release(caller catalog.Caller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[caller.UID]--
	if s.streams[caller.UID] == 0 {
		delete(s.streams, caller.UID)
	}
	s.open.Dec()
}

// receive follows a sidecar's requests, and sends ended the reason why they stop.
// Each has a goroutine of its own: one that has handled a request keeps a stack of
// 8 KiB, where half of that is enough to wait for the next.
func receive(stream discoveryv1.DiscoveryService_WatchServer, session *catalog.Session, ended chan<- error) {
	request, err := stream.Recv()
	if err == nil {
		err = follow(session, request)
	}
	switch {
	case err == nil:
		go receive(stream, session, ended)
	case errors.Is(err, io.EOF):
		ended <- nil
	default:
		ended <- err
	}
}

func follow(session *catalog.Session, request *discoveryv1.WatchRequest) error {
	for _, id := range request.GetUnsubscribe() {
		session.Unsubscribe(id)
	}
	for _, sub := range request.GetSubscribe() {
		if err := subscribe(session, sub); err != nil {
			return status.Error(codes.ResourceExhausted, err.Error())
		}
	}
	return nil
}

func subscribe(session *catalog.Session, sub *discoveryv1.Subscription) error {
	switch service := sub.GetService(); {
	case service != nil:
		port := service.GetPort()
		if port > math.MaxUint16 {
			port = 0 // which no Service has
		}
		return session.SubscribeByName(sub.GetId(), types.NamespacedName{Namespace: service.GetNamespace(), Name: service.GetName()}, uint16(port))
	case sub.GetConfirm():
		return session.Confirm(sub.GetId(), sub.GetAddress().AddrPort())
	default:
		return session.Subscribe(sub.GetId(), sub.GetAddress().AddrPort())
	}
}

// send cuts an update into parts. It blocks while the sidecar is not reading,
// and the session coalesces what happens meanwhile.
func send(stream discoveryv1.DiscoveryService_WatchServer, update *discoveryv1.Update) error {
	added, removed := update.GetAdded(), update.GetRemoved()
	for {
		a, r := min(len(added), partSize), min(len(removed), partSize)
		part := &discoveryv1.Update{
			SubscriptionId: update.GetSubscriptionId(),
			Service:        update.GetService(),
			Snapshot:       update.GetSnapshot(),
			Doubt:          update.GetDoubt(),
			UnmeshedPod:    update.GetUnmeshedPod(),
			Added:          added[:a],
			Removed:        removed[:r],
			More:           a < len(added) || r < len(removed),
			RoutesDigest:   update.GetRoutesDigest(),
		}
		if !part.GetMore() {
			part.Routes = update.GetRoutes()
		}
		err := stream.Send(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Update{Update: part}})
		if err != nil || !part.GetMore() {
			return err
		}
		added, removed = added[a:], removed[r:]
	}
}
