package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"
)

const (
	listTimeout = time.Minute
	// A watch lasts from minWatch to twice that, so that the nodes' lists are spread out.
	minWatch = 10 * time.Minute
	// The pause before a list doubles with each that fails or is soon followed by another.
	minRetry, maxRetry = 200 * time.Millisecond, 8 * time.Second
)

// followPods keeps the agent's pods up to date until ctx ends. While the API server is away they stay as they were.
func (a *agent) followPods(ctx context.Context) {
	for retry := minRetry; ; retry = min(2*retry, maxRetry) {
		start := time.Now()
		version, err := a.listPods(ctx)
		if err == nil {
			a.listed.Store(true)
			err = a.watchPods(ctx, version)
			if time.Since(start) > maxRetry {
				retry = minRetry
			}
		}
		if err != nil && ctx.Err() == nil {
			a.watching.Store(false)
			a.Log.Warn("New pods wait, as the node's pods cannot be watched", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retry/2 + rand.N(retry/2)):
		}
	}
}

func (a *agent) podQuery(version string) url.Values {
	return url.Values{
		"fieldSelector":   {"spec.nodeName=" + a.Node + ",status.phase!=Succeeded,status.phase!=Failed"},
		"resourceVersion": {version},
	}
}

func (a *agent) listPods(ctx context.Context) (version string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	body, err := a.API.getPods(ctx, a.podQuery("0")) // from the API server's cache, which has an index by node
	if err != nil {
		return "", err
	}
	defer body.Close()
	listed := map[string]bool{}
	version, err = readList(json.NewDecoder(body), func(object *podObject) {
		listed[object.Metadata.UID] = true
		a.update(object)
	})
	if err != nil {
		return "", fmt.Errorf("read the list of pods: %w", err)
	}
	a.forget(func(uid string) bool { return !listed[uid] })
	return version, nil
}

// watchPods returns nil when the API server ends the watch.
func (a *agent) watchPods(ctx context.Context, version string) error {
	length := minWatch + rand.N(minWatch)
	ctx, cancel := context.WithTimeout(ctx, length+listTimeout)
	defer cancel()
	query := a.podQuery(version)
	query.Set("watch", "true")
	query.Set("timeoutSeconds", strconv.Itoa(int(length.Seconds())))
	body, err := a.API.getPods(ctx, query)
	if err != nil {
		return err
	}
	defer body.Close()
	if was := a.watching.Swap(true); !was {
		a.Log.Info("Watching the node's pods", "node", a.Node)
	}
	for in := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		var object podObject
		switch err := in.Decode(&event); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.Type == "ERROR":
			return fmt.Errorf("the API server ended the watch: %.*s", maxErrorText, event.Object)
		}
		if err := json.Unmarshal(event.Object, &object); err != nil {
			return err
		}
		if event.Type == "DELETED" {
			a.forget(func(uid string) bool { return uid == object.Metadata.UID })
		} else {
			a.update(&object)
		}
	}
}

func (a *agent) forget(gone func(uid string) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.pods, func(uid string, _ *pod) bool { return gone(uid) })
}
