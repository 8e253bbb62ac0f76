package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/weirmesh/weir/dataplane"
)

// trialTimeout allows for loading modules on a busy node.
const trialTimeout = 45 * time.Second

// tryKernel installs the rules in a scratch namespace, and returns the optional modules
// that they go without. Its error is the last line of the agent's log, which `weir check` shows.
func (a *agent) tryKernel() ([]string, error) {
	var required, degraded []string
	result := make(chan error, 1)
	go func() {
		result <- a.namespaces.inScratch(func() (err error) {
			if required, degraded, err = dataplane.MissingModules(); err != nil || len(required) > 0 {
				return err
			}
			return dataplane.Redirect{}.Install()
		})
	}()
	var err error
	select {
	case err = <-result:
	case <-time.After(trialTimeout):
		err = fmt.Errorf("nf_tables has not answered in %s", trialTimeout)
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("try the kernel, which needs NET_ADMIN and SYS_ADMIN: %w", err)
	case err != nil:
		return nil, fmt.Errorf("try the kernel: %w", err)
	case len(required) > 0:
		return nil, fmt.Errorf("the kernel lacks modules that the rules need: %s", strings.Join(required, ", "))
	case len(degraded) > 0:
		a.Log.Warn("The kernel lacks optional modules, so pods differ more from unmeshed ones; see docs/reference/platforms.md#kernel-modules", "modules", degraded)
	}
	return degraded, nil
}
