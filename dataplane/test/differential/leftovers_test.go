package differential

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
)

// expectRest is for a mesh whose callers have gone. It leaves it to the harness to log the figures.
func expectRest(t *testing.T, mesh *live.Mesh) {
	for deadline := time.Now().Add(promptly); !atRest(mesh); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the proxies hold more than idle links")
		}
	}
}

// tlsBytes is the most that an idle connection's TLS counts among the buffers.
const tlsBytes = 44 << 10

func atRest(mesh *live.Mesh) bool {
	farEnds := 0 // of the caller's idle links, which the called sidecars may hold
	for _, p := range mesh.Proxies() {
		f := p.Figures()
		farEnds -= f.Connections - f.Idle
		if farEnds < 0 || f.Descriptors > f.Connections || f.BufferBytes > f.Connections*tlsBytes ||
			f.Dialing+f.Busy+f.Draining+f.Slots+f.Waiting > 0 {
			return false
		}
		if p == mesh.Caller {
			farEnds = f.Idle
		}
	}
	return true
}

func expectNoEjection(t *testing.T, mesh *live.Mesh) {
	for _, p := range mesh.Proxies() {
		if p.Figures().Ejections > 0 {
			t.Errorf("%s has ejected an endpoint", p)
		}
	}
}
