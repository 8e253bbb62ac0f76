package tap

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmesh/weir/internal/debugapi"
)

// writes keeps each write apart.
type writes chan []byte

func (w writes) Write(p []byte) (int, error) {
	w <- bytes.Clone(p)
	return len(p), nil
}

func TestAccessLogWritesWholeLinesAfterAPauseOrWithABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hub Hub
		log, out := hub.OpenLog(), make(writes, 8)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _ = log.Write(ctx, out) }()
		expect := func(when string, want int) {
			t.Helper()
			synctest.Wait()
			got := 0
			for len(out) > 0 {
				got += bytes.Count(<-out, []byte("}\n"))
			}
			if got != want {
				t.Fatalf("%s: %d lines, want %d", when, got, want)
			}
		}
		hub.Publish(&debugapi.Event{})
		hub.Publish(&debugapi.Event{})
		expect("at once", 0)
		time.Sleep(batchDelay)
		expect("after the pause", 2)
		hub.Publish(&debugapi.Event{Path: string(bytes.Repeat([]byte("a"), batchBytes))})
		expect("with a batch", 1)
		hub.Publish(&debugapi.Event{})
		cancel()
		expect("at the end", 1)
	})
}

func TestStuckAccessLogDropsLinesAndAccountsForEach(t *testing.T) {
	const sent = 20_000
	var hub Hub
	log := hub.OpenLog()
	for i := range sent {
		hub.Publish(&debugapi.Event{Path: strconv.Itoa(sent + i)})
	}
	dropped := hub.DroppedLines()
	if dropped == 0 || len(log.pending) > maxPending {
		t.Fatalf("%d dropped, and %d bytes wait", dropped, len(log.pending))
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var text bytes.Buffer
	_ = log.Write(ended, &text)
	hub.Publish(&debugapi.Event{Path: "next"})
	_ = log.Write(ended, &text)

	var kept uint64
	var last debugapi.Event
	for lines := bufio.NewScanner(&text); lines.Scan(); kept++ {
		if err := json.Unmarshal(lines.Bytes(), &last); err != nil {
			t.Fatal(err)
		}
	}
	if last.Path != "next" || last.Dropped != dropped || kept+dropped != sent+1 {
		t.Errorf("%d kept and %d dropped, and the last is %+v", kept, dropped, last)
	}
}
