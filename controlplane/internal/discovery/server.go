// Package discovery serves the catalog to sidecars over gRPC.
package discovery

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weirmesh/weir/controlplane/internal/catalog"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

const (
	// partSize endpoints take about 64 KiB, far below gRPC's limit of 4 MiB.
	partSize = 1000
	// maxRequestBytes is several times a request that replaces every subscription.
	maxRequestBytes = 1 << 20
	// maxStreamsPerPod leaves room for a sidecar's streams that were cut
	// silently and have not yet been found dead.
	maxStreamsPerPod = 8
	// A stream ends after one to two times this, so that tokens are reviewed
	// again and sidecars spread over replicas that came later.
	streamLifetime = 30 * time.Minute
)

// Caller is an authenticated sidecar.
type Caller struct{ PodUID, Node string }

// Authenticate checks a bearer token. Its error is a gRPC status.
type Authenticate func(ctx context.Context, token string) (Caller, error)

// Server serves one stream to each sidecar.
type Server struct {
	discoveryv1.UnimplementedDiscoveryServiceServer

	catalog      *catalog.Catalog
	authenticate Authenticate
	open         prometheus.Gauge

	mu      sync.Mutex
	streams map[string]int // by pod UID
}

// NewServer returns a server of c, which must have synced before [Server.Serve].
func NewServer(c *catalog.Catalog, authenticate Authenticate, metrics prometheus.Registerer) *Server {
	return &Server{
		catalog:      c,
		authenticate: authenticate,
		streams:      map[string]int{},
		open: promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
			Name: "weir_controller_streams",
			Help: "Discovery streams that sidecars have open to this replica.",
		}),
	}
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

// Watch implements the protocol's one call.
func (s *Server) Watch(stream discoveryv1.DiscoveryService_WatchServer) error {
	ctx := stream.Context()
	token, ok := bearerToken(ctx)
	if !ok {
		return status.Error(codes.Unauthenticated, "the stream has no bearer token")
	}
	caller, err := s.authenticate(ctx, token)
	if err != nil {
		return err
	}
	if !s.admit(caller) {
		return status.Errorf(codes.ResourceExhausted, "a pod may have at most %d streams", maxStreamsPerPod)
	}
	defer s.release(caller)
	session := s.catalog.Open(caller.Node)
	defer session.Close()

	accepted := &discoveryv1.WatchResponse_Accepted{Accepted: &discoveryv1.Accepted{}}
	if err := stream.Send(&discoveryv1.WatchResponse{Kind: accepted}); err != nil {
		return err
	}
	received := make(chan error, 1)
	go func() { received <- receive(stream, session) }() // ends with the stream
	expired := time.After(streamLifetime + rand.N(streamLifetime))
	for {
		select {
		case <-session.News():
			for _, update := range session.Take() {
				if err := send(stream, update); err != nil {
					return err
				}
			}
		case err := <-received:
			return err
		case <-expired:
			return nil
		}
	}
}

func bearerToken(ctx context.Context) (string, bool) {
	values := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(values) != 1 {
		return "", false
	}
	token, ok := strings.CutPrefix(values[0], "Bearer ")
	return token, ok && token != ""
}

func (s *Server) admit(caller Caller) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[caller.PodUID] == maxStreamsPerPod {
		return false
	}
	s.streams[caller.PodUID]++
	s.open.Inc()
	return true
}

func (s *Server) release(caller Caller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[caller.PodUID]--
	if s.streams[caller.PodUID] == 0 {
		delete(s.streams, caller.PodUID)
	}
	s.open.Dec()
}

func receive(stream discoveryv1.DiscoveryService_WatchServer, session *catalog.Session) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, id := range request.GetUnsubscribe() {
			session.Unsubscribe(id)
		}
		for _, sub := range request.GetSubscribe() {
			if err := session.Subscribe(sub.GetId(), sub.GetAddress().AddrPort()); err != nil {
				return status.Error(codes.ResourceExhausted, err.Error())
			}
		}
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
			Added:          added[:a],
			Removed:        removed[:r],
			More:           a < len(added) || r < len(removed),
		}
		err := stream.Send(&discoveryv1.WatchResponse{Kind: &discoveryv1.WatchResponse_Update{Update: part}})
		if err != nil || !part.GetMore() {
			return err
		}
		added, removed = added[a:], removed[r:]
	}
}
