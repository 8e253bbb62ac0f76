package file

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirmesh/weir/endpoints/internal/field"
)

const (
	wantServerName = "the DNS name or IP address in the endpoints' certificates, with no port"
	wantPEMFile    = "the path of a PEM file"
)

// tlsConfig is a service's "tls" as the file gives it, with absolute paths.
type tlsConfig struct {
	serverName, caFile, certFile, keyFile string
	// digest covers the name and what the files hold. As the endpoints' UID, it
	// gives changed settings new connections. The old ones finish their work, and
	// until then do not count against the new endpoints' bound.
	digest string
}

func (t tlsConfig) write(w io.Writer) {
	fmt.Fprintf(w, "    tls:\n      serverName: %q\n", t.serverName)
	for _, file := range [][2]string{{"caFile", t.caFile}, {"certFile", t.certFile}, {"keyFile", t.keyFile}} {
		if file[1] != "" {
			fmt.Fprintf(w, "      %s: %q\n", file[0], file[1])
		}
	}
}

// pemFiles is what was found in files of certificates and keys, by path.
type pemFiles map[string]reading

func (files pemFiles) read(path string) reading {
	r, known := files[path]
	if known {
		return r
	}
	// Each is read again and again, which a pipe would not bear.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		r.err = fmt.Errorf("%s is not a regular file", path)
	} else {
		r.text, r.err = readFile(path)
	}
	files[path] = r
	return r
}

func (files pemFiles) again() pemFiles {
	now := make(pemFiles, len(files))
	for path := range files {
		now.read(path)
	}
	return now
}

func (p *parser) tls(n node, hosts []hostPort) (t tlsConfig, config *tls.Config) {
	values := p.mapping(n, "caFile", "serverName", "certFile", "keyFile")
	t.serverName = sharedHost(hosts)
	if t.serverName == "" && len(hosts) > 0 {
		p.required(n, values, "serverName", wantServerName)
	}
	p.set(values["serverName"], serverNameField(&t.serverName))
	config = &tls.Config{ServerName: t.serverName, MinVersion: tls.VersionTLS12}

	var roots, chain, key []byte
	t.caFile, roots = p.pemFile(values["caFile"])
	if t.caFile != "" {
		config.RootCAs = x509.NewCertPool()
		found := config.RootCAs.AppendCertsFromPEM(roots)
		if !found {
			p.faultf(values["caFile"], "%q holds no certificate: want PEM, which begins with -----BEGIN CERTIFICATE-----", t.caFile)
		}
	}
	if !values["certFile"].isAbsent() || !values["keyFile"].isAbsent() {
		t.certFile, chain = p.pemFile(p.required(n, values, "certFile", wantPEMFile+" with the certificate of keyFile"))
		t.keyFile, key = p.pemFile(p.required(n, values, "keyFile", wantPEMFile+" with the key of certFile"))
	}
	if t.certFile != "" && t.keyFile != "" {
		pair, err := tls.X509KeyPair(chain, key)
		if err != nil {
			p.faultf(values["certFile"], "%q and %q are not a certificate and its unencrypted key, in PEM: %q", t.certFile, t.keyFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	t.digest = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", t.serverName, roots, chain)))
	return t, config
}

// pemFile returns no path for an absent value, or after a fault.
func (p *parser) pemFile(n node) (path string, text []byte) {
	valid := p.set(n, field.Field{Want: wantPEMFile, Set: func(value string) bool { return value != "" }})
	if !valid {
		return "", nil
	}
	path = n.Value
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(p.path), path)
	}
	path, err := filepath.Abs(path)
	if err == nil {
		r := p.pems.read(path)
		text, err = r.text, r.err
	}
	if err != nil {
		p.faultf(n, "%q: want %s", err, wantPEMFile)
		return "", nil
	}
	// A byte order mark would hide a bundle's first certificate, and no error would say so.
	return path, bytes.TrimPrefix(text, []byte("\ufeff"))
}

func serverNameField(to *string) field.Field {
	return field.Field{Want: wantServerName, Set: func(value string) bool {
		*to = strings.ToLower(value)
		ip, err := netip.ParseAddr(value)
		return err == nil && ip.Zone() == "" || len(value) <= maxDNSName && dnsName(*to)
	}}
}

// sharedHost is empty unless all the endpoints have one name or address.
func sharedHost(hosts []hostPort) string {
	differs := func(h hostPort) bool { return h.host() != hosts[0].host() }
	if len(hosts) == 0 || slices.ContainsFunc(hosts, differs) {
		return ""
	}
	return hosts[0].host()
}
