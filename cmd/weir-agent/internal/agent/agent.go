// Package agent installs the redirect rules of the pods on one node.
//
// The API server says which pods wait for it, and what each skips (watch.go). A pod that
// needs its rules has a weir-init process, which the node's /proc shows (process.go) and
// its cgroup ties to the pod (cgroup.go). The agent enters that process's network namespace
// (netns.go), and installs the rules unless they are there (attempt.go).
//
// So it keeps nothing across a restart, and treats alike a new pod, a new sandbox and a
// rebooted node. Whatever goes wrong, weir-init goes on waiting and the pod does not start.
package agent

import (
	"context"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A search for waiting processes follows the last after quickSearch, until quickFor
	// after the last news of a pod that is starting. The kubelet's word that weir-init
	// runs would come a second late.
	quickSearch = 25 * time.Millisecond
	quickFor    = 20 * time.Second
	// slowSearch finds a sandbox that is made again while the API server is away.
	slowSearch = 5 * time.Second
	// pauseFactor times the length of a search passes before the next, up to maxPause,
	// so that a node with very many processes spends a tenth of a core at most.
	pauseFactor = 9
	maxPause    = 500 * time.Millisecond
)

// Config is what [Run] needs.
type Config struct {
	Node string
	API  API
	// Admin is where to serve /ready and /metrics. Run closes it.
	Admin net.Listener
	Log   *slog.Logger
}

type agent struct {
	Config
	namespaces *namespaces
	outerPods  int      // see podOf
	degraded   []string // optional kernel modules that are missing

	news     chan struct{}
	attempts chan struct{}

	listed, watching   atomic.Bool
	installs, failures atomic.Uint64

	mu         sync.Mutex
	pods       map[string]*pod // by UID; only those that were injected for the agent
	quickUntil time.Time
}

// pod's first three fields never change, and the agent's lock guards the next two.
type pod struct {
	name         string
	initArgs     []string
	sidecarGroup int

	starting   bool // by its status, which lags
	attempting bool // now, or less than retryAfter ago

	lastError string // belongs to the attempt
}

// Run serves the node until ctx ends. It fails at once if its privileges or the kernel will not do.
func Run(ctx context.Context, config Config) (err error) {
	defer config.Admin.Close()
	a := &agent{Config: config, news: make(chan struct{}, 1), attempts: make(chan struct{}, maxAttempts), pods: map[string]*pod{}}
	if a.namespaces, err = openNamespaces(); err != nil {
		return err
	}
	cgroups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	a.outerPods = outerPods(string(cgroups))
	if a.degraded, err = a.tryKernel(); err != nil {
		return err
	}
	go a.serveAdmin()
	go a.followPods(ctx)
	for ctx.Err() == nil {
		start := time.Now()
		if err := a.search(); err != nil {
			return err
		}
		a.pause(ctx, time.Since(start))
	}
	return nil
}

func (a *agent) pause(ctx context.Context, worked time.Duration) {
	time.Sleep(min(max(pauseFactor*worked, quickSearch), maxPause))
	if a.searchesQuickly() {
		return
	}
	select {
	case <-ctx.Done():
	case <-a.news:
	case <-time.After(slowSearch):
	}
}

func (a *agent) searchesQuickly() bool {
	starting := a.starting()
	a.mu.Lock()
	defer a.mu.Unlock()
	return starting > 0 && time.Now().Before(a.quickUntil)
}

// starting counts the pods whose weir-init has not succeeded.
func (a *agent) starting() (n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.pods {
		if p.starting {
			n++
		}
	}
	return n
}

// update takes a pod's latest state.
func (a *agent) update(object *podObject) {
	args, ours := object.agentArgs()
	if !ours {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	p := a.pods[object.Metadata.UID]
	if p == nil {
		p = &pod{name: object.Metadata.Namespace + "/" + object.Metadata.Name, initArgs: args, sidecarGroup: object.sidecarGroup()}
		a.pods[object.Metadata.UID] = p
	}
	p.starting = !object.initSucceeded()
	if p.starting {
		a.quickUntil = time.Now().Add(quickFor)
		select {
		case a.news <- struct{}{}:
		default:
		}
	}
}

// search starts an attempt for each pod that has a waiting process.
func (a *agent) search() error {
	return eachWaiter(func(w waiter) {
		uid := podOf(w.cgroups, a.outerPods)
		p := a.claim(uid)
		if p == nil {
			a.Log.Debug("A waiting process is left for now", "pid", w.pid, "podUID", uid)
			return
		}
		network, err := w.network()
		go a.attempt(p, func() error {
			if err != nil {
				return err
			}
			defer network.Close()
			return a.install(p, network)
		})
	})
}
