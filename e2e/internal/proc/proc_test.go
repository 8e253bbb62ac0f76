//go:build linux

package proc

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/internal/testport"
)

func newGroup(t *testing.T) *Group {
	t.Helper()
	g, err := NewGroup()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Close() })
	return g
}

func start(t *testing.T, g *Group, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := g.Start("script", cmd)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestProcessThatEndsUnaskedIsReportedWithItsOutput(t *testing.T) {
	g := newGroup(t)
	address, err := testport.Reserve()
	if err != nil {
		t.Fatal(err)
	}
	p := start(t, g, exec.Command("sh", "-c", "echo bad configuration >&2; exit 3"))
	if err := p.AwaitListening(t.Context(), address); err == nil {
		t.Error("a process that has ended counts as listening")
	}
	if err := g.Close(); err == nil || !strings.Contains(err.Error(), "(exit status 3):\nbad configuration") {
		t.Errorf("got %v", err)
	}
}

func TestChildrenAreCountedAndEndWithTheGroup(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	g := newGroup(t)
	// Only the child uses CPU, and it stops when its parent has gone.
	cmd := exec.Command("sh", "-c", "(while kill -0 $$; do :; done; sleep 20) & wait")
	cmd.Stdout = w
	p := start(t, g, cmd)
	w.Close()

	deadline := time.Now().Add(10 * time.Second)
	for used := time.Duration(0); used < 50*time.Millisecond; time.Sleep(5 * time.Millisecond) {
		if used, err = p.CPUTime(); err != nil || time.Now().After(deadline) {
			t.Fatalf("counted %s of a busy child's time; error: %v", used, err)
		}
	}
	if err := g.Close(); err != nil {
		t.Error(err)
	}
	if err := r.SetReadDeadline(deadline); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("the child still holds its output open: %v", err)
	}
}
