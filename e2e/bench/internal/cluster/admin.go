//go:build linux

package cluster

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

// adminRequest is one that a sidecar's admin port gets all its life.
type adminRequest struct {
	path   string
	period time.Duration
}

// adminRequests returns Prometheus's scrape and the kubelet's probes, both the
// sidecar's own and those that it relays to the application.
func (c *cluster) adminRequests(ctx context.Context) ([]adminRequest, error) {
	pod, err := c.api.CoreV1().Pods(namespaceOf(calledService)).Get(ctx, podName(serverPod), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	requests := []adminRequest{{scrapePath, scrapePeriod}}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe} {
			if probe != nil {
				requests = append(requests, adminRequest{probe.HTTPGet.Path, time.Duration(probe.PeriodSeconds) * time.Second})
			}
		}
	}
	return requests, nil
}

// withAdminLoad does work while both sidecars get the requests, speedUp times as
// often as in life. Each first comes after half its period.
func (p *pair) withAdminLoad(ctx context.Context, requests []adminRequest, speedUp time.Duration, work func() error) error {
	done := make(chan struct{})
	var senders errgroup.Group
	for _, pod := range p.pods() {
		for _, r := range requests {
			senders.Go(func() error { return adminRequest{r.path, r.period / speedUp}.repeat(ctx, pod.network.admin(), done) })
		}
	}
	err := work()
	close(done)
	return errors.Join(err, senders.Wait())
}

func (r adminRequest) repeat(ctx context.Context, admin netip.AddrPort, done <-chan struct{}) error {
	for due := time.Now().Add(r.period / 2); ; due = due.Add(r.period) {
		select {
		case <-done:
			return nil
		case <-time.After(time.Until(due)):
		}
		status, body, err := standalone.Get(ctx, admin, r.path)
		if err != nil {
			return err
		}
		if status != http.StatusOK {
			return fmt.Errorf("%s answered %d: %.300q", r.path, status, body)
		}
	}
}
