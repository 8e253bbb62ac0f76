package agent

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/weirmesh/weir/dataplane"
	"github.com/weirmesh/weir/internal/mesh"
)

// An attempt enters one pod's network namespace, and installs its rules unless they are there.
const (
	// retryAfter is the least time between two attempts for one pod.
	retryAfter = time.Second
	// maxAttempts bounds the threads in pods' namespaces. A pod has one at most, and others wait for a later search.
	maxAttempts = 8
	// An attempt stops counting after stuckAfter, so that pods which are stuck cannot hold up the rest.
	stuckAfter = 10 * time.Second
)

// claim returns nil unless the pod is one of ours and may have an attempt now.
func (a *agent) claim(uid string) *pod {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := a.pods[uid]
	if p == nil || p.attempting {
		return nil
	}
	select {
	case a.attempts <- struct{}{}:
		p.attempting = true
		return p
	default:
		return nil
	}
}

func (a *agent) install(p *pod, network *os.File) error {
	skips, err := mesh.ParseSkips(p.initArgs)
	if err != nil {
		return fmt.Errorf("%w; the agent may be older than the controller", err)
	}
	return a.namespaces.inPod(network, func() error {
		// To install again would empty the sets, which hold the state of open connections.
		switch installed, err := dataplane.RedirectInstalled(); {
		case err != nil:
			return err
		case installed:
			a.Log.Debug("A waiting pod has its rules already", "pod", p.name)
			return nil
		}
		rules := dataplane.Redirect{
			SkipOutboundPorts: skips.OutboundPorts, SkipOutboundCIDRs: skips.OutboundCIDRs, SkipInboundPorts: skips.InboundPorts, SidecarGroup: p.sidecarGroup,
		}
		if err := rules.Install(); err != nil {
			return err
		}
		a.installs.Add(1)
		a.Log.Info("Installed a pod's rules", "pod", p.name)
		return nil
	})
}

// attempt does the work on a pod that has been claimed. An error is logged once, however often it recurs.
func (a *agent) attempt(p *pod, work func() error) {
	release := sync.OnceFunc(func() { <-a.attempts })
	stuck := time.AfterFunc(stuckAfter, func() {
		a.Log.Error("A pod waits, as the kernel does not answer about its rules", "pod", p.name)
		release()
	})
	err := work()
	stuck.Stop()
	release()
	text := ""
	if err != nil && !errors.Is(err, errGone) {
		a.failures.Add(1)
		text = fmt.Sprintf("%.500s", err) // it may quote the pod's arguments
	}
	if text != "" && text != p.lastError {
		a.Log.Error("A pod waits, as its rules cannot be installed", "pod", p.name, "error", text)
	}
	p.lastError = text
	time.Sleep(retryAfter)
	a.mu.Lock()
	defer a.mu.Unlock()
	p.attempting = false
}
