package soak

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A client is the usual library's, with its usual settings, and makes one call
// at a time on one connection. HTTP's and gRPC's replace a connection that was
// closed while idle, as they would in an application.
type client interface {
	call(ctx context.Context, m message) (reply string, err error)
	io.Closer
}

func dial(ctx context.Context, protocol Protocol, address string) (client, error) {
	switch protocol {
	case GRPC:
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		return grpcClient{conn}, err
	case WebSocket:
		conn, _, err := websocket.Dial(ctx, "ws://"+address, &websocket.DialOptions{HTTPClient: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}) //nolint:bodyclose // the library does
		if err == nil {
			conn.SetReadLimit(maxMessage)
		}
		return webSocketClient{conn}, err
	case TCP:
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		return tcpClient{conn, bufio.NewReader(conn)}, err
	case HTTP, Overload:
	}
	return httpClient{&http.Transport{}, address}, nil
}

// statusError is a whole reply that is not 200, and leaves its connection fit for use.
type statusError string

func (e statusError) Error() string { return string(e) }

type httpClient struct {
	*http.Transport
	address string
}

func (c httpClient) call(ctx context.Context, m message) (string, error) {
	method, query, body := http.MethodPost, url.Values{"id": {m.id()}}, m.text()
	if m.number%3 == 0 && len(body) < 1<<10 {
		query.Set("text", body)
		method, body = http.MethodGet, ""
	}
	if m.protocol == Overload && m.number%2 == 0 {
		query.Set("slow", "")
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.address+"/?"+query.Encode(), strings.NewReader(body))
	if err != nil {
		return "", err
	}
	reply, err := c.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxMessage))
	if err == nil && reply.StatusCode != http.StatusOK {
		err = statusError(reply.Status + " " + reply.Header.Get("Proxy-Status"))
	}
	return string(text), err
}

func (c httpClient) Close() error {
	c.CloseIdleConnections()
	return nil
}

type grpcClient struct{ *grpc.ClientConn }

func (c grpcClient) call(ctx context.Context, m message) (string, error) {
	var reply wrapperspb.StringValue
	err := c.Invoke(ctx, "/soak.Server/Echo", wrapperspb.String(m.text()), &reply)
	return reply.GetValue(), err
}

type webSocketClient struct{ conn *websocket.Conn }

func (c webSocketClient) call(ctx context.Context, m message) (string, error) {
	if err := c.conn.Write(ctx, websocket.MessageText, []byte(m.text())); err != nil {
		return "", err
	}
	_, reply, err := c.conn.Read(ctx)
	return string(reply), err
}

func (c webSocketClient) Close() error { return c.conn.CloseNow() }

type tcpClient struct {
	net.Conn
	replies *bufio.Reader
}

func (c tcpClient) call(ctx context.Context, m message) (string, error) {
	deadline, _ := ctx.Deadline()
	if err := c.SetDeadline(deadline); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(c, m.text()); err != nil {
		return "", err
	}
	reply, err := c.replies.ReadString('\n')
	return strings.TrimSuffix(reply, "\n"), err
}
