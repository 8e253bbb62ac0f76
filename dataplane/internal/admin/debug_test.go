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

// debugPort is the address of the debug routes.
type debugPort string

func newDebugPort(t *testing.T) debugPort {
	t.Helper()
	r, served := newRig(t), make(chan error)
	ln, err := net.Listen("tcp", anyPort.String())
	check(t, err)
	go func() { served <- r.ServeDebug(ln) }()
	t.Cleanup(func() {
		ln.Close()
		check(t, <-served)
	})
	return debugPort(ln.Addr().String())
}

// ask returns a connection on which a profile has been asked for.
func (p debugPort) ask(t *testing.T, profile string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", string(p))
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	fmt.Fprintf(conn, "GET /debug/pprof/%s HTTP/1.1\r\nHost: localhost\r\n\r\n", profile)
	return conn
}

func (p debugPort) want(t *testing.T, profile string, status int, text string) {
	t.Helper()
	reply, err := http.ReadResponse(bufio.NewReader(p.ask(t, profile)), nil)
	check(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("%s: got %d %.100q, %v; want %d with %q", profile, reply.StatusCode, body, err, status, text)
	}
}

const gzipMagic = "\x1f\x8b"

func TestProfilesAreServedOrRefusedByName(t *testing.T) {
	port := newDebugPort(t)
	for _, c := range []struct {
		profile string
		status  int
		text    string
	}{
		{"", http.StatusOK, ">goroutine<"},
		{"cpu", http.StatusNotFound, "Unknown profile"},
		{"heap?gc=1", http.StatusOK, gzipMagic},
		{"heap?seconds=1", http.StatusOK, gzipMagic},
		{"goroutine?debug=1", http.StatusOK, "netpoll.(*Loop).Turn"},
		{"profile?seconds=1", http.StatusOK, gzipMagic},
		{"trace?seconds=0.01", http.StatusOK, " trace\x00"},
	} {
		port.want(t, c.profile, c.status, c.text)
	}
}

func TestHeapProfileIsRefusedWhileTheProfilerIsOff(t *testing.T) {
	port := newDebugPort(t)
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 0
	for _, profile := range []string{"heap", "allocs"} {
		port.want(t, profile, http.StatusConflict, "log level is debug")
	}
}

func TestRecordingIsExclusiveAndEndsWhenItsClientLeaves(t *testing.T) {
	port := newDebugPort(t)
	conn := port.ask(t, "profile?seconds=3600")
	await(t, "the recording to begin", isRecording)
	port.want(t, "profile", http.StatusInternalServerError, "already in use")
	conn.Close()
	await(t, "the recording to end", func() bool { return !isRecording() })
}

// isRecording looks for the goroutine that runtime/pprof keeps meanwhile.
func isRecording() bool {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder takes all
	return strings.Contains(stacks.String(), "pprof.profileWriter")
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
