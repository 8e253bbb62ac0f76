package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/testpki"
)

// serveEveryProtocol returns once its ports are open. They close with the process.
func (s *server) serveEveryProtocol(ctx context.Context) error {
	pair := testpki.NewRoot().Issue("test:server", time.Hour)
	secure := &http.Server{Handler: s, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair.Certificate}}, ReadHeaderTimeout: time.Minute}
	for port, serve := range map[int]func(net.Listener) error{
		wire.GRPCPort:    newGRPCServer(s).Serve,
		wire.GreeterPort: s.greet,
		wire.HTTPSPort:   func(ln net.Listener) error { return secure.ServeTLS(ln, "", "") },
	} {
		ln, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", port))
		if err != nil {
			return err
		}
		go func() { _ = serve(ln) }() // its callers notice a failure
	}
	return nil
}

// greet speaks first, and then echoes until its caller has no more to say.
func (s *server) greet(ln net.Listener) error {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.WriteString(conn, wire.Greeting(s.pod, conn.RemoteAddr().(*net.TCPAddr).IP.String()))
			_, _ = io.Copy(conn, conn)
		}()
	}
}

// impersonate stands where a sidecar should. Each argument is ADDRESS=PEM, with
// the certificate and key to offer there. A caller that accepts them gets 200.
func impersonate(ctx context.Context, args []string) error {
	for _, arg := range args {
		address, text, _ := strings.Cut(arg, "=")
		config, err := sidecarTLS(text)
		if err != nil {
			return err
		}
		ln, err := tls.Listen("tcp", address, config)
		if err != nil {
			return err
		}
		go func() {
			for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
				_, _ = io.WriteString(conn, "\xf7\x00") // the reply that accepts the connection
				_, _ = conn.Read(make([]byte, maxReceived))
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
				_ = conn.Close()
			}
		}()
	}
	<-ctx.Done()
	return nil
}

// sidecarTLS opens as a sidecar does, and trusts anybody.
func sidecarTLS(pem string) (*tls.Config, error) {
	pair, err := tls.X509KeyPair([]byte(pem), []byte(pem))
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, NextProtos: []string{"weir.v1.http"},
		InsecureSkipVerify: true, // it is the peer's checks that are under test
	}, err
}
