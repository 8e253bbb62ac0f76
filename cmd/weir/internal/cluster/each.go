package cluster

import (
	"context"
	"encoding/json"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/mesh"
)

// Scrape calls use with the metrics of each pod's sidecar, several at once. It
// returns, for each pod, why there were none, or nil.
func (c *Client) Scrape(ctx context.Context, pods []corev1.Pod, use func(i int, m Metrics)) []error {
	return c.readEach(ctx, pods, mesh.AdminPort, "/metrics", func(i int, text []byte) error {
		m, err := ParseMetrics(string(text))
		if err == nil {
			use(i, m)
		}
		return err
	})
}

// ReadEach is [Client.Scrape] for the JSON of a debug route.
func ReadEach[T any](ctx context.Context, c *Client, pods []corev1.Pod, target string, use func(i int, value *T)) []error {
	return c.readEach(ctx, pods, mesh.DebugPort, target, func(i int, text []byte) error {
		value := new(T)
		err := json.Unmarshal(text, value)
		if err == nil {
			use(i, value)
		}
		return err
	})
}

func (c *Client) readEach(ctx context.Context, pods []corev1.Pod, port int, target string, use func(i int, text []byte) error) []error {
	errs := make([]error, len(pods))
	var reads errgroup.Group
	reads.SetLimit(maxScrapes)
	for i := range pods {
		reads.Go(func() error {
			text, err := c.Read(ctx, &pods[i], port, target)
			if err == nil {
				err = use(i, text)
			}
			errs[i] = err
			return nil
		})
	}
	_ = reads.Wait() // none fails
	return errs
}
