package otlp

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/internal/mesh"
)

// answer is how a collector meets one export. The zero value takes it.
type answer struct {
	code     codes.Code
	throttle time.Duration
	reply    string
	stuck    bool
}

// scene has real servers of both protocols. The connections are in memory, so that the clock can be a fake one.
type scene struct {
	*Exporter
	t     *testing.T
	began time.Time
	dials atomic.Int32

	mu      sync.Mutex
	absent  bool
	answers []answer // the last one repeats
	times   []time.Duration
	spans   int
	log     strings.Builder
}

func eachProtocol(t *testing.T, answers []answer, test func(*testing.T, *scene)) {
	for name, path := range map[string]string{"gRPC": "", "HTTP": mesh.TracesPath} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, listener := &scene{t: t, began: time.Now(), answers: answers}, bufconn.Listen(1<<20)
				defer s.serve(listener, path, nil)()
				s.connect(mesh.Collector{Address: "collector:1", Path: path}, nil, func(ctx context.Context, _ string) (net.Conn, error) {
					if s.absent {
						return nil, errors.New("nobody is there")
					}
					s.dials.Add(1)
					return listener.DialContext(ctx)
				})
				test(t, s)
			})
		})
	}
}

func (s *scene) connect(to mesh.Collector, roots *x509.CertPool, dial DialFunc) {
	s.Exporter = New(Config{Collector: to, Roots: roots, Dial: dial, Log: slog.New(slog.NewTextHandler(s, nil)), Resource: func() []trace.Attribute { return nil }})
}

func (s *scene) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *scene) serve(listener net.Listener, path string, security *tls.Config) (stop func()) {
	if path == "" {
		options := []grpc.ServerOption{grpc.UnknownServiceHandler(s.serveGRPC)}
		if security != nil {
			options = append(options, grpc.Creds(credentials.NewTLS(security)))
		}
		server := grpc.NewServer(options...)
		go func() { _ = server.Serve(listener) }()
		return server.Stop
	}
	if security != nil {
		listener = tls.NewListener(listener, security)
	}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Hour, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0)}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

func (s *scene) receive(ctx context.Context, data *tracepb.TracesData) answer {
	s.mu.Lock()
	a := s.answers[min(len(s.times), len(s.answers)-1)]
	s.times = append(s.times, time.Since(s.began))
	s.spans += len(data.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans())
	s.mu.Unlock()
	if a.stuck {
		<-ctx.Done()
		a.code = codes.DeadlineExceeded
	}
	return a
}

func (s *scene) serveGRPC(_ any, stream grpc.ServerStream) error {
	var data tracepb.TracesData
	if err := stream.RecvMsg(&data); err != nil {
		return err
	}
	a := s.receive(stream.Context(), &data)
	if a.code == codes.OK {
		var reply emptypb.Empty
		reply.ProtoReflect().SetUnknown([]byte(a.reply))
		return stream.SendMsg(&reply)
	}
	failure := status.New(a.code, "not now")
	if a.throttle > 0 {
		failure, _ = failure.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(a.throttle)})
	}
	return failure.Err()
}

func (s *scene) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var data tracepb.TracesData
	body, err := io.ReadAll(r.Body)
	if err := errors.Join(err, proto.Unmarshal(body, &data)); err != nil {
		s.t.Error(err)
		return
	}
	a := s.receive(r.Context(), &data)
	body = []byte(a.reply)
	if a.code != codes.OK {
		body, _ = proto.Marshal(status.New(a.code, "not now").Proto())
	}
	if a.throttle > 0 {
		w.Header().Set("Retry-After", strings.TrimSuffix(a.throttle.String(), "s"))
	}
	w.Header().Set("Content-Type", protobufType)
	w.WriteHeader(map[codes.Code]int{codes.OK: 200, codes.PermissionDenied: 403, codes.ResourceExhausted: 429, codes.Unavailable: 503, codes.DeadlineExceeded: 504}[a.code])
	_, _ = w.Write(body)
}

// add queues spans of 1 KiB.
func (s *scene) add(spans int) {
	c := trace.Context{ID: trace.NewID()}
	span := c.AppendSpan(nil, &trace.Span{ID: 1, Name: strings.Repeat("x", 964)})
	if len(span) != 1<<10 {
		s.t.Fatalf("a span has %d bytes", len(span))
	}
	for range spans {
		s.Add(span)
	}
}

func (s *scene) runFor(d time.Duration) {
	ctx, cancel := context.WithTimeout(s.t.Context(), d)
	defer cancel()
	s.Run(ctx)
}

func (s *scene) expect(want Counts, exports int, logged ...string) {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := s.Counts(); *got != want || len(s.times) != exports {
		s.t.Errorf("got %+v and exports at %v, want %+v and %d", got, s.times, want, exports)
	}
	lines := strings.Split(s.log.String(), "\n")
	if len(lines)-1 != len(logged) {
		s.t.Fatalf("logged %q, want %q", lines, logged)
	}
	for i, text := range logged {
		if !strings.Contains(strings.ToLower(lines[i]), text) {
			s.t.Errorf("logged %q, want %q", lines[i], text)
		}
	}
}

func dropped(why Reason, spans uint64) (c Counts) {
	c.Dropped[why] = spans
	return c
}

