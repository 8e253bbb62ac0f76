//go:build linux

package fidelity

import (
	"bytes"
	"context"
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

func TestWebSocketCarriesMessagesPingsAndItsCloseCode(t *testing.T) {
	t.Parallel()
	const greeting, closeCode = "hello", websocket.StatusCode(4000)
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	ended := make(chan error, 1)
	echo := func(w http.ResponseWriter, r *http.Request) error {
		conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"echo"}, CompressionMode: websocket.CompressionContextTakeover})
		if err != nil {
			return err
		}
		conn.SetReadLimit(-1)
		for kind, message := websocket.MessageText, []byte(greeting); err == nil; {
			err = conn.Write(ctx, kind, message)
			if err == nil {
				kind, message, err = conn.Read(ctx)
			}
		}
		return err
	}
	w := startWeir(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ended <- echo(w, r) })))

	//nolint:bodyclose // the library closes the handshake's body
	conn, _, err := websocket.Dial(ctx, "ws://"+w.Address.String(), &websocket.DialOptions{
		Subprotocols: []string{"echo"}, CompressionMode: websocket.CompressionContextTakeover,
	})
	must(t, err)
	conn.SetReadLimit(-1)
	expect := func(want []byte) {
		t.Helper()
		if _, got, err := conn.Read(ctx); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("read %d bytes and %v, want another %d", len(got), err, len(want))
		}
	}
	expect([]byte(greeting))
	for _, size := range []int{0, 125, 126, 1 << 16, len(payload)} {
		must(t, conn.Write(ctx, websocket.MessageBinary, payload[:size]))
		expect(payload[:size])
	}
	conn.CloseRead(ctx) // which reads on, so that the pong is seen
	must(t, conn.Ping(ctx))
	_ = conn.Close(closeCode, "done") // the server's side tells how it went
	if err := <-ended; websocket.CloseStatus(err) != closeCode || conn.Subprotocol() != "echo" {
		t.Errorf("the server ended with %v, and the subprotocol was %q", err, conn.Subprotocol())
	}
	w.wantCounts(1, 1)
}
