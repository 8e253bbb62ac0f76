package soak

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type server struct {
	journal

	mu       sync.Mutex
	atWork   int
	byCaller map[string]int
}

// Serve echoes on each listener until ctx ends. It then stops as most servers
// do: it finishes the requests at work, and leaves other connections to break.
func Serve(ctx context.Context, folder, pod string, listeners map[Protocol]net.Listener) error {
	j, err := openJournal(folder, pod)
	if err != nil {
		return err
	}
	s := &server{journal: j, byCaller: map[string]int{}}
	failed := make(chan error, len(listeners))
	for protocol, handler := range map[Protocol]http.HandlerFunc{HTTP: s.echoHTTP, WebSocket: echoWebSocket, Overload: s.echoSlowly} {
		web := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
		defer web.Shutdown(context.WithoutCancel(ctx)) //nolint:errcheck // callers note what it fails
		go func() { failed <- web.Serve(listeners[protocol]) }()
	}
	rpc := grpc.NewServer(grpc.UnknownServiceHandler(s.echoGRPC))
	defer rpc.GracefulStop()
	go func() { failed <- rpc.Serve(listeners[GRPC]) }()
	defer listeners[TCP].Close()
	go func() { failed <- echoLines(listeners[TCP]) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// usualWork keeps some requests in flight when a fault begins.
const usualWork = 5 * time.Millisecond

func (s *server) echoHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxMessage))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if r.Method == http.MethodPost {
		s.note(Entry{Time: time.Now(), Event: PostRun, ID: idOf(string(body))})
	}
	if r.URL.Query().Has("slow") {
		time.Sleep(slowWork)
	}
	time.Sleep(usualWork)
	_, _ = w.Write(append(body, r.URL.Query().Get("text")...))
}

// echoSlowly works on when its caller has gone, and checks the bounds.
func (s *server) echoSlowly(w http.ResponseWriter, r *http.Request) {
	id := r.URL.Query().Get("id")
	caller, _, _ := strings.Cut(id, ":")
	inPod, ofCaller := s.count(caller, 1)
	defer s.count(caller, -1)
	entry := Entry{Time: time.Now(), ID: id, Detail: fmt.Sprintf("%d at work, %d of them its caller's", inPod, ofCaller)}
	for event, happened := range map[Event]bool{
		Breach: inPod > PodBound || ofCaller > CallerBound, AtPodBound: inPod == PodBound, AtCallerBound: ofCaller == CallerBound,
	} {
		if happened {
			entry.Event = event
			s.note(entry)
		}
	}
	s.echoHTTP(w, r)
}

func (s *server) count(caller string, change int) (inPod, ofCaller int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.atWork += change
	s.byCaller[caller] += change
	return s.atWork, s.byCaller[caller]
}

func (s *server) echoGRPC(_ any, stream grpc.ServerStream) error {
	var text wrapperspb.StringValue
	if err := stream.RecvMsg(&text); err != nil {
		return err
	}
	s.note(Entry{Time: time.Now(), Event: PostRun, ID: idOf(text.GetValue())})
	time.Sleep(usualWork)
	return stream.SendMsg(&text)
}

func echoWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // its caller has gone
	conn.SetReadLimit(maxMessage)
	for {
		kind, text, err := conn.Read(r.Context())
		if err == nil {
			err = conn.Write(r.Context(), kind, text)
		}
		if err != nil {
			return
		}
	}
}

func echoLines(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			lines := bufio.NewScanner(conn)
			lines.Buffer(nil, maxMessage)
			for lines.Scan() {
				_, _ = fmt.Fprintln(conn, lines.Text()) // the next read fails too
			}
		}()
	}
}
