//go:build linux

package main

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"
)

func TestLineDelaysInOrderAndLosesByItsSeed(t *testing.T) {
	const sent, delay = 10_000, 5 * time.Millisecond
	arrivals := func(seed uint64) (numbers []uint16) {
		l, start, buffer := newLine(delay, 0.01, seed), time.Unix(0, 0), make([]byte, 2)
		for i := range uint16(sent) {
			binary.BigEndian.PutUint16(buffer, i)
			l.put(buffer, start)
		}
		if wait := l.wait(start); wait != delay {
			t.Errorf("the first packet is due after %s", wait)
		}
		for l.wait(start.Add(delay)) == 0 {
			numbers = append(numbers, binary.BigEndian.Uint16(l.take()))
		}
		return numbers
	}
	got := arrivals(1)
	if lost := sent - len(got); lost < 70 || lost > 130 || !slices.IsSorted(got) {
		t.Errorf("%d were lost; in order: %t", lost, slices.IsSorted(got))
	}
	if !slices.Equal(got, arrivals(1)) || slices.Equal(got, arrivals(2)) {
		t.Error("the seed does not decide which are lost")
	}
}
