//go:build e2e && linux

package packaging

import (
	"debug/buildinfo"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

// "go install PACKAGE@VERSION" refuses a module that has either directive.
func TestModuleHasNoReplaceOrExclude(t *testing.T) {
	var module struct{ Replace, Exclude []any }
	must(t, json.Unmarshal([]byte(output(t, command(t, checkout, "go", "mod", "edit", "-json"))), &module))
	if len(module.Replace)+len(module.Exclude) > 0 {
		t.Errorf("go.mod has %+v", module)
	}
}

func TestInstalledCommandsGiveTheModulesVersion(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("GOBIN", bin)
	// Debug information would double the time to link.
	output(t, command(t, checkout, "go", "install", "-buildvcs=auto", "-ldflags=-w", "./cmd/..."))
	for _, name := range commands {
		program := filepath.Join(bin, name)
		info, err := buildinfo.ReadFile(program)
		must(t, err)
		wantVersion(t, program, strings.Replace(info.Main.Version, "(devel)", "dev", 1))
	}
}
