//go:build linux && e2e

package fidelity

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/internal/testenv"
)

func TestClientsSeeTheSameOfServers(t *testing.T) {
	for serverName, s := range map[string]server{"Go": goServer, "Node": nodeServer, "nginx": nginxServer} {
		for clientName, c := range map[string]client{"Go": goClient, "Node": nodeClient, "curl": curl} {
			t.Run(clientName+" calls "+serverName, func(t *testing.T) { compare(t, c, s, calls) })
		}
		// nginx uploads without waiting, and loses an early refusal at random even with no proxy.
		t.Run("nginx calls "+serverName, func(t *testing.T) { compare(t, nginxClient, s, calls[:len(calls)-1]) })
	}
}

func TestDatabaseThatSpeaksFirstNeedsNoDeclaration(t *testing.T) {
	t.Parallel()
	group, address := newGroup(t), freeAddress(t)
	daemon(t, group, address, "mariadbd", "--no-defaults", "--user=root", "--datadir="+group.Path(""), "--socket="+group.Path("socket"),
		"--bind-address="+address.Addr().String(), fmt.Sprint("--port=", address.Port()),
		"--skip-grant-tables", "--skip-innodb", "--default-storage-engine=Aria")
	w := startWeir(t, address)
	got := run(t, "mariadb", "--no-defaults", "--protocol=tcp", "--host="+w.address.Addr().String(), fmt.Sprint("--port=", w.address.Port()),
		"--skip-column-names", "--execute=SELECT 6 * 7; SELECT REPEAT('a', 1000000)")
	if got != "42\n"+strings.Repeat("a", 1_000_000)+"\n" {
		t.Errorf("got %.100q, %d bytes", got, len(got))
	}
	w.wantCounts(0, 1)
}

// run returns the output of a program that ends by itself.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, testenv.NeedProgram(t, program), args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, &stderr)
	}
	return string(output)
}

// daemon starts a program that listens on address.
func daemon(t *testing.T, group *proc.Group, address netip.AddrPort, program string, args ...string) {
	t.Helper()
	process, err := group.Start(program, exec.Command(testenv.NeedProgram(t, program), args...))
	must(t, err)
	must(t, process.AwaitListening(t.Context(), address))
}

func payloadFile(t *testing.T, group *proc.Group) string {
	t.Helper()
	path, err := group.WriteFile("payload", string(payload))
	must(t, err)
	return path
}

// curl also tells the order and spelling of fields, interim replies, and when it had to connect.
func curl(t *testing.T, server netip.AddrPort, calls []call) string {
	group := newGroup(t)
	upload, args := payloadFile(t, group), []string{"--disable"}
	for i, call := range calls {
		args = append(args, "--silent", "--show-error", "--noproxy", "*", "--expect100-timeout", "60", "--dump-header", "-",
			"--write-out", "connects: %{num_connects}, sent: %{size_upload}\n", "--output", group.Path(fmt.Sprint(i)))
		expect := "Expect:"
		if call.Expect {
			expect += " 100-continue"
		}
		switch {
		case call.Method == http.MethodHead:
			args = append(args, "--head")
		case call.Upload == "chunked":
			args = append(args, "--upload-file", upload, "--header", expect, "--header", "Transfer-Encoding: chunked")
		case call.Upload == "sized":
			args = append(args, "--upload-file", upload, "--header", expect)
		}
		args = append(args, "http://"+server.String()+call.Path, "--next")
	}
	transcript := run(t, "curl", args[:len(args)-1]...)
	for i, call := range calls {
		if call.Method == http.MethodGet {
			body, err := os.ReadFile(group.Path(fmt.Sprint(i)))
			must(t, err)
			transcript += digest(body) + "\n"
		}
	}
	return transcript
}

func nodeClient(t *testing.T, server netip.AddrPort, calls []call) string {
	list, err := json.Marshal(calls)
	must(t, err)
	return run(t, "node", "testdata/client.mjs", "http://"+server.String(), payloadFile(t, newGroup(t)), string(list))
}

func nodeServer(t *testing.T) netip.AddrPort {
	address := freeAddress(t)
	daemon(t, newGroup(t), address, "node", "testdata/server.mjs", address.Addr().String(), fmt.Sprint(address.Port()))
	return address
}

// nginxClient is nginx as a reverse proxy with its defaults: HTTP/1.0, and a
// connection for each request.
func nginxClient(t *testing.T, server netip.AddrPort, calls []call) string {
	return goClient(t, nginx(t, fmt.Sprintf("location / { proxy_pass http://%s; }", server)), calls)
}

func nginxServer(t *testing.T) netip.AddrPort {
	return nginx(t, `
		absolute_redirect off;
		location /stored/  { dav_methods PUT; create_full_put_path on; }
		location /empty    { return 204; }
		location /denied   { return 403; }
		location /trailers { add_trailer X-Sum 1; return 200 text; }`)
}

func nginx(t *testing.T, site string) netip.AddrPort {
	group, address := newGroup(t), freeAddress(t)
	config, err := group.WriteFile("nginx.conf", fmt.Sprintf(`
		daemon off; master_process off; pid nginx.pid; error_log stderr;
		events {}
		http {
			access_log off; client_max_body_size 0;
			client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			server { listen %s; root .; %s }
		}`, address, site))
	must(t, err)
	daemon(t, group, address, "nginx", "-e", "stderr", "-p", group.Path(""), "-c", config)
	return address
}
