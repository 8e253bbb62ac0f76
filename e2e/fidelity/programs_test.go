//go:build linux && e2e

package fidelity

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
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
	group, address := proxytest.NewGroup(t), proxytest.FreeAddress(t)
	group.Daemon(address, "mariadbd", "--no-defaults", "--user=root", "--datadir="+group.Path(""), "--socket="+group.Path("socket"),
		"--bind-address="+address.Addr().String(), fmt.Sprint("--port=", address.Port()),
		"--skip-grant-tables", "--skip-innodb", "--default-storage-engine=Aria")
	w := startWeir(t, address)
	got := proxytest.Run(t, "mariadb", "--no-defaults", "--protocol=tcp", "--host="+w.Address.Addr().String(), fmt.Sprint("--port=", w.Address.Port()),
		"--skip-column-names", "--execute=SELECT 6 * 7; SELECT REPEAT('a', 1000000)")
	if got != "42\n"+strings.Repeat("a", 1_000_000)+"\n" {
		t.Errorf("got %.100q, %d bytes", got, len(got))
	}
	w.wantCounts(0, 1)
}

// curl also tells the order and spelling of fields, interim replies, and when it had to connect.
func curl(t *testing.T, server netip.AddrPort, calls []call) string {
	group := proxytest.NewGroup(t)
	upload, args := group.File("payload", string(payload)), []string{"--disable"}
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
	transcript := proxytest.Run(t, "curl", args[:len(args)-1]...)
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
	return proxytest.Run(t, "node", "testdata/client.mjs", "http://"+server.String(), proxytest.NewGroup(t).File("payload", string(payload)), string(list))
}

func nodeServer(t *testing.T) netip.AddrPort {
	address := proxytest.FreeAddress(t)
	proxytest.NewGroup(t).Daemon(address, "node", "testdata/server.mjs", address.Addr().String(), fmt.Sprint(address.Port()))
	return address
}

// nginxClient is nginx as a reverse proxy with its defaults: HTTP/1.0, and a
// connection for each request.
func nginxClient(t *testing.T, server netip.AddrPort, calls []call) string {
	return goClient(t, proxytest.NewGroup(t).Nginx("", fmt.Sprintf("location / { proxy_pass http://%s; }", server)), calls)
}

func nginxServer(t *testing.T) netip.AddrPort {
	return proxytest.NewGroup(t).Nginx("", `
		absolute_redirect off;
		location /stored/  { dav_methods PUT; create_full_put_path on; }
		location /empty    { return 204; }
		location /denied   { return 403; }
		location /trailers { add_trailer X-Sum 1; return 200 text; }`)
}
