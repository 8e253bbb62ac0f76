// Package controller is the source of a sidecar in a cluster: its stream from
// the controller, which also brings its inbound rules and its certificate.
package controller

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

const (
	// acceptTimeout covers the name lookup, the handshake and the token review.
	acceptTimeout = 15 * time.Second
	// A stream that is cut silently is found within the sum of these two.
	pingAfter   = 20 * time.Second
	pingTimeout = 10 * time.Second
	// receiveWindow is fixed because gRPC would size it by answering every update
	// with a ping, which triples the system calls at both ends.
	receiveWindow = 256 << 10
)

// Config says how to reach the controller and where its news goes.
type Config struct {
	// Address is host:port. The host is also the TLS server name.
	Address string
	// TrustFile holds the PEM roots of the controller's certificate, and
	// TokenFile a service-account token. Both are read again at each dial, and the
	// token at each renewal of the certificate.
	TrustFile, TokenFile string
	// Log defaults to [slog.Default].
	Log *slog.Logger
	// OnUpdate receives the news of subscribed addresses and owns what it is
	// given. One call may still come after Unsubscribe has returned.
	OnUpdate func(endpoints.Update)
	// OnConnection, which may be nil, is called with true when the controller
	// has accepted a stream, and with false when that stream has ended.
	OnConnection func(connected bool)
	// OnInbound, which may be nil, receives the pod's rules at the start of each
	// stream and whenever they change. It owns what it is given.
	OnInbound func(*endpoints.Inbound)
	// OnNetworks, which may be nil, receives the mesh's networks at the start of
	// each stream and whenever they change. listed holds the endpoints that Services
	// list elsewhere. It owns what it is given.
	OnNetworks func(networks endpoints.Networks, listed endpoints.Network)
	// OnUnserved, which may be nil, receives a snapshot at the start of each stream, and then its changes.
	OnUnserved func(endpoints.Unserved)
	// OnCredentials, which may be nil, receives the first certificate, and again
	// whenever it is renewed or the roots change. It may be called from any goroutine.
	OnCredentials func(endpoints.Credentials)
}

// Client is a sidecar's stream from the controller.
type Client struct {
	config        Config
	subscriptions *subscriptions
	identity      identity
}

// NewClient returns a client that does no I/O until [Client.Run].
func NewClient(config Config) *Client {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	if config.OnConnection == nil {
		config.OnConnection = func(bool) {}
	}
	if config.OnInbound == nil {
		config.OnInbound = func(*endpoints.Inbound) {}
	}
	if config.OnNetworks == nil {
		config.OnNetworks = func(endpoints.Networks, endpoints.Network) {}
	}
	if config.OnUnserved == nil {
		config.OnUnserved = func(endpoints.Unserved) {}
	}
	wallClock := func() time.Time { return time.Now().Round(0) }
	return &Client{
		config:        config,
		subscriptions: newSubscriptions(),
		identity:      identity{log: config.Log, now: wallClock, deliver: config.OnCredentials},
	}
}

// Subscribe asks for a snapshot of addr, even if it is subscribed already, and
// then for its changes. Every new stream starts with another snapshot. It
// never blocks and may be called from any goroutine.
func (c *Client) Subscribe(addr netip.AddrPort) { c.subscriptions.add(target{address: addr}) }

// Confirm is Subscribe for an [endpoints.Unclaimed] address at which something has just
// accepted a connection.
func (c *Client) Confirm(addr netip.AddrPort) { c.subscriptions.confirm(target{address: addr}) }

// Unsubscribe ends the news of addr, however often it was subscribed. It never
// blocks and may be called from any goroutine.
func (c *Client) Unsubscribe(addr netip.AddrPort) { c.subscriptions.remove(target{address: addr}) }

// SubscribeByName is Subscribe for a port of a Service, whose updates have Name
// in place of Address. One with no Service gives nothing to dial, whatever its Doubt.
func (c *Client) SubscribeByName(name endpoints.ServiceID) { c.subscriptions.add(target{name: name}) }

