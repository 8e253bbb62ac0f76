//go:build linux && e2e

package fidelity

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/internal/testenv"
)

func TestPostgreSQLNeedsNoDeclaration(t *testing.T) {
	t.Parallel()
	rows := strings.Repeat(strings.Repeat("x", 99)+"\n", 10_000)
	const cancelled = "Cancel request sent\nERROR:  canceling statement due to user request\n"
	w := bothWays(t, postgresServer(t), "42\n"+cancelled+rows, func(address netip.AddrPort) string {
		query := output(t, psql(t, address, "SELECT 6 * 7"))

		copying := psql(t, address, "CREATE TEMPORARY TABLE t (line text)", "COPY t FROM STDIN", "COPY t TO STDOUT")
		copying.Stdin = strings.NewReader(rows)
		copied := output(t, copying)

		// The request to cancel comes on a connection of its own.
		sleeper := background(t, psql(t, address, "SELECT pg_sleep(600)"))
		must(t, proc.Await(t.Context(), "the query to run", func() (bool, error) {
			return output(t, psql(t, address, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")) == "1\n", nil
		}))
		must(t, sleeper.Signal(os.Interrupt))
		_, err := sleeper.Wait(t.Context())
		must(t, err)
		return query + sleeper.Output() + copied
	})
	w.wantOnlyTunnels()
}

func postgresProgram(t *testing.T, name string) string {
	t.Helper()
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // the pattern is valid
	if len(servers) == 0 {
		testenv.Missing(t, "Debian's PostgreSQL (run `make deps`)")
	}
	return filepath.Join(filepath.Dir(servers[0]), name)
}

func psql(t *testing.T, server netip.AddrPort, commands ...string) *exec.Cmd {
	args := []string{"--no-psqlrc", "--quiet", "--tuples-only", "--no-align", fmt.Sprintf("postgresql://postgres@%s", server)}
	for _, command := range commands {
		args = append(args, "--command", command)
	}
	cmd := exec.CommandContext(patient(t), postgresProgram(t, "psql"), args...)
	cmd.Env = []string{"LC_ALL=C"}
	return cmd
}

func postgresServer(t *testing.T) netip.AddrPort {
	group, address := proxytest.NewGroup(t), proxytest.FreeAddress(t)
	var prefix []string
	if os.Geteuid() == 0 { // as which it refuses to run
		const nobody = 65534
		must(t, os.Chown(group.Path(""), nobody, nobody))
		prefix = []string{testenv.NeedProgram(t, "setpriv"), fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", "--pdeathsig=keep"}
	}
	command := func(name string, args ...string) *exec.Cmd {
		argv := slices.Concat(prefix, []string{postgresProgram(t, name), "-D", "data"}, args)
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir = group.Path("")
		return cmd
	}
	output(t, command("initdb", "--no-sync", "--no-locale", "--auth=trust", "--username=postgres"))
	server, err := group.Start("postgres", command("postgres", "-F", "-h", address.Addr().String(), "-p", fmt.Sprint(address.Port()), "-k", ""))
	must(t, err)
	t.Cleanup(func() { // a server that is killed leaves its shared memory behind
		must(t, server.Signal(os.Interrupt))
		_, err := server.Wait(context.WithoutCancel(t.Context()))
		must(t, err)
	})
	must(t, proc.Await(t.Context(), "PostgreSQL to start", func() (bool, error) {
		return strings.Contains(server.Output(), "ready to accept connections"), server.Err()
	}))
	return address
}
