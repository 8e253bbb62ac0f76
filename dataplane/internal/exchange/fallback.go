package exchange

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// fallbackHold is how long traffic goes straight to a fallback before the known
// endpoints get another try, which may cost a connect timeout for each.
const fallbackHold = 10 * time.Second

// Fallback is where a route's traffic goes when its endpoints may be out of
// date and none of them takes it. It is only ever reached over the mesh's TLS,
// since endpoints that were unmeshed may have been replaced by meshed ones.
type Fallback struct {
	Backends *pool.Set
	Mesh     *MeshState
	// Secured says that the last known endpoints gave Backends an identity to expect.
	Secured atomic.Bool
	until   atomic.Int64
}

// MeshState is what a sidecar knows of the mesh as a whole.
type MeshState struct {
	Outdated atomic.Bool // there is no controller
}

func (f *Fallback) allowed() bool { return f != nil && f.Mesh.Outdated.Load() && f.Secured.Load() }

func (f *Fallback) preferred(now time.Duration) bool {
	return f.allowed() && now < time.Duration(f.until.Load())
}

func (f *Fallback) prefer(now time.Duration) { f.until.Store(int64(now + fallbackHold)) }

// fallBack gives a request that no known endpoint took to the route's fallback.
func (x *Exchange) fallBack() bool {
	fallback := x.route.Fallback
	if x.caller == gone || !fallback.allowed() || x.backends == fallback.Backends {
		return false
	}
	fallback.prefer(x.now())
	x.backends = fallback.Backends
	x.stats.Counts[stats.Fallbacks]++
	x.worker.Log(slog.LevelWarn, x.route.Service, "No known endpoint answers and there is no controller; using kube-proxy")
	x.restart()
	return true
}
