//go:build linux && e2e

package fidelity

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testport"
)

// reading is what a server took a request for.
type reading struct{ How, Method, Path string }

// reader is a server that answers each request with its readings.
type reader struct {
	name         string
	http1, http2 netip.AddrPort
	decode       func(body []byte) ([]reading, error)
}

// startReaders takes no *testing.T, since a fuzzer starts them once for all its inputs.
func startReaders(tb testing.TB) []reader {
	group, err := proc.NewGroup()
	check(tb, err)
	tb.Cleanup(func() { check(tb, group.Close()) })
	return []reader{goReader(tb), nodeReader(tb, group), nginxReader(tb, group, "on"), nginxReader(tb, group, "off")}
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func fromJSON(body []byte) (readings []reading, err error) {
	err = json.Unmarshal(body, &readings)
	return readings, err
}

func goReader(tb testing.TB) reader {
	mux := http.NewServeMux()
	for _, pattern := range []string{"/{$}", "/health", "/docs/{$}", "/public", "/public/", "/public/uploads", "/public/uploads/", "/api/v1", "/api/v1/", "/admin/"} {
		mux.Handle(pattern, http.NotFoundHandler())
	}
	server := &http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cleaned := path.Clean("/" + r.URL.Path)
		if cleaned != "/" && strings.HasSuffix(r.URL.Path, "/") {
			cleaned += "/"
		}
		readings := []reading{{"URL.Path", r.Method, r.URL.Path}, {"EscapedPath", r.Method, r.URL.EscapedPath()}, {"path.Clean", r.Method, cleaned}}
		if _, pattern := mux.Handler(r); pattern != "" {
			readings = append(readings, reading{"ServeMux", r.Method, strings.TrimSuffix(pattern, "{$}")})
		}
		_ = json.NewEncoder(w).Encode(readings) // the caller tells of a failure
	})
	listener, address, err := proc.Listen()
	check(tb, err)
	go func() { _ = server.Serve(listener) }() // ends with Close
	tb.Cleanup(func() { server.Close() })
	return reader{"Go", address, address, fromJSON}
}

func nodeReader(tb testing.TB, group *proc.Group) reader {
	r := reader{"Node", reserve(tb), reserve(tb), fromJSON}
	r.run(tb, group, "node", "--no-deprecation", "testdata/reader.mjs", r.http1.Addr().String(), fmt.Sprint(r.http1.Port()), fmt.Sprint(r.http2.Port()))
	return r
}

// nginxReader tells the path by which nginx chooses a location and a file.
func nginxReader(tb testing.TB, group *proc.Group, mergeSlashes string) reader {
	r := reader{"nginx with merge_slashes " + mergeSlashes, reserve(tb), reserve(tb), func(body []byte) ([]reading, error) {
		method, uri, _ := strings.Cut(string(body), " ")
		return []reading{{"$uri", method, uri}}, nil
	}}
	file, err := group.WriteFile(mergeSlashes+".conf", fmt.Sprintf(`
		daemon off; master_process off; pid %[1]s.pid; error_log stderr crit;
		events {}
		http {
			access_log off; merge_slashes %[1]s;
			client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			server { listen %[2]s; listen %[3]s http2; return 200 "$request_method $uri"; }
		}`, mergeSlashes, r.http1, r.http2))
	check(tb, err)
	r.run(tb, group, "nginx", "-e", "stderr", "-p", group.Path(""), "-c", file)
	return r
}

func reserve(tb testing.TB) netip.AddrPort {
	address, err := testport.Reserve()
	check(tb, err)
	return address
}

func (r reader) run(tb testing.TB, group *proc.Group, program string, args ...string) {
	process, err := group.StartArgs(r.name, append([]string{testenv.NeedProgram(tb, program)}, args...)...)
	check(tb, err)
	check(tb, process.AwaitListening(tb.Context(), r.http1))
	check(tb, process.AwaitListening(tb.Context(), r.http2))
}
