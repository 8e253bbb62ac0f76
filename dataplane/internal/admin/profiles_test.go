package admin

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"
)

// debugPort serves the debug routes, and returns a function that asks for a profile.
// Closing the connection is left to the test's end, or to the caller.
func debugPort(t *testing.T) func(profile string) (*http.Response, net.Conn) {
	t.Helper()
	r, served := newRig(t), make(chan error)
	ln, err := net.Listen("tcp", anyPort.String())
	check(t, err)
	go func() { served <- r.ServeDebug(ln) }()
	t.Cleanup(func() {
		ln.Close()
		check(t, <-served)
	})
	return func(profile string) (*http.Response, net.Conn) {
		conn, err := net.Dial("tcp", ln.Addr().String())
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		fmt.Fprintf(conn, "GET %s%s HTTP/1.1\r\nHost: localhost\r\n\r\n", profilesPath, profile)
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(t, err)
		return reply, conn
	}
}

func wantProfile(t *testing.T, get func(string) (*http.Response, net.Conn), profile string, status int, text string) {
	t.Helper()
	reply, _ := get(profile)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("%s: got %d %.100q, %v; want %d with %q", profile, reply.StatusCode, body, err, status, text)
	}
}

const gzipMagic = "\x1f\x8b"

func TestProfilesAreServedOrRefusedByName(t *testing.T) {
	get := debugPort(t)
	for _, c := range []struct {
		profile string
		status  int
		text    string
	}{
		{"", http.StatusOK, " goroutine heap "},
		{"cpu", http.StatusNotFound, "The profiles are: profile trace"},
		{"heap?gc=1", http.StatusOK, gzipMagic},
		{"heap?seconds=1", http.StatusBadRequest, "-base"},
		{"goroutine?debug=1", http.StatusOK, "netpoll.(*Loop).Turn"},
		{"profile?seconds=0.01", http.StatusOK, gzipMagic},
		{"trace?seconds=0.01", http.StatusOK, " trace\x00"},
	} {
		wantProfile(t, get, c.profile, c.status, c.text)
	}
}

func TestHeapProfileIsRefusedWhileTheProfilerIsOff(t *testing.T) {
	get := debugPort(t)
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 0
	for _, profile := range []string{"heap", "allocs"} {
		wantProfile(t, get, profile, http.StatusConflict, "log level is debug")
	}
}

func TestRecordingIsExclusiveAndEndsWhenItsClientLeaves(t *testing.T) {
	get := debugPort(t)
	first, conn := get("profile?seconds=3600")
	wantProfile(t, get, "profile", http.StatusConflict, "already in use")
	conn.Close()
	first.Body.Close()
	for deadline := time.Now().Add(20 * time.Second); pprof.StartCPUProfile(io.Discard) != nil; runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatal("the recording goes on")
		}
	}
	pprof.StopCPUProfile()
}
