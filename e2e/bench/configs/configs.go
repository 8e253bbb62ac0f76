// Package configs has the configuration of each program that the benchmark runs.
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
