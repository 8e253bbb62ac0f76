package file

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/internal/testpki"
)

// tlsFolder has certificates and keys, and loads a file that lies beside them.
func tlsFolder(t *testing.T) (root testpki.Pair, load func(text string) (*Config, error)) {
	dir, root := t.TempDir(), testpki.NewRoot()
	client := root.Issue("test:client", time.Hour)
	for name, text := range map[string]string{
		"ca.pem": root.CertPEM(), "ca.key": root.KeyPEM(), "ca.der": string(root.Leaf.Raw),
		"windows.pem": "\ufeff" + strings.ReplaceAll(root.CertPEM(), "\n", "\r\n"),
		"client.pem":  client.CertPEM(), "client.key": client.KeyPEM(), "both.pem": client.PEM(),
	} {
		writeFile(t, filepath.Join(dir, name), text)
	}
	return root, func(text string) (*Config, error) {
		writeFile(t, filepath.Join(dir, "weir.yaml"), text)
		return Load(filepath.Join(dir, "weir.yaml"))
	}
}

func TestTLSSettingsHaveDefaultsAndPrintAsThemselves(t *testing.T) {
	root, load := tlsFolder(t)
	for settings, want := range map[string]struct {
		name         string
		ownRoots     bool
		certificates int
	}{
		"":   {"127.0.0.1", false, 0},
		"{}": {"127.0.0.1", false, 0},
		"{caFile: windows.pem, serverName: API.internal}":             {"api.internal", true, 0},
		"{caFile: ca.pem, certFile: client.pem, keyFile: client.key}": {"127.0.0.1", true, 1},
		"{serverName: '::1', certFile: both.pem, keyFile: both.pem}":  {"::1", false, 1},
	} {
		f, err := load(smallFile + "    tls: " + settings)
		if err != nil {
			t.Fatal(err)
		}
		s := f.services[0]
		if s.TLS.ServerName != want.name || s.TLS.RootCAs.Equal(root.Pool()) != want.ownRoots || len(s.TLS.Certificates) != want.certificates {
			t.Errorf("%s gives %+v", settings, s.TLS)
		}
		if again := mustParse(t, f.String()).services[0].tls; again != s.tls {
			t.Errorf("%s prints as %+v", settings, again)
		}
	}
}

func TestBadTLSSettingsNameTheFieldAndTheFile(t *testing.T) {
	_, load := tlsFolder(t)
	for settings, want := range map[string][]string{
		"true":                                        {`tls: "true" is not valid: want a mapping`},
		"{caFile: absent.pem}":                        {"tls.caFile: ", "absent.pem: no such file"},
		"{caFile: .}":                                 {"tls.caFile: ", "is not a regular file"},
		"{caFile: ''}":                                {`tls.caFile: "" is not valid`},
		"{caFile: ca.der}":                            {"tls.caFile: ", `ca.der" holds no certificate`},
		"{serverName: 'api:443'}":                     {"tls.serverName: ", "with no port"},
		"{certFile: client.pem}":                      {`"keyFile" is missing`},
		"{keyFile: client.key}":                       {`"certFile" is missing`},
		"{insecure: true}":                            {`unknown key "insecure"`},
		"{certFile: client.pem, keyFile: ca.key}":     {"client.pem", "ca.key", "does not match"},
		"{certFile: client.key, keyFile: client.pem}": {"client.pem", "client.key", "switched"},
	} {
		_, err := load(smallFile + "    tls: " + settings)
		for _, part := range append(want, "weir.yaml:5: services[0].tls") {
			if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
				t.Errorf("%s gives %v, want one fault with %q", settings, err, part)
			}
		}
	}
	_, err := load(strings.Replace(smallFile, "9001", "9001, 127.0.0.2:9001", 1) + "    tls: {}")
	if err == nil || !strings.Contains(err.Error(), `"serverName" is missing`) {
		t.Errorf("endpoints on two hosts and no name give %v", err)
	}
}
