//go:build e2e

package kernel

import (
	"cmp"
	"flag"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const module = "github.com/weirmesh/weir/"

var guestRun = flag.String("guest.run", "", "run only the guest's tests that match this")

func onEachKernel(t *testing.T, test func(t *testing.T, series string)) {
	for _, series := range []string{"6.1", "6.12"} {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			test(t, series)
		})
	}
}

// compile runs the go command, and returns the path of the program that it has made.
func compile(t *testing.T, name string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	_, err := standalone.Go(t.Context(), append([]string{args[0], "-o", path, "-ldflags=-s -w"}, args[1:]...)...)
	proxytest.Must(t, err)
	return path
}

func compileTests(t *testing.T, pkg string) string {
	t.Helper()
	return compile(t, filepath.Base(pkg)+".test", "test", "-c", "-vet=off", "-tags=e2e", module+pkg)
}

func compileGuest(t *testing.T) []string {
	t.Helper()
	return []string{compileTests(t, "e2e/kernel/guest"), compile(t, "weir-proxy", "build", "-tags=grpcnotrace", module+"cmd/weir-proxy")}
}

func only(tests string) string {
	if *guestRun != "" {
		tests = *guestRun
	}
	return "-test.run='" + tests + "'"
}

// The rules use nft_fib_inet, and must do without it too, as on some clouds' kernels.
func TestRules(t *testing.T) {
	programs := []string{compileTests(t, "dataplane/internal/redirect")}
	onEachKernel(t, func(t *testing.T, series string) {
		j := job{series: series, programs: programs, args: []string{only(".")}}
		if series == "6.1" {
			j.withheld = []string{"nft_fib", "nft_fib_inet", "nft_fib_ipv4", "nft_fib_ipv6"}
			j.args = append(j.args, "-test.skip=^TestFib")
		}
		j.run(t)
	})
}

func TestKernelThatLacksModules(t *testing.T) {
	programs := compileGuest(t)
	onEachKernel(t, func(t *testing.T, series string) {
		for _, c := range []struct{ kind, modules string }{
			{"optional", ""}, {"optional", "nft_fib_inet,nft_socket,nft_reject_inet"}, {"required", "nft_redir"}, {"required", "nf_tables"},
		} {
			t.Run(cmp.Or(c.modules, "none"), func(t *testing.T) {
				withheld := strings.FieldsFunc(c.modules, func(r rune) bool { return r == ',' })
				args := []string{only("^TestMissingModules"), "-" + c.kind + "=" + c.modules}
				job{series: series, withheld: withheld, programs: programs, args: args}.run(t)
			})
		}
	})
}

// Sidecars at 32Mi and 256Mi carry tunnels and bodies from fast writers to slow readers. None may reach its
// limit, every byte is compared, and new calls must get through.
func TestMemoryLimit(t *testing.T) {
	programs := compileGuest(t)
	onEachKernel(t, func(t *testing.T, series string) {
		job{series: series, programs: programs, args: []string{only("^TestSidecar")}}.run(t)
	})
}

func TestGuestThatDoesNotPassIsAFailure(t *testing.T) {
	const passed = "echo '--- PASS: TestOne'; "
	for name, c := range map[string]struct {
		script, want string
		limit        time.Duration
	}{
		"failure": {passed + "exit 1", "failed", bootLimit},
		"skip":    {passed + "echo '--- SKIP: TestTwo'", "skipped", bootLimit},
		"no test": {"echo PASS", "no test", bootLimit},
		"panic":   {passed + "echo c >/proc/sysrq-trigger", "did not end", bootLimit},
		"hang":    {passed + "sleep 600", "did not end", 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			folder := tree{t, t.TempDir()}
			folder.write("script", []byte("#!/bin/sh\n"+c.script))
			output, _ := job{series: "6.12", programs: []string{filepath.Join(folder.path, "script")}}.boot(t, c.limit)
			if err := verdict(output); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
