package looplog

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
)

// output writes what is queued, as at shutdown, and takes the lines.
func output(h *Handler, out *strings.Builder) []string {
	ended, end := context.WithCancel(context.Background())
	end()
	h.Run(ended)
	defer out.Reset()
	return strings.FieldsFunc(out.String(), func(r rune) bool { return r == '\n' })
}

func newText() (*Handler, *slog.Logger, *strings.Builder) {
	out := new(strings.Builder)
	h := New(slog.NewTextHandler(out, nil))
	return h, slog.New(h), out
}

func TestFloodOfOneMessageIsCutAndCountedAndSparesOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, log, out := newText()
		for i := range burst + 90 {
			log.With("attempt", i).Warn("Common")
		}
		log.Warn("Rare")
		if lines := output(h, out); len(lines) != burst+1 || !strings.HasSuffix(lines[burst], "msg=Rare") {
			t.Errorf("got %q, want %d common lines and the rare one", lines, burst)
		}
		for _, want := range []string{"msg=Common suppressed=90", "msg=Common suppressed=1"} {
			time.Sleep(time.Second) // on the fake clock
			log.Warn("Common")
			log.Warn("Common")
			if lines := output(h, out); len(lines) != 1 || !strings.HasSuffix(lines[0], want) {
				t.Errorf("got %q, want one line that ends in %q", lines, want)
			}
		}
	})
}

func TestFullQueueDropsAndSaysSoLater(t *testing.T) {
	h, log, out := newText()
	for i := range queueLength {
		log.Info(strconv.Itoa(i))
	}
	log.Info("Late")
	lines := output(h, out)
	if len(lines) != queueLength {
		t.Fatalf("%d lines, want %d", len(lines), queueLength)
	}
	for i, line := range lines {
		if !strings.HasSuffix(line, fmt.Sprint("msg=", i)) {
			t.Fatalf("line %d is %q", i, line)
		}
	}
	log.Info("Late")
	if lines := output(h, out); len(lines) != 1 || !strings.HasSuffix(lines[0], "msg=Late suppressed=1") {
		t.Errorf("got %q", lines)
	}
}

// If logging waited for the output, synctest would report a deadlock.
func TestStuckOutputBlocksNoLogger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		terminal, stuck := io.Pipe()
		h := New(slog.NewTextHandler(stuck, nil))
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			h.Run(ctx)
			stuck.Close()
		}()
		slog.New(h).Info("First")
		synctest.Wait()
		var loops sync.WaitGroup
		for range 4 {
			loops.Go(func() {
				for i := range queueLength {
					slog.New(h).Info(strconv.Itoa(i))
				}
			})
		}
		loops.Wait()
		stop()
		written, _ := io.ReadAll(terminal)
		if n := strings.Count(string(written), "\n"); n != queueLength+1 {
			t.Errorf("%d lines, want the stuck one and a full queue", n)
		}
	})
}

func TestLevelAttributesAndGroupsReachTheOutput(t *testing.T) {
	h, log, out := newText()
	log.Debug("Hidden")
	log.With("service", "web").WithGroup("endpoint").Error("Failed", "port", 80)
	if lines := output(h, out); len(lines) != 1 || !strings.HasSuffix(lines[0], "level=ERROR msg=Failed service=web endpoint.port=80") {
		t.Errorf("got %q", lines)
	}
}

func TestHostileTextStaysOneValueOnOneLine(t *testing.T) {
	const hostile = "a\r\nlevel=ERROR msg=Forged \x1b[2J\x00\"}{"
	h, log, out := newText()
	log.Warn("Refused", "error", hostile)
	lines := output(h, out)
	if len(lines) != 1 || strings.ContainsFunc(lines[0], unicode.IsControl) || !strings.HasSuffix(lines[0], "error="+strconv.Quote(hostile)) {
		t.Errorf("as text: %q", lines)
	}

	h = New(slog.NewJSONHandler(out, nil))
	slog.New(h).Warn("Refused", "error", hostile)
	var got struct{ Msg, Error string }
	if lines := output(h, out); len(lines) != 1 || json.Unmarshal([]byte(lines[0]), &got) != nil || got.Msg != "Refused" || got.Error != hostile {
		t.Errorf("as JSON: %q", lines)
	}
}
