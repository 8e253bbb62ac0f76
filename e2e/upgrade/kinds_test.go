//go:build e2e

package upgrade

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weirmesh/weir/e2e/internal/proc"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// A kind of call has a server that answers with its pod's name and the text that it was sent.
type kind struct {
	name     string
	number   uint32
	declared discoveryv1.Protocol
	// serve returns when the listener is closed.
	serve func(listener net.Listener, pod string)
	// connect returns a client, which keeps its connections if the protocol can.
	connect  func(from *pod, address string) client
	largest  int
	isDenial func(error) bool
	// opaque kinds are those on whose manual ports a test can end a connection as it likes.
	opaque bool
}

type client interface {
	call(ctx context.Context, text string) (reply string, err error)
	io.Closer
}

// A server has a port in each state for each kind.
type portState uint32

const (
	open   portState = iota
	closed           // nothing listens
	denied           // the application listens, and the sidecar admits no caller
	manual           // a test listens, and plays both ends
)

func (k kind) port(state portState) uint32 { return 8000 + 100*uint32(state) + k.number }

// largeText is many times what a sidecar reads at once, or keeps for a retry.
const largeText = 2 << 20

// kinds has each with its protocol declared, and detected.
func kinds() (all []kind) {
	forbidden := func(err error) bool { return errors.Is(err, statusError(http.StatusForbidden)) }
	reset := func(err error) bool { return errors.Is(err, syscall.ECONNRESET) }
	var http1, http2 http.Protocols
	http1.SetHTTP1(true)
	http2.SetUnencryptedHTTP2(true)
	for _, k := range []kind{
		{
			name: "GET", declared: discoveryv1.Protocol_PROTOCOL_HTTP, largest: 32 << 10, isDenial: forbidden,
			serve: serveHTTP(http1), connect: connectHTTP(http1, http.MethodGet),
		},
		{
			name: "POST", declared: discoveryv1.Protocol_PROTOCOL_HTTP, largest: largeText, isDenial: forbidden,
			serve: serveHTTP(http1), connect: connectHTTP(http1, http.MethodPost),
		},
		{
			name: "HTTP2", declared: discoveryv1.Protocol_PROTOCOL_HTTP2, largest: largeText, isDenial: forbidden,
			serve: serveHTTP(http2), connect: connectHTTP(http2, http.MethodPost),
		},
		{
			name: "gRPC", declared: discoveryv1.Protocol_PROTOCOL_HTTP2, largest: largeText,
			isDenial: func(err error) bool { return status.Code(err) == codes.PermissionDenied },
			serve:    serveGRPC, connect: connectGRPC,
		},
		{
			name: "TCP", declared: discoveryv1.Protocol_PROTOCOL_TCP, largest: largeText, isDenial: reset, opaque: true,
			serve: serveTCP(false), connect: connectTCP(false),
		},
		{
			name: "server first", declared: discoveryv1.Protocol_PROTOCOL_TCP, largest: largeText, isDenial: reset,
			serve: serveTCP(true), connect: connectTCP(true),
		},
	} {
		detected := k
		detected.name, detected.declared = k.name+" detected", discoveryv1.Protocol_PROTOCOL_UNSPECIFIED
		k.number, detected.number = uint32(len(all)), uint32(len(all)+1)
		all = append(all, k, detected)
	}
	return all
}

func serveHTTP(protocols http.Protocols) func(net.Listener, string) {
	return func(listener net.Listener, pod string) {
		server := http.Server{Protocols: &protocols, ReadHeaderTimeout: proc.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprintf(w, "%s\n%s%s", pod, r.URL.Query().Get("text"), body)
		})}
		defer server.Close()
		_ = server.Serve(listener)
	}
}

type statusError int

func (e statusError) Error() string { return fmt.Sprint("status ", int(e)) }

type httpClient struct {
	*http.Transport
	method, address string
}

func connectHTTP(protocols http.Protocols, method string) func(*pod, string) client {
	return func(from *pod, address string) client {
		return httpClient{&http.Transport{DialContext: from.dial, Protocols: &protocols}, method, address}
	}
}

func (c httpClient) call(ctx context.Context, text string) (string, error) {
	if c.method == http.MethodGet {
		return fetch(ctx, c.Transport, c.method, "http://"+c.address+"/?text="+url.QueryEscape(text), "")
	}
	return fetch(ctx, c.Transport, c.method, "http://"+c.address+"/", text)
}

// fetch returns the body of a reply, or a [statusError].
func fetch(ctx context.Context, transport *http.Transport, method, target, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", statusError(reply.StatusCode)
	}
	answer, err := io.ReadAll(reply.Body)
	return string(answer), err
}

func (c httpClient) Close() error {
	c.CloseIdleConnections()
	return nil
}

func serveGRPC(listener net.Listener, pod string) {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var text wrapperspb.StringValue
		if err := stream.RecvMsg(&text); err != nil {
			return err
		}
		return stream.SendMsg(wrapperspb.String(pod + "\n" + text.GetValue()))
	}))
	defer server.Stop()
	_ = server.Serve(listener)
}

type grpcClient struct{ *grpc.ClientConn }

func connectGRPC(from *pod, address string) client {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return from.dial(ctx, "tcp", address) }))
	if err != nil {
		panic(err) // the options are wrong
	}
	return grpcClient{conn}
}

func (c grpcClient) call(ctx context.Context, text string) (string, error) {
	var reply wrapperspb.StringValue
	err := c.Invoke(ctx, "/upgrade.Server/Echo", wrapperspb.String(text), &reply)
	return reply.GetValue(), err
}

// serveTCP gives its name before or after the caller's text, and the text once the caller has closed its side.
func serveTCP(speaksFirst bool) func(net.Listener, string) {
	answer := func(conn net.Conn, name string) {
		defer conn.Close()
		if speaksFirst {
			fmt.Fprint(conn, name)
			name = ""
		}
		if text, err := io.ReadAll(conn); err == nil {
			fmt.Fprintf(conn, "%s%s", name, text)
		}
	}
	return func(listener net.Listener, pod string) {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go answer(conn, pod+"\n")
		}
	}
}

type tcpClient struct {
	from           *pod
	address        string
	awaitsGreeting bool
}

func connectTCP(awaitsGreeting bool) func(*pod, string) client {
	return func(from *pod, address string) client { return tcpClient{from, address, awaitsGreeting} }
}

func (c tcpClient) call(ctx context.Context, text string) (string, error) {
	conn, err := c.from.dial(ctx, "tcp", c.address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	replies := bufio.NewReader(conn)
	if c.awaitsGreeting {
		if _, err := replies.Peek(1); err != nil {
			return "", err
		}
	}
	// A reset is reported once, to whichever of these meets it.
	_, writeErr := io.WriteString(conn, text)
	closeErr := conn.(*net.TCPConn).CloseWrite()
	reply, readErr := io.ReadAll(replies)
	return string(reply), errors.Join(writeErr, closeErr, readErr)
}

func (tcpClient) Close() error { return nil }
