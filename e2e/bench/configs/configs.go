// Package configs has the configuration of each program that the benchmark runs.
//
// Weir keeps its defaults, protocol detection and metrics included, apart from a scenario's bound, timeout,
// pipelineDepth or "protocol: tcp". Each peer gets what helps it in a scenario, and nothing else that costs CPU.
// nginx and Traefik are conda-forge's builds, and that nginx has debug logging compiled in, though it is off.
//
// These choices shape the peers' results:
//
//   - No proxy retries a request that got a reply, so endpoint-503 measures exclusion alone. Each can be told to
//     retry a GET on 503, which hides those failures at the price of running it twice.
//   - No proxy is told the server's idle limit in idle-close. A peer whose idle timeout is set below that limit
//     avoids the race too.
//   - The peers ignore a caller that leaves. That holds the bound in overload-caller-*, and is why lone-cancel
//     does not reach their server. Weir has the same settings in both.
//   - In http1-pipelined, Weir and the fasthttp proxy pipeline to the backend. HAProxy and nginx cannot.
//   - In tunnel-bulk, Weir has Reno towards its callers on loopback, and HAProxy the machine's default.
package configs

import (
	"bytes"
	"embed"
	"net/netip"
	"os"
	"text/template"
)

//go:embed *.tmpl
var files embed.FS

var templates = template.Must(template.ParseFS(files, "*"))

// Write fills in the template NAME.tmpl, and writes it where any user may read it.
func Write[Values any](path, name string, values Values) error {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name+".tmpl", values); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

// Backend is the values of backend.conf, which has nginx give one reply to every request.
type Backend struct {
	Dir, Body string
	Listen    netip.AddrPort
	HTTP2     bool           // in cleartext, and in place of HTTP/1.1
	Status    netip.AddrPort // for nginx's counts, if valid
}

// Configure writes the configuration to path, and returns nginx's command line.
func (b Backend) Configure(path string) ([]string, error) {
	return []string{"nginx", "-e", "stderr", "-c", path}, Write(path, "backend.conf", b)
}
