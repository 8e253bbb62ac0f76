package testenv

import (
	"fmt"
	"strings"
	"testing"
)

// ending records how a test would have ended.
type ending struct {
	testing.TB
	how string
}

func (e *ending) Fatalf(format string, args ...any) { e.end("fail: ", format, args) }
func (e *ending) Skipf(format string, args ...any)  { e.end("skip: ", format, args) }

func (e *ending) end(verdict, format string, args []any) {
	if e.how == "" {
		e.how = verdict + fmt.Sprintf(format, args...)
	}
}

func TestMissingProgramSkipsExceptInCI(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for ci, want := range map[string]string{"": "skip: this test needs nft", "true": "fail: this test needs nft"} {
		t.Setenv("CI", ci)
		e := &ending{TB: t}
		NeedProgram(e, "nft")
		if !strings.HasPrefix(e.how, want) {
			t.Errorf("CI=%s: got %q, want %q", ci, e.how, want)
		}
	}
}