func TestBatchIsSentWhenItIsLargeOrOld(t *testing.T) {
	eachProtocol(t, []answer{{}}, func(t *testing.T, s *scene) {
		s.add(batchBytes >> 10)
		time.AfterFunc(time.Hour, func() { s.add(batchBytes>>10 - 1) })
		s.runFor(2 * time.Hour)
		s.expect(Counts{Exported: 2*batchBytes>>10 - 1}, 2)
		if s.spans != 2*batchBytes>>10-1 || s.times[0] != 0 || s.times[1] != time.Hour+batchDelay {
			t.Errorf("%d spans came at %v", s.spans, s.times)
		}
	})
}

func TestConnectionIsKeptOnlyWhileSpansCome(t *testing.T) {
	eachProtocol(t, []answer{{}}, func(t *testing.T, s *scene) {
		for _, after := range []time.Duration{0, idleTimeout - time.Second, 2 * idleTimeout} {
			time.AfterFunc(after, func() { s.add(batchBytes >> 10) })
		}
		s.runFor(time.Hour)
		s.expect(Counts{Exported: 3 * batchBytes >> 10}, 3)
		if n := s.dials.Load(); n != 2 {
			t.Errorf("%d connections, want one for the first two batches and one for the last", n)
		}
	})
}

func TestBusyCollectorGetsTheBatchAgainWhenItHasAsked(t *testing.T) {
	eachProtocol(t, []answer{{code: codes.Unavailable}, {code: codes.ResourceExhausted, throttle: 20 * time.Second}, {}}, func(t *testing.T, s *scene) {
		s.add(3)
		s.runFor(time.Hour)
		s.expect(Counts{Exported: 3}, 3, "not now")
		if pause := s.times[1] - s.times[0]; pause < firstPause || pause > 2*firstPause || s.times[2]-s.times[1] != 20*time.Second {
			t.Errorf("the exports came at %v", s.times)
		}
	})
}

func TestRefusalAndPartialSuccessAreNotRetried(t *testing.T) {
	const twoRejected = "\x0a\x0b\x08\x02\x12\x07too old"
	eachProtocol(t, []answer{{code: codes.PermissionDenied}, {reply: twoRejected}}, func(_ *testing.T, s *scene) {
		for range 2 {
			s.add(5)
			s.runFor(time.Hour)
		}
		s.expect(Counts{Exported: 3, Dropped: dropped(Rejected, 7).Dropped}, 2, "not now", "too old")
	})
}

func TestAbsentCollectorCostsCountedSpansUntilItComes(t *testing.T) {
	eachProtocol(t, []answer{{}}, func(_ *testing.T, s *scene) {
		s.absent = true
		s.add(2)
		s.runFor(time.Hour)
		s.expect(dropped(ExportFailed, 2), 0, "nobody is there")
		s.absent = false
		s.add(1)
		s.runFor(time.Hour)
		s.expect(Counts{Exported: 1, Dropped: dropped(ExportFailed, 2).Dropped}, 1, "nobody is there")
	})
}

func TestStuckCollectorHoldsNoMoreThanTheQueueAndDelaysTheEndBriefly(t *testing.T) {
	eachProtocol(t, []answer{{stuck: true}}, func(t *testing.T, s *scene) {
		const room = maxQueued >> 10
		s.add(room - 2)
		time.AfterFunc(time.Second, func() { s.add(3) })
		s.runFor(exportTimeout + 2*firstPause)
		s.expect(dropped(QueueFull, 1), 2, "cannot be exported")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		before := time.Now()
		s.Flush(ctx)
		s.expect(Counts{Dropped: [Reasons]uint64{QueueFull: 1, ExportFailed: room}}, 3, "cannot be exported")
		if took := time.Since(before); took != time.Second || s.Full() {
			t.Errorf("the flush took %s, and the queue is full: %t", took, s.Full())
		}
	})
}

func TestCollectorWithTLSMustBeVouchedFor(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // whose certificate is for 127.0.0.1
	issuer.Close()
	roots := x509.NewCertPool()
	roots.AddCert(issuer.Certificate())
	for _, path := range []string{"", mesh.TracesPath} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		s := &scene{t: t, answers: []answer{{}}}
		t.Cleanup(s.serve(listener, path, &tls.Config{Certificates: issuer.TLS.Certificates}))
		exportWith := func(roots *x509.CertPool) {
			s.connect(mesh.Collector{Address: listener.Addr().String(), Path: path, TLS: true}, roots, func(ctx context.Context, address string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", address)
			})
			s.add(1)
			s.Flush(t.Context())
		}
		exportWith(x509.NewCertPool())
		s.expect(dropped(ExportFailed, 1), 0, "unknown authority")
		exportWith(roots)
		s.expect(Counts{Exported: 1}, 1, "unknown authority")
	}
}

// A google.rpc.RetryInfo has the shape of a partial success, but for the message.
func FuzzReply(f *testing.F) {
	f.Add([]byte("\x0a\x0b\x08\x02\x12\x07too old"), int64(2))
	f.Add([]byte("\x0b\x0a\xff"), int64(-1))
	f.Fuzz(func(t *testing.T, reply []byte, count int64) {
		if _, message := partialSuccess(reply); !strings.Contains(string(reply), message) {
			t.Errorf("%q gives %q", reply, message)
		}
		encoded, err := proto.Marshal(&errdetails.RetryInfo{RetryDelay: &durationpb.Duration{Seconds: count}})
		if rejected, _ := partialSuccess(append(encoded, reply...)); err != nil || rejected != uint64(max(count, 0)) {
			t.Errorf("%d gives %d and %v", count, rejected, err)
		}
	})
}
