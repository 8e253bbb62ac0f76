//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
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
type plainWatch struct{ sightings chan sighting }

type sighting struct {
	version string
	at      time.Time
}

func (c *cluster) watch(ctx context.Context, slice *discoveryv1.EndpointSlice) (plainWatch, error) {
	events, err := c.api.DiscoveryV1().EndpointSlices(slice.Namespace).Watch(ctx,
		metav1.ListOptions{FieldSelector: "metadata.name=" + slice.Name, ResourceVersion: "0"})
	if err != nil {
		return plainWatch{}, err
	}
	w := plainWatch{make(chan sighting, 1)} // each write's is taken before the next write
	go func() {
		defer close(w.sightings)
		for event := range events.ResultChan() {
			if seen, ok := event.Object.(*discoveryv1.EndpointSlice); ok && event.Type == watch.Modified {
				w.sightings <- sighting{seen.ResourceVersion, time.Now()}
			}
		}
	}()
	return w, nil
}

// saw returns when the watch delivered the next change, which must be that version.
func (w plainWatch) saw(version string) (time.Time, error) {
	select {
	case s := <-w.sightings:
		if s.version != version {
			return s.at, fmt.Errorf("the plain watch saw version %q of the slice, and not %q", s.version, version)
		}
		return s.at, nil
	case <-time.After(proc.Patience):
		return time.Time{}, errors.New("the plain watch missed a write")
	}
}

// percentile is by nearest rank, in milliseconds.
func percentile(delays []time.Duration, p float64) float64 {
	rank := int(math.Ceil(p / 100 * float64(len(delays))))
	return slices.Sorted(slices.Values(delays))[rank-1].Seconds() * 1e3
}
