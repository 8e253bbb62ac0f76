//go:build linux

package main

import (
	"bytes"
	"math/rand/v2"
	"time"
)

// line loses each packet by the same chance, and holds the rest for the same time.
// It has no limit on its rate, and keeps their order.
type line struct {
	delay  time.Duration
	loss   float64
	random *rand.Rand
	held   []packet
}

type packet struct {
	bytes []byte
	due   time.Time
}

func newLine(delay time.Duration, loss float64, seed uint64) *line {
	return &line{delay: delay, loss: loss, random: rand.New(rand.NewPCG(seed, 0))}
}

// put copies the packet.
func (l *line) put(p []byte, now time.Time) {
	if l.random.Float64() >= l.loss {
		l.held = append(l.held, packet{bytes.Clone(p), now.Add(l.delay)})
	}
}

// wait is the time until a packet is due, which is zero if one is.
func (l *line) wait(now time.Time) time.Duration {
	if len(l.held) == 0 {
		return time.Hour
	}
	return max(0, l.held[0].due.Sub(now))
}

// take returns the packet that is due.
func (l *line) take() []byte {
	p := l.held[0].bytes
	l.held = l.held[1:]
	return p
}
