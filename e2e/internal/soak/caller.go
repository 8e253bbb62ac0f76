package soak

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"
)

const (
	// Each protocol begins a call every interval, whatever became of the others,
	// so runs with and without the mesh are asked the same.
	// At twice this rate, both copies and the cluster itself do not fit on two cores.
	interval = 50 * time.Millisecond
	// Overload must fill its pools.
	overloadInterval = interval / 2
	// Patience is how long a call may take. It bounds the calls in flight, to about 40 of each protocol.
	Patience = 2 * time.Second
	// Calls go round this many clients, so that kube-proxy spreads them over the pods too.
	clients = 24
	// One call in this many closes its client, so that connections are made all through a run.
	retireEvery = 50
)

// Call calls a host in every protocol until ctx ends, and lets the last calls finish.
func Call(ctx context.Context, folder, pod, host string, ports Ports) error {
	j, err := openJournal(folder, pod)
	if err != nil {
		return err
	}
	var all sync.WaitGroup
	for protocol, port := range ports {
		c := &caller{journal: j, address: address(host, port), idle: make(chan client, clients)}
		all.Go(func() { c.run(ctx, message{pod: pod, protocol: protocol}) })
	}
	all.Wait()
	return j.file.Close()
}

type caller struct {
	journal
	address string
	idle    chan client
}

func (c *caller) run(ctx context.Context, m message) {
	var calls sync.WaitGroup
	every := interval
	if m.protocol == Overload {
		every = overloadInterval
	}
	// A ticker would skip the calls that fall due while the process waits for a CPU.
	for start := time.Now(); ctx.Err() == nil; time.Sleep(time.Until(start.Add(time.Duration(m.number) * every))) {
		m.number++
		next := m
		calls.Go(func() { c.call(context.WithoutCancel(ctx), next) })
	}
	calls.Wait()
	close(c.idle)
	for idle := range c.idle {
		_ = idle.Close()
	}
}

func (c *caller) call(ctx context.Context, m message) {
	entry := Entry{Time: time.Now(), Event: Echoed, Protocol: m.protocol, ID: m.id()}
	timeout := Patience
	if m.protocol == Overload {
		timeout = overloadPatience
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if reply, err := c.send(ctx, m); err != nil {
		entry.Event, entry.Detail = Failed, err.Error()
	} else if reply != m.text() {
		entry.Event, entry.Detail = WrongReply, fmt.Sprintf("%d bytes: %.200q", len(reply), reply)
	}
	c.note(entry)
}

func (c *caller) send(ctx context.Context, m message) (string, error) {
	next, err := c.take(ctx, m.protocol)
	if err != nil {
		return "", err
	}
	reply, err := next.call(ctx, m)
	if _, whole := errors.AsType[statusError](err); (err == nil || whole) && m.number%retireEvery != 0 {
		select {
		case c.idle <- next:
			return reply, err
		default:
		}
	}
	_ = next.Close()
	return reply, err
}

// take returns the client that has been idle for longest, unless there are too few.
func (c *caller) take(ctx context.Context, protocol Protocol) (client, error) {
	if len(c.idle) > clients*3/4 {
		select {
		case idle := <-c.idle:
			return idle, nil
		default:
		}
	}
	return dial(ctx, protocol, c.address)
}

func address(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
