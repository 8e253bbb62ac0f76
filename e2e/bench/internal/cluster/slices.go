//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// write replaces a slice through the API server, whatever its version there.
func (c *cluster) write(ctx context.Context, slice *discoveryv1.EndpointSlice) (version string, err error) {
	slice.UID = ""
	written, err := c.api.DiscoveryV1().EndpointSlices(slice.Namespace).Update(ctx, slice, metav1.UpdateOptions{})
	return written.ResourceVersion, err
}

// plainWatch is client-go's watch of one slice, with no informer or cache.
type plainWatch struct {
	*cluster
	slice   *discoveryv1.EndpointSlice
	changes chan change
}

type change struct {
	version string
	at      time.Time
}

func (c *cluster) watch(ctx context.Context, slice *discoveryv1.EndpointSlice) (plainWatch, error) {
	events, err := c.api.DiscoveryV1().EndpointSlices(slice.Namespace).Watch(ctx,
		metav1.ListOptions{FieldSelector: "metadata.name=" + slice.Name, ResourceVersion: "0"})
	if err != nil {
		return plainWatch{}, err
	}
	w := plainWatch{c, slice, make(chan change, 1)} // each write's is taken before the next write
	go func() {
		defer close(w.changes)
		for event := range events.ResultChan() {
			if seen, ok := event.Object.(*discoveryv1.EndpointSlice); ok && event.Type == watch.Modified {
				w.changes <- change{seen.ResourceVersion, time.Now()}
			}
		}
	}()
	return w, nil
}

// timeWrite writes the slice, and returns the delay from the start of that to its event.
func (w plainWatch) timeWrite(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	version, err := w.write(ctx, w.slice)
	if err != nil {
		return 0, err
	}
	select {
	case c := <-w.changes:
		if c.version != version {
			return 0, fmt.Errorf("the plain watch saw version %q of the slice, and not %q", c.version, version)
		}
		return c.at.Sub(start), nil
	case <-time.After(proc.Patience):
		return 0, errors.New("the plain watch missed a write")
	}
}
