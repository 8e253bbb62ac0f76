//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	scrapePath = "/metrics"
	// scrapePeriod is shorter than Prometheus is usually given.
	scrapePeriod = 10 * time.Second
)

// visit is a request that a sidecar's admin port gets all its life.
type visit struct {
	path   string
	period time.Duration
}

// visits returns Prometheus's scrape and the kubelet's probes, both the
// sidecar's own and those that it relays to the application.
func (c *cluster) visits(ctx context.Context) ([]visit, error) {
	pod, err := c.api.CoreV1().Pods(namespaceOf(calledService)).Get(ctx, podName(serverPod), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	visits := []visit{{scrapePath, scrapePeriod}}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe} {
			if probe != nil {
				visits = append(visits, visit{probe.HTTPGet.Path, time.Duration(probe.PeriodSeconds) * time.Second})
			}
		}
	}
	return visits, nil
}

// visited does work while both sidecars get their visits, haste times as often as
// in life. Each first comes after half its period.
func (p *pair) visited(ctx context.Context, visits []visit, haste time.Duration, work func() error) error {
	done := make(chan struct{})
	var visitors errgroup.Group
	for _, pod := range p.pods() {
		for _, v := range visits {
			visitors.Go(func() error { return visit{v.path, v.period / haste}.repeat(ctx, pod.network.admin(), done) })
		}
	}
	err := work()
	close(done)
	return errors.Join(err, visitors.Wait())
}

func (v visit) repeat(ctx context.Context, admin netip.AddrPort, done <-chan struct{}) error {
	for due := time.Now().Add(v.period / 2); ; due = due.Add(v.period) {
		select {
		case <-done:
			return nil
		case <-time.After(time.Until(due)):
		}
		status, body, err := standalone.Get(ctx, admin, v.path)
		if err != nil {
			return err
		}
		if status != http.StatusOK {
			return fmt.Errorf("%s answered %d: %.300q", v.path, status, body)
		}
	}
}
