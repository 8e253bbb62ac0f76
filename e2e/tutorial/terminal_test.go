//go:build e2e && linux

package tutorial

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/testenv"
)

// stepTimeout allows for building the images from nothing.
const stepTimeout = 10 * time.Minute

// A terminal runs commands in a folder, at first the repository's top one. What one exports, the next has.
type terminal struct {
	t       *testing.T
	folder  string
	env     []string
	exports string
}

func openTerminal(t *testing.T) *terminal {
	t.Helper()
	if os.Getenv("WEIR_E2E_STATE") == "" {
		testenv.Missing(t, "an empty test cluster: run `make tutorial`")
	}
	// Nothing may turn a command to another cluster, or pass it the options of the make that runs this test.
	env := slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(KUBE|HELM_|MAKE|MFLAGS=|TAG=)`).MatchString)
	return &terminal{t: t, folder: root, exports: filepath.Join(t.TempDir(), "exports"), env: append(env,
		"KUBECONFIG="+os.Getenv("WEIR_E2E_KUBECONFIG"),
		"PATH="+harness.Path("e2e/tutorial/testdata")+":"+os.Getenv("PATH"),
		"MAKEFLAGS=DIST=dist/tutorial", // other clusters may be loading the images in dist
	)}
}

// command is interrupted when the context ends, as by Ctrl-C.
func (term *terminal) command(ctx context.Context, commands string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", "[[ ! -e $0 ]] || source \"$0\"\n"+commands+"\nexport -p >\"$0\"", term.exports)
	cmd.Dir, cmd.Env = term.folder, term.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// try returns all that the reader would see, standard error included.
func (term *terminal) try(commands string) (string, error) {
	ctx, cancel := context.WithTimeout(term.t.Context(), stepTimeout)
	defer cancel()
	output, err := term.command(ctx, commands).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s\n%s%w", commands, output, err)
	}
	return string(output), err
}

// read is try for commands that must succeed.
func (term *terminal) read(commands string) string {
	term.t.Helper()
	output, err := term.try(commands)
	must(term.t, err)
	return output
}

// run is read for commands whose output is only for the test's log.
func (term *terminal) run(commands string) {
	term.t.Helper()
	start := time.Now()
	output := term.read(commands)
	term.t.Logf("%.1f s\n%s\n%s", time.Since(start).Seconds(), strings.TrimSpace(commands), output)
}

// during runs a command that does not end by itself, for as long as look does.
func (term *terminal) during(command string, look func()) {
	term.t.Helper()
	ctx, interrupt := context.WithCancel(term.t.Context())
	cmd := term.command(ctx, command)
	cmd.Stderr = term.t.Output()
	defer interrupt()
	must(term.t, cmd.Start())
	defer func() {
		interrupt()
		_ = cmd.Wait() // which reports the interruption
	}()
	look()
}