// UnsubscribeByName is Unsubscribe for a port of a Service.
func (c *Client) UnsubscribeByName(name endpoints.ServiceID) {
	c.subscriptions.remove(target{name: name})
}

// Run keeps a stream open until ctx ends. It calls the callbacks, all but
// OnCredentials, on its own goroutine. Call it once.
func (c *Client) Run(ctx context.Context) {
	var failures backoff
	for {
		lasted, err := c.watch(ctx)
		if ctx.Err() != nil {
			return
		}
		// A controller that accepts streams and drops them is still failing.
		if lasted > maxBackoff {
			failures = backoff{}
			if errors.Is(err, io.EOF) {
				continue // it asked for a new stream, and has staggered these itself
			}
		}
		c.config.Log.Warn("no stream from the controller; trying again", "controller", c.config.Address, "error", err)
		select {
		case <-ctx.Done():
			return
		case <-failures.pause():
		}
	}
}

// watch runs one stream, and returns how long it was accepted for and why it ended.
func (c *Client) watch(ctx context.Context) (time.Duration, error) {
	conn, err := c.newConn()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	deadline := time.AfterFunc(acceptTimeout, cancel)
	stream, err := c.open(ctx, conn)
	inTime := deadline.Stop()
	if !inTime {
		return 0, fmt.Errorf("the stream was not accepted within %s", acceptTimeout)
	}
	if err != nil {
		return 0, err
	}

	c.config.Log.Info("connected to the controller", "controller", c.config.Address)
	accepted := time.Now()
	c.config.OnConnection(true)
	defer c.config.OnConnection(false)
	c.subscriptions.restart()
	helpers.Go(func() { c.send(ctx, stream) })
	trust := make(chan []*x509.Certificate, 1)
	if c.config.OnCredentials != nil {
		helpers.Go(func() { c.identity.keep(ctx, c.signer(conn), trust) })
	}
	err = c.receive(stream, trust)
	return time.Since(accepted), err
}

func (c *Client) newConn() (*grpc.ClientConn, error) {
	trust, err := os.ReadFile(c.config.TrustFile)
	if err != nil {
		return nil, fmt.Errorf("read the trust roots: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(trust) {
		return nil, fmt.Errorf("%s holds no PEM certificate", c.config.TrustFile)
	}
	// passthrough leaves the name to the dialer, sparing gRPC's own DNS queries.
	return grpc.NewClient("passthrough:///"+c.config.Address,
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13})),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(receiveWindow),
		grpc.WithStaticConnWindowSize(receiveWindow),
		grpc.WithReadBufferSize(0), // crypto/tls buffers already
	)
}

func (c *Client) withToken(ctx context.Context) (context.Context, error) {
	token, err := os.ReadFile(c.config.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("read the token: %w", err)
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+strings.TrimSpace(string(token))), nil
}

// signer uses the stream's connection, so the replica that signs is the one
// that sends the roots.
func (c *Client) signer(conn *grpc.ClientConn) signFunc {
	return func(ctx context.Context, request []byte) ([][]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, acceptTimeout)
		defer cancel()
		ctx, err := c.withToken(ctx)
		if err != nil {
			return nil, err
		}
		response, err := discoveryv1.NewDiscoveryServiceClient(conn).Sign(ctx, &discoveryv1.SignRequest{CertificateRequest: request})
		return response.GetChain(), err
	}
}

// open returns a stream that the controller has accepted.
func (c *Client) open(ctx context.Context, conn *grpc.ClientConn) (discoveryv1.DiscoveryService_WatchClient, error) {
	ctx, err := c.withToken(ctx)
	if err != nil {
		return nil, err
	}
	ctx = metadata.AppendToOutgoingContext(ctx, discoveryv1.CapabilitiesKey, capabilities.String())
	stream, err := discoveryv1.NewDiscoveryServiceClient(conn).Watch(ctx)
	if err != nil {
		return nil, err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		if response.GetAccepted() != nil {
			return stream, nil
		}
	}
}

