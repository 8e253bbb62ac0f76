package main

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// The cluster tests are only as good as these counts.

func send(t *testing.T, url string, l *load) wire.Report {
	t.Helper()
	var err error
	if l.request, err = http.NewRequestWithContext(t.Context(), http.MethodGet, url, http.NoBody); err != nil {
		t.Fatal(err)
	}
	l.timeout, l.onFirstOutcome = time.Minute, func() {}
	return l.run(t.Context())
}

func TestClientAndServerAgreeOnTheCounts(t *testing.T) {
	s := &server{pod: "a", usual: behaviour{status: http.StatusOK}}
	web := httptest.NewUnstartedServer(s)
	web.Config.ConnState = s.countConnection
	web.Start()
	report := send(t, web.URL+"?status=503", &load{callers: 1, requests: 20})
	web.Close()

	if report.Connections != 1 || report.Failed() != 20 || report.ByStatus[503] != 20 || report.ByPod["a"] != 20 {
		t.Errorf("the client reports %+v", report)
	}
	if want := (wire.Stats{Connections: 1, Requests: 20, PeakAtWork: 1}); s.stats != want {
		t.Errorf("the server reports %+v, want %+v", s.stats, want)
	}
}

func TestBrokenConnectionIsReportedAndNotRetried(t *testing.T) {
	var seen atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		number := seen.Add(1)
		if number == 3 {
			panic(http.ErrAbortHandler)
		}
	}))
	defer web.Close()

	report := send(t, web.URL, &load{callers: 1, requests: 5})
	if report.Failed() != 1 || len(report.Errors) != 1 || report.Connections != 2 || seen.Load() != 5 {
		t.Errorf("the server saw %d requests, and the client reports %+v", seen.Load(), report)
	}
}
