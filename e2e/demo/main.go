//go:build linux

// Command demo runs the real weir-proxy and real backends on loopback, and
// shows balancing, exclusion and timeout without close. Every number it prints
// is measured, and it fails if a claim does not hold. Steps wait for events,
// so no claim depends on the speed of the machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testport"
)

func main() {
	backend.Main()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	group, err := proc.NewGroup()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Close()) }()

	fmt.Println("Building weir-proxy...")
	if err := standalone.Build(ctx, group.Path("weir-proxy")); err != nil {
		return err
	}
	d := &demo{}
	if err := d.start(ctx, group); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{d.balancing, d.exclusion, d.timeoutWithClose, d.timeoutWithoutClose, d.recovery} {
		if err := errors.Join(step(ctx), ctx.Err()); err != nil {
			return err
		}
	}
	if d.broken > 0 {
		return fmt.Errorf("%d of %d claims did not hold", d.broken, d.claims)
	}
	fmt.Printf("\nAll %d claims held. To run Weir in front of your own servers, see docs/reference/standalone.md.\n", d.claims)
	return nil
}

// The overload that the last steps share.
const (
	bound           = 10
	overloadCallers = 40
	requestTimeout  = 100 * time.Millisecond
)

var (
	quick = backend.Behaviour{Work: 2 * time.Millisecond}
	hung  = backend.Behaviour{Hang: true}
)

// The last two services declare their protocol so that every dial is for a
// request. Detection also dials for a caller that is slow to speak.
const configFormat = `admin: %[1]s
services:
  - name: web
    listen: %[2]s
    endpoints: [%[3]s, %[4]s, %[5]s]
  - name: closing
    listen: %[6]s
    protocol: http
    endpoints: [%[7]s]
    policy: {pool: {maxConnections: %[10]d}, timeouts: {request: %[11]s}, onTimeout: Close}
  - name: draining
    listen: %[8]s
    protocol: http
    endpoints: [%[9]s]
    policy: {pool: {maxConnections: %[10]d}, timeouts: {request: %[11]s}}
`

// demo is one proxy with three services, and the tally of claims about it.
type demo struct {
	admin                  netip.AddrPort
	web, closing, draining frontend
	claims, broken         int
}

// frontend is one of the file's services.
type frontend struct {
	listen   netip.AddrPort
	backends []*backend.Server
}

// startFrontend starts a backend for each name, which answers with that name.
func startFrontend(group *proc.Group, behaviour backend.Behaviour, names ...string) (s frontend, err error) {
	for _, name := range names {
		b, err := backend.Start(group, backend.Config{Body: name}, behaviour)
		if err != nil {
			return s, err
		}
		s.backends = append(s.backends, b)
	}
	s.listen, err = testport.Reserve()
	return s, err
}

func (d *demo) start(ctx context.Context, group *proc.Group) (err error) {
	if d.admin, err = testport.Reserve(); err != nil {
		return err
	}
	if d.web, err = startFrontend(group, quick, "web-1", "web-2", "web-3"); err != nil {
		return err
	}
	if d.closing, err = startFrontend(group, hung, "slow"); err != nil {
		return err
	}
	if d.draining, err = startFrontend(group, hung, "slow"); err != nil {
		return err
	}
	config := fmt.Sprintf(configFormat, d.admin,
		d.web.listen, d.web.backends[0].Address, d.web.backends[1].Address, d.web.backends[2].Address,
		d.closing.listen, d.closing.backends[0].Address,
		d.draining.listen, d.draining.backends[0].Address,
		bound, requestTimeout)
	path, err := group.WriteFile("weir.yaml", config)
	if err != nil {
		return err
	}
	fmt.Printf("Starting five backend processes, and weir-proxy with this file:\n\n%s", indent(config))
	proxy, err := group.Start("weir-proxy", exec.Command(group.Path("weir-proxy"), "run", "--config", path))
	if err != nil {
		return err
	}
	return standalone.AwaitReady(ctx, proxy, d.admin)
}

// metric reads one of the proxy's metrics, and shows it.
func (d *demo) metric(ctx context.Context, name string, labels model.LabelSet) (int, error) {
	value, err := standalone.Metric(ctx, d.admin, name, labels)
	if err == nil {
		sayf("/metrics: %s%s %d", name, labels, value)
	}
	return value, err
}
