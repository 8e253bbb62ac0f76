package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func agentOf(pods int, log slog.Handler) *agent {
	a := &agent{Config: Config{Log: slog.New(log)}, attempts: make(chan struct{}, maxAttempts), pods: map[string]*pod{}}
	for i := range pods {
		a.pods[fmt.Sprint(i)] = &pod{}
	}
	return a
}

func TestStuckAttemptsHoldUpOnlyTheirOwnPodsInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, unstick, last := agentOf(maxAttempts+1, slog.DiscardHandler), make(chan error), fmt.Sprint(maxAttempts)
		for i := range maxAttempts {
			go a.attempt(a.claim(fmt.Sprint(i)), func() error { return <-unstick })
		}
		if a.claim(last) != nil {
			t.Error("there is room for another attempt")
		}
		time.Sleep(stuckAfter)
		synctest.Wait()
		if a.claim("0") != nil || a.claim(last) == nil {
			t.Error("want the stuck pod left alone, and the other attempted")
		}
		close(unstick)
		time.Sleep(2 * retryAfter)
		if len(a.attempts) != 1 || a.claim("0") == nil {
			t.Errorf("want the pod free again, and one attempt counted; there are %d", len(a.attempts))
		}
	})
}

func TestFailureThatRecursIsLoggedOnceAndCountedEachTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		a := agentOf(1, slog.NewTextHandler(&log, nil))
		for _, err := range []error{errors.New("refused"), errors.New("refused"), errGone} {
			a.attempt(a.claim("0"), func() error { return err })
		}
		if strings.Count(log.String(), "\n") != 1 || a.failures.Load() != 2 {
			t.Errorf("%d failures are counted, and the log has:\n%s", a.failures.Load(), &log)
		}
	})
}
