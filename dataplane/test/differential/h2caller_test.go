package differential

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

func onlyHTTP2() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true)
	return p
}

// callHTTP2 leaves it to net/http to open connections, and to send again what a server has not taken.
func (w *world) callHTTP2(c caller, to netip.AddrPort) {
	var client *h2Client
	for _, batch := range c.batches {
		if client == nil {
			client = w.newH2Client(c, to)
			defer client.quit()
		}
		var streams sync.WaitGroup
		for _, d := range batch {
			streams.Go(func() { w.records[d.id].playStream(w.ctx, client) })
		}
		streams.Wait()
		if how := batch[0].quit.how; how == byFIN || how == byReset {
			client = nil
		}
	}
}

type h2Client struct {
	*http.Transport
	quit func() // closes its connections
}

func (w *world) newH2Client(c caller, to netip.AddrPort) *h2Client {
	ctx, cancel := context.WithCancel(w.ctx)
	return &h2Client{quit: cancel, Transport: &http.Transport{
		Protocols: onlyHTTP2(), DisableCompression: true, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: c.window},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return dial(ctx, to) },
	}}
}

// callerStream is a [line].
type callerStream struct {
	io.Reader
	upload atomic.Pointer[io.PipeWriter] // that of the last attempt
	conn   atomic.Pointer[socket]
	cancel func()
}

func (s *callerStream) Write(p []byte) (int, error) { return s.upload.Load().Write(p) }

func (s *callerStream) hangUp(how ending) {
	if how == byFIN {
		_ = s.upload.Load().Close()
	} else {
		s.cancel()
	}
}

// leave resets the stream, or ends its whole connection.
func (s *callerStream) leave(how ending) {
	if conn := s.conn.Load(); how != byStreamReset && conn != nil {
		conn.end(how)
	}
	s.cancel()
}

func (r *record) newRequest(ctx context.Context, s *callerStream) *http.Request {
	trace := &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) { s.conn.Store(c.Conn.(*socket)) }}
	if r.quit.stage == atOnce {
		trace.WroteHeaders = func() { go s.leave(r.quit.how) }
	}
	request, _ := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), r.method, fmt.Sprint("http://test/", r.id), nil)
	request.Header.Set("Dialogue", strconv.Itoa(r.id))
	if r.grpc {
		request.Header.Set("Content-Type", "application/grpc")
		request.Header.Set("Te", "trailers")
	}
	if r.request.size == 0 && r.takeover == noTakeover {
		return request
	}
	if r.request.framing == sized {
		request.ContentLength = int64(r.request.size)
	}
	if r.request.trailers {
		request.Trailer = http.Header{"Sum": {strconv.Itoa(r.id)}}
	}
	request.GetBody = func() (io.ReadCloser, error) {
		body, upload := io.Pipe()
		s.upload.Store(upload)
		context.AfterFunc(ctx, func() { _ = upload.CloseWithError(ctx.Err()) })
		if r.quit.stage == inUpload {
			go r.send(theCaller, upload, r.content(theCaller, r.request.size/2))
		} else if r.takeover == noTakeover {
			go func() {
				r.send(theCaller, upload, r.content(theCaller, r.request.size))
				_ = upload.Close()
			}()
		}
		return body, nil
	}
	request.Body, _ = request.GetBody()
	return request
}

func (r *record) playStream(ctx context.Context, client *h2Client) {
	time.Sleep(r.pause)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &callerStream{cancel: cancel}
	leavesUnanswered := r.quit.who == theCaller && r.quit.stage != inReply
	if leavesUnanswered {
		defer context.AfterFunc(r.reached.raised, func() { s.leave(r.quit.how) })()
	}
	reply, err := client.RoundTrip(r.newRequest(ctx, s))
	if err != nil {
		r.caller.failed("no reply", err)
		return
	}
	defer reply.Body.Close()
	switch {
	case reply.Header.Get("Proxy-Status") != "":
		r.caller.failed("no reply", errors.New(reply.Header.Get("Proxy-Status")))
		return
	case reply.Header.Get("Dialogue") != strconv.Itoa(r.id):
		r.caller.failed(fmt.Sprint(reply.Status, reply.Header), errForeign)
		return
	}
	r.caller.saw("%d %v", reply.StatusCode, reply.Header)
	s.Reader = reply.Body
	var whole bool
	switch {
	case r.takeover == byStream:
		whole = r.converse(theCaller, s)
	case r.quit.is(theCaller, inReply):
		s.leave(r.quit.how)
	default:
		whole = r.caller.took(r.take(theServer, s))
	}
	if whole {
		r.caller.saw("trailers %v", reply.Trailer)
	}
}
