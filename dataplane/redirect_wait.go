package dataplane

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/redirect"
	"github.com/weirmesh/weir/internal/mesh"
)

const (
	// usualWait is longer than a working agent takes. Until then the rules are tried often, and nothing is logged.
	usualWait            = 3 * time.Second
	quickTrial           = 10 * time.Millisecond
	slowTrial            = 250 * time.Millisecond
	waitComplaintsPeriod = time.Minute
)

// RedirectInstalled reports whether the caller's network namespace has the rules of
// [Redirect.Install], working or not. It needs CAP_NET_ADMIN.
func RedirectInstalled() (bool, error) { return redirect.Installed() }

// AwaitRedirect returns nil only once it has seen the rules work, and an error only
// when ctx ends: a failure would be the end of a pod that is never restarted. It needs
// the sidecar's user and no capability. It renames the process, for the node agent to find.
func AwaitRedirect(ctx context.Context, log *slog.Logger) error {
	if err := os.WriteFile("/proc/self/comm", []byte(mesh.InitContainer), 0); err != nil {
		log.Error("The node agent will not find this process, which cannot take its name", "error", err)
	}
	start := time.Now()
	for pause, complaint := quickTrial, start.Add(usualWait); ; {
		err := tryRedirect(ctx)
		if err == nil {
			log.Info("The pod's redirect rules work", "waited", time.Since(start).Round(time.Millisecond).String())
			return nil
		}
		if now := time.Now(); now.After(complaint) {
			pause, complaint = slowTrial, now.Add(waitComplaintsPeriod)
			log.Warn("Waiting for "+mesh.Agent+" on this node to install the pod's redirect rules. Run `weir check`, or read that agent's log. "+
				"The agent cannot reach a pod in a sandboxed runtime, such as gVisor or Kata: see docs/reference/platforms.md#sandboxed-runtimes.", "error", err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped while waiting for %s: %w", mesh.Agent, err)
		case <-time.After(pause):
		}
	}
}

func tryRedirect(ctx context.Context) error {
	dialer, err := redirect.NewDialer()
	if err != nil {
		return err
	}
	defer dialer.Close()
	return dialer.Check(ctx)
}
