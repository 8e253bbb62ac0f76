package controller

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
)

// renewals runs an identity against an authority of certificates that last a day.
type renewals struct {
	skew     atomic.Int64 // of the wall clock, beyond the timers'
	failing  atomic.Bool
	requests atomic.Int64
	got      chan endpoints.Credentials
}

func startRenewals(t *testing.T) *renewals {
	r := &renewals{got: make(chan endpoints.Credentials, 100)}
	i := &identity{
		log:     slog.New(slog.DiscardHandler),
		now:     func() time.Time { return time.Now().Add(time.Duration(r.skew.Load())) },
		deliver: func(c endpoints.Credentials) { r.got <- c },
	}
	root := testpki.NewRoot()
	sign := func(context.Context, []byte) ([][]byte, error) {
		if r.requests.Add(1); r.failing.Load() {
			return nil, errors.New("down")
		}
		return root.Issue("spiffe://example.test/a", 24*time.Hour+time.Duration(r.skew.Load())).Certificate.Certificate, nil
	}
	trust := make(chan []*x509.Certificate, 1)
	trust <- []*x509.Certificate{root.Leaf}
	go i.keep(t.Context(), sign, trust)
	return r
}

// next returns how long the next credentials took to come.
func (r *renewals) next() time.Duration {
	start := time.Now()
	<-r.got
	return time.Since(start)
}

func TestCertificateIsRenewedJustBeforeHalfLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRenewals(t)
		r.next()
		waits := map[time.Duration]bool{}
		for range 3 {
			wait := r.next()
			if waits[wait] || wait < 10*time.Hour+47*time.Minute || wait > 12*time.Hour+minRenewal {
				t.Errorf("a renewal came after %s, and earlier ones after %v", wait, waits)
			}
			waits[wait] = true
		}
	})
}

func TestCertificateIsRenewedWhenOnlyTheWallClockPassesItsExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRenewals(t)
		r.next()
		synctest.Wait()
		r.skew.Store(int64(48 * time.Hour))
		if wait := r.next(); wait > clockCheck {
			t.Errorf("the renewal took %s", wait)
		}
	})
}

func TestFailedRenewalIsTriedAgainWithBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRenewals(t)
		r.next()
		synctest.Wait()
		r.failing.Store(true)
		r.skew.Store(int64(13 * time.Hour))
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		r.failing.Store(false)
		if requests, wait := r.requests.Load(), r.next(); requests < 70 || requests > 300 || wait > maxBackoff {
			t.Errorf("ten minutes took %d requests, and the recovery %s", requests, wait)
		}
	})
}
