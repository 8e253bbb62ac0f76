package differential

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"
)

func (w *world) serveHTTP2(h habits, ln net.Listener) {
	s := &http.Server{
		Protocols: onlyHTTP2(), ErrorLog: log.New(io.Discard, "", 0),
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: h.streamLimit, MaxReceiveBufferPerStream: h.window},
		Handler: http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
			if r := w.begin(request.Header.Get("Dialogue")); r != nil {
				defer r.served.raise()
				r.answerStream(&serverStream{request.Body, reply}, request)
			}
		}),
	}
	context.AfterFunc(w.ctx, func() { _ = s.Close() })
	_ = s.Serve(ln) // it ends when it is closed
}

// serverStream is a [line].
type serverStream struct {
	io.Reader
	reply http.ResponseWriter
}

func (s *serverStream) Write(p []byte) (int, error) {
	if _, err := s.reply.Write(p); err != nil {
		return 0, err
	}
	return len(p), http.NewResponseController(s.reply).Flush()
}

// hangUp leaves a FIN to the handler's return.
func (s *serverStream) hangUp(how ending) {
	if how != byFIN {
		panic(http.ErrAbortHandler)
	}
	s.Reader = http.NoBody
}

func (r *record) answerStream(s *serverStream, request *http.Request) {
	r.server.saw("%s %s %v", request.Method, request.URL, request.Header)
	if r.quit.stage != inUpload && r.quit.stage != atOnce && r.early == notEarly && r.takeover == noTakeover {
		r.server.took(r.take(theCaller, s))
		r.server.saw("trailers %v", request.Trailer)
	}
	time.Sleep(r.work)
	if r.quit.stage == "" || r.quit.stage == inReply {
		r.replyOnStream(s)
	}
	switch r.quit.who {
	case theServer:
		s.hangUp(byStreamReset)
	case theCaller:
		r.reached.raise()
		ctx, cancel := context.WithTimeout(request.Context(), promptly)
		defer cancel()
		_, _ = io.Copy(io.Discard, s) // so that it holds none of the connection's window
		<-ctx.Done()
		r.server.failed("the caller left", ctx.Err())
	}
}

func (r *record) replyOnStream(s *serverStream) {
	fields := s.reply.Header()
	if r.hints {
		s.reply.WriteHeader(http.StatusEarlyHints)
	}
	fields["Dialogue"], fields["Date"], fields["Content-Type"] = []string{strconv.Itoa(r.id)}, nil, nil
	if r.goAway {
		fields.Set("Connection", "close") // net/http sends GOAWAY for it
	}
	if r.takeover == byStream {
		fields.Set("Content-Type", "application/grpc")
		_, _ = s.Write(nil) // the head
		r.converse(theServer, s)
		fields.Set(http.TrailerPrefix+"Grpc-Status", oneOf(newDice(2, r.stream(theServer)), "0", "0", "5"))
		return
	}
	size := r.reply.size
	if r.reply.framing == sized {
		fields.Set("Content-Length", strconv.Itoa(size))
	}
	if r.quit.stage == inReply {
		size /= 2
	}
	s.reply.WriteHeader(r.status)
	r.send(theServer, s, r.content(theServer, size))
	if r.reply.trailers {
		fields.Set(http.TrailerPrefix+"Sum", strconv.Itoa(r.id))
	}
}
