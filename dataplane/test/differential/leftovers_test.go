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
			t.Fatal("the proxies hold more than idle links and their trunks")
		}
	}
}

func atRest(mesh *live.Mesh) bool {
	farEnds, farTrunks := 0, 0 // of the caller's idle links and trunks, which the called sidecars may hold
	for _, p := range mesh.Proxies() {
		f := p.Figures()
		farEnds -= f.Ends() - f.Idle
		if farEnds < 0 || f.Descriptors > f.Connections || f.BufferBytes > f.Connections*live.TLSBytes ||
			f.Dialing+f.Busy+f.Draining+f.Slots+f.Waiting > 0 {
			return false
		}
		if p == mesh.Caller {
			farEnds, farTrunks = f.Idle, f.Trunks
		} else {
			farTrunks -= f.Trunks
		}
	}
	return farTrunks >= 0
}

func expectNoEjection(t *testing.T, mesh *live.Mesh) {
	for _, p := range mesh.Proxies() {
		if p.Figures().Ejections > 0 {
			t.Errorf("%s has ejected an endpoint", p)
		}
	}
}
