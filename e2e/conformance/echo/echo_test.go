package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/gateway-api/conformance/utils/echo"
)

// The suite's verdict is only as good as these reports, so they are read with its own parser.

func ask(t *testing.T, url string, args ...string) echo.Response {
	t.Helper()
	var out strings.Builder
	if err := call(t.Context(), &out, url, args); err != nil {
		t.Fatal(err)
	}
	return echo.ParseResponse(out.String())
}

func TestReportIsOfWhatArrivedAndNotOfWhatWasSent(t *testing.T) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Removed")
		r.Header.Add("Added", "b")
		w.Header().Set("Reply", "c")
		w.WriteHeader(http.StatusAccepted)
		server{"pod"}.ServeHTTP(w, r)
	}))
	defer web.Close()

	got := ask(t, web.URL+"/path?query", "--method=PUT", "-H", "Host:other", "-H", "added:a", "-H", "Removed:x")
	if got.Code != "202" || got.Hostname != "pod" || got.Host != "other" || got.Method != http.MethodPut || got.URL != "/path?query" ||
		!slices.Equal(got.RequestHeaders["Added"], []string{"a", "b"}) || got.RequestHeaders["Removed"] != nil || got.ResponseHeaders.Get("Reply") != "c" {
		t.Errorf("got %s", got)
	}
}

func TestRedirectIsReportedAndNotFollowed(t *testing.T) {
	web := httptest.NewServer(http.RedirectHandler("/elsewhere", http.StatusSeeOther))
	defer web.Close()
	if got := ask(t, web.URL); got.Code != "303" || got.Hostname != "" || got.ResponseHeaders.Get("Location") != "/elsewhere" {
		t.Errorf("got %s", got)
	}
}

func TestEachGRPCCallIsReportedAndAFailedOneIsNot(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s, url := server{"pod"}.grpcServer(), "grpc://"+listener.Addr().String()
	defer s.Stop()
	go func() { _ = s.Serve(listener) }()

	got := ask(t, url, "--count=3", "-H", "Name:value")
	if got.Code != "200" || got.Hostname != "pod" || len(got.RequestHeaders["Name"]) != 3 || strings.Count(got.RawContent, "\n\n") != 3 {
		t.Errorf("got %s", got)
	}
	s.Stop()
	var out strings.Builder
	if err := call(t.Context(), &out, url, nil); err == nil || out.Len() > 0 {
		t.Errorf("with no server, got %q and error %v", &out, err)
	}
}
