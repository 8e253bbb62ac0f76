package route

import (
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// fallbackHold is how long traffic goes straight to a fallback before the known
// endpoints get another try, which may cost a connect timeout for each.
const fallbackHold = 10 * time.Second

// Fallback is where a route's traffic goes when there is no controller, so that its
// endpoints may be out of date, and none of them takes it. It is only ever reached over
// the mesh's TLS, since endpoints that were unmeshed may have been replaced by meshed ones.
type Fallback struct {
	Endpoints *pool.Set

	noController *atomic.Bool
	meshed       atomic.Bool // the last known endpoints were
	until        atomic.Int64
}

// Allowed reports whether the fallback may be used now. f may be nil.
func (f *Fallback) Allowed() bool { return f != nil && f.noController.Load() && f.meshed.Load() }

// Preferred reports that the known endpoints have lately failed, and are not to be tried.
func (f *Fallback) Preferred(now time.Duration) bool {
	return f.Allowed() && now < time.Duration(f.until.Load())
}

// Prefer says that they have just failed.
func (f *Fallback) Prefer(now time.Duration) { f.until.Store(int64(now + fallbackHold)) }