// send stops at the first error, whose cause gRPC gives to the receiver.
func (c *Client) send(ctx context.Context, stream discoveryv1.DiscoveryService_WatchClient) {
	for {
		request := c.subscriptions.flush()
		if request != nil {
			if err := stream.Send(request); err != nil {
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.subscriptions.changed:
		}
	}
}

// receive leaves the latest roots in trust, which has room for one value.
func (c *Client) receive(stream discoveryv1.DiscoveryService_WatchClient, trust chan []*x509.Certificate) error {
	var update endpoints.Update
	var policies policyDecoder
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		switch news := response.GetKind().(type) { // a later release may have other kinds
		case *discoveryv1.WatchResponse_Update:
			if err := c.collect(&update, news.Update, &policies); err != nil {
				return err
			}
		case *discoveryv1.WatchResponse_Inbound:
			c.config.OnInbound(decodeInbound(news.Inbound))
		case *discoveryv1.WatchResponse_Networks:
			networks, err := decodeNetworks(append(news.Networks.GetNetworks(), news.Networks.GetListed()))
			if err != nil {
				return fmt.Errorf("read the mesh's networks: %w", err)
			}
			last := len(networks) - 1
			c.config.OnNetworks(networks[:last:last], networks[last])
		case *discoveryv1.WatchResponse_Unserved:
			c.config.OnUnserved(decodeUnserved(news.Unserved))
		case *discoveryv1.WatchResponse_Trust:
			roots, err := x509.ParseCertificates(slices.Concat(news.Trust.GetRoots()...))
			if err != nil {
				return fmt.Errorf("read the roots: %w", err)
			}
			select {
			case <-trust:
			default:
			}
			trust <- roots
		}
	}
}

// collect adds a part to an update, and delivers that with its last part.
func (c *Client) collect(update *endpoints.Update, part *discoveryv1.Update, policies *policyDecoder) error {
	update.Added = appendEndpoints(update.Added, part.GetAdded())
	update.Removed = appendEndpoints(update.Removed, part.GetRemoved())
	if len(update.Added)+len(update.Removed) > maxUpdateEndpoints {
		return fmt.Errorf("an update has more than %d endpoints", maxUpdateEndpoints)
	}
	if part.GetMore() {
		return nil
	}
	if t, ok := c.subscriptions.find(part.GetSubscriptionId()); ok {
		update.Address, update.Name = t.address, t.name
		update.Snapshot = part.GetSnapshot()
		update.Doubt, update.UnmeshedPod = decodeDoubt(part.GetDoubt()), part.GetUnmeshedPod()
		update.Service = decodeService(part.GetService(), policies, c.config.Log)
		held := c.routesOf(t, part)
		if update.Service != nil {
			update.Service.Routes = held.routes
		}
		if wanted := c.subscriptions.hold(part.GetSubscriptionId(), held); wanted {
			if held.digest != "" && held.routes == nil {
				return errors.New("an update stands for routes that the controller has not sent")
			}
			c.config.OnUpdate(*update)
		}
	}
	*update = endpoints.Update{}
	return nil
}

// routesOf returns the routes that the last part of an update stands for. They are the same
// pointer for as long as they do not change, and for all the addresses that have them.
func (c *Client) routesOf(t target, part *discoveryv1.Update) heldRoutes {
	digest := string(part.GetRoutesDigest())
	if digest == "" {
		return heldRoutes{}
	}
	if known := c.subscriptions.routesWith(digest, t); known != nil || part.GetRoutes() == nil {
		return heldRoutes{digest, known}
	}
	routes, err := decodeRoutes(part.GetRoutes())
	if err != nil {
		c.config.Log.Warn("this sidecar cannot follow some of a Service's rules, so their requests fail; restart the pod",
			"namespace", part.GetService().GetNamespace(), "service", part.GetService().GetName(), "error", err)
	}
	return heldRoutes{digest, routes}
}
