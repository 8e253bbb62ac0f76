package soak

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// The soak is only as good as these counts.

// serve runs a server until the test ends.
func serve(t *testing.T, folder string) Ports {
	t.Helper()
	listeners, ports := map[Protocol]net.Listener{}, Ports{}
	for _, protocol := range Protocols() {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		listeners[protocol], ports[protocol] = listener, listener.Addr().(*net.TCPAddr).Port
	}
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		if err := Serve(t.Context(), folder, "server", listeners); err != nil {
			t.Error(err)
		}
	})
	return ports
}

// callUntil calls until the journals show something, and returns them once the calls have ended.
func callUntil(t *testing.T, folder string, ports Ports, seen func(*Tally) bool) *Tally {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	go func() {
		for tick := time.Tick(interval); ctx.Err() == nil; <-tick {
			if tally, err := Read(folder); err == nil && seen(tally) {
				stop()
			}
		}
	}()
	if err := Call(ctx, folder, "caller", "127.0.0.1", ports); err != nil {
		t.Fatal(err)
	}
	tally, err := Read(folder)
	if err != nil || !seen(tally) {
		t.Fatalf("got %+v, %v", tally, err)
	}
	return tally
}

func TestWithNoProxyEveryProtocolEchoesAndTheBoundsAreBreached(t *testing.T) {
	folder := t.TempDir()
	tally := callUntil(t, folder, serve(t, folder), func(tally *Tally) bool {
		echoed := map[Protocol]int{}
		for protocol, calls := range tally.Calls {
			echoed[protocol] = calls
		}
		for _, failure := range tally.Failures {
			echoed[failure.Protocol]--
		}
		return min(echoed[HTTP], echoed[GRPC], echoed[WebSocket], echoed[TCP]) > clients && len(tally.Breaches) > 0
	})
	if len(tally.WrongReplies)+len(tally.RunTwice) > 0 || tally.Posts == 0 || tally.AtBound[AtCallerBound] == 0 {
		t.Errorf("got %+v", tally)
	}
}

func TestFaultyProxyIsCaught(t *testing.T) {
	folder := t.TempDir()
	server := "http://" + address("127.0.0.1", serve(t, folder)[HTTP])
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		body, _ := io.ReadAll(r.Body)
		for range 2 {
			request, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, server, strings.NewReader(string(body)))
			if reply, err := http.DefaultClient.Do(request); err == nil {
				_ = reply.Body.Close()
			}
		}
		_, _ = io.WriteString(w, message{pod: "another"}.text())
	}))
	defer proxy.Close()
	callUntil(t, folder, Ports{HTTP: proxy.Listener.Addr().(*net.TCPAddr).Port}, func(tally *Tally) bool {
		return len(tally.WrongReplies) > 0 && len(tally.RunTwice) > 0 && len(tally.Failures) > 0
	})
}
