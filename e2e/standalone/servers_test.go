//go:build linux

package standalone

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

// namedServer answers HTTP/1.1, HTTP/2 and gRPC on one port, with its name and the path.
func (r *rig) namedServer(name string) *httptest.Server {
	calls := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		if err := stream.RecvMsg(new(wrapperspb.StringValue)); err != nil {
			return err
		}
		return stream.SendMsg(wrapperspb.String(name + " " + method))
	}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Content-Type") == "application/grpc" {
			calls.ServeHTTP(w, request)
			return
		}
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, name, " ", request.URL.Path)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	r.t.Cleanup(server.Close)
	return server
}

// startFile runs the proxy with a whole file that has no admin address, and waits until it is ready.
func (r *rig) startFile(text string) {
	r.t.Helper()
	r.putFile(text)
	r.launch(exec.Command(r.program, "run", "--config", r.file))
	must(r.t, standalone.AwaitReady(r.t.Context(), r.proxy, r.admin))
}

// putFile renames such a file into place.
func (r *rig) putFile(text string) {
	r.t.Helper()
	path, err := r.group.WriteFile("next.yaml", fmt.Sprintf("admin: %s\n%s", r.admin, text))
	must(r.t, err)
	must(r.t, os.Rename(path, r.file))
}

// A client keeps its connection. It takes a header's name and value, or neither, and returns what
// the server said, or else the status and any Location.
type client func(path string, header ...string) string

func (r *rig) httpClient(address netip.AddrPort, http2 bool) client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	r.t.Cleanup(transport.CloseIdleConnections)
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	return func(path string, header ...string) string {
		r.t.Helper()
		ctx, cancel := context.WithTimeout(r.t.Context(), proc.Patience)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String()+path, nil)
		must(r.t, err)
		if len(header) > 0 {
			request.Header.Set(header[0], header[1])
		}
		reply, err := transport.RoundTrip(request)
		must(r.t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		must(r.t, err)
		if reply.StatusCode != http.StatusOK {
			return strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("Location")))
		}
		return string(body)
	}
}

func (r *rig) grpcClient(address netip.AddrPort) client {
	conn, err := grpc.NewClient("passthrough:///"+address.String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return func(path string, header ...string) string {
		r.t.Helper()
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(r.t.Context(), header...), proc.Patience)
		defer cancel()
		var reply wrapperspb.StringValue
		must(r.t, conn.Invoke(ctx, path, new(wrapperspb.StringValue), &reply))
		return reply.GetValue()
	}
}

func (r *rig) clients() map[string]client {
	return map[string]client{"HTTP/1.1": r.httpClient(r.listen, false), "HTTP/2": r.httpClient(r.listen, true), "gRPC": r.grpcClient(r.listen)}
}
