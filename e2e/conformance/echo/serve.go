package main

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weirmesh/weir/internal/testpki"
)

// server answers each request with a description of it.
type server struct{ hostname string }

func serve(ctx context.Context, args []string) error {
	var httpPorts, tlsPorts, grpcPorts, tcpPorts []string
	flags := flag.NewFlagSet("server", flag.ContinueOnError)
	for name, ports := range map[string]*[]string{"port": &httpPorts, "tls": &tlsPorts, "grpc": &grpcPorts, "tcp": &tcpPorts} {
		flags.Func(name, "a port", func(port string) error {
			*ports = append(*ports, port)
			return nil
		})
	}
	const unread = "not read: this image has no such file, and makes its own certificate"
	flags.String("crt", "", unread)
	flags.String("key", "", unread)
	if err := flags.Parse(args); err != nil {
		return err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	s := server{hostname}
	secure := &tls.Config{Certificates: []tls.Certificate{testpki.NewRoot().Issue("test:echo", time.Hour).Certificate}}

	ports := slices.Concat(httpPorts, grpcPorts, tcpPorts)
	failed := make(chan error, len(ports))
	for _, port := range ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+port)
		if err != nil {
			return err
		}
		if slices.Contains(tlsPorts, port) {
			listener = tls.NewListener(listener, secure)
		}
		serveOn := echoBytes
		switch {
		case slices.Contains(httpPorts, port):
			serveOn = (&http.Server{Handler: s, ReadHeaderTimeout: time.Minute}).Serve
		case slices.Contains(grpcPorts, port):
			serveOn = s.grpcServer().Serve
		}
		go func() { failed <- serveOn(listener) }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func (s server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "Hostname=%s\nHost=%s\nMethod=%s\nURL=%s\nProto=%s\n%s",
		s.hostname, r.Host, r.Method, r.RequestURI, r.Proto, fieldLines("RequestHeader", r.Header))
}

// grpcServer takes a unary call to any method.
func (s server) grpcServer() *grpc.Server {
	return grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(&emptypb.Empty{}); err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(stream)
		fields, _ := metadata.FromIncomingContext(stream.Context())
		delete(fields, ":authority") // which the suite would take for a field with no name
		return stream.SendMsg(wrapperspb.String(fmt.Sprintf("Hostname=%s\nURL=%s\n%s", s.hostname, method, fieldLines("RequestHeader", fields))))
	}))
}

func echoBytes(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // the caller notices a failure
		}()
	}
}
