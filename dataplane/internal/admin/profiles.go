package admin

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	// profilesPath and the parameters below it are those that "go tool pprof" expects.
	profilesPath = "/debug/pprof/"
	binary       = "application/octet-stream"
)

// serveProfile calls runtime/pprof itself. net/http/pprof behind fasthttp's adaptor
// would add 0.3 MB to every sidecar, and go on recording after its client has left.
func (s *Server) serveProfile(ctx context.Context, c *fasthttp.RequestCtx, name string) {
	switch profile := pprof.Lookup(name); {
	case name == "profile":
		sendRecording(ctx, c, 30*time.Second, pprof.StartCPUProfile, pprof.StopCPUProfile)
	case name == "trace":
		sendRecording(ctx, c, time.Second, trace.Start, trace.Stop)
	case profile == nil:
		if name != "" {
			c.SetStatusCode(fasthttp.StatusNotFound)
		}
		fmt.Fprint(c, "The profiles are: profile trace")
		for _, p := range pprof.Profiles() {
			fmt.Fprint(c, " ", p.Name())
		}
		fmt.Fprintln(c)
	case (name == "heap" || name == "allocs") && runtime.MemProfileRate == 0:
		fail(c, fasthttp.StatusConflict, "a sidecar profiles its heap only if its log level is debug")
	case c.QueryArgs().Has("seconds"):
		fail(c, fasthttp.StatusBadRequest, "only profile and trace take seconds; compare two others with pprof's -base")
	default:
		if c.QueryArgs().GetUintOrZero("gc") > 0 {
			runtime.GC()
		}
		debug, contentType := c.QueryArgs().GetUintOrZero("debug"), binary
		if debug > 0 {
			contentType = plainText
		}
		s.stream(c, contentType, func(w *bufio.Writer) error { return profile.WriteTo(w, debug) })
	}
}

// sendRecording sends a recording of the length that the request asks for, or else the usual one.
func sendRecording(ctx context.Context, c *fasthttp.RequestCtx, length time.Duration, start func(io.Writer) error, stop func()) {
	if seconds, err := c.QueryArgs().GetUfloat("seconds"); err == nil && seconds > 0 {
		length = time.Duration(seconds * float64(time.Second))
	}
	// The server closes the reader when the reply ends, which frees a blocked writer.
	reader, writer := io.Pipe()
	if err := start(writer); err != nil { // another is under way
		fail(c, fasthttp.StatusConflict, err.Error())
		return
	}
	c.SetContentType(binary)
	c.Response.ImmediateHeaderFlush = true
	c.SetBodyStream(reader, -1)
	go func() {
		select {
		case <-time.After(length):
		case <-ctx.Done():
		}
		stop()
		writer.Close()
	}()
}
