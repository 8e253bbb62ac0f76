// Package file is the source of a proxy that runs without a cluster: a YAML or
// JSON file of services, which it reads, validates and follows.
package file

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// Config is the configuration of a proxy that runs without a cluster, as it was
// when [Load] read it. It never changes afterwards; [Config.Watch] reports
// later edits as updates. docs/reference/standalone.md describes the format.
type Config struct {
	// Admin is where the admin server listens. The zero value means nowhere.
	Admin netip.AddrPort
	// Workers is the number of event loops.
	Workers int
	// MaxHeadBytes limits the head of a request or a reply.
	MaxHeadBytes int
	// HeadTimeout limits how long a request's head may take. Zero is no limit.
	HeadTimeout time.Duration
	// MaxConnections limits all the proxy's sockets together. Zero leaves it
	// to the proxy, which derives it from the descriptor limit and memory.
	MaxConnections int
	// MaxBufferBytes limits all the proxy's buffers together. Zero leaves it
	// to the proxy.
	MaxBufferBytes int

	path     string
	text     []byte
	pems     pemFiles
	services []serviceConfig
}

// Services is how many the file has, and the most that an edit may give it.
func (f *Config) Services() (now, most int) { return len(f.services), maxServices }

// serviceConfig is one entry under "services".
type serviceConfig struct {
	endpoints.Service
	listen     netip.AddrPort // zero for a service that only rules lead to
	endpoints  []hostPort
	routesOnly bool // it has rules, and leaves out the endpoints
	tls        tlsConfig
}

// hostPort is an address as the file gives it: ip or name is set, never both.
type hostPort struct {
	ip   netip.Addr
	name string
	port uint16
}

func (h hostPort) host() string {
	if h.name != "" {
		return h.name
	}
	return h.ip.String()
}

func (h hostPort) String() string { return net.JoinHostPort(h.host(), strconv.Itoa(int(h.port))) }

// maxFileBytes is the most that a ConfigMap holds, and room for some 40,000
// endpoints.
const maxFileBytes = 1 << 20

// Load reads and validates a YAML or JSON file, and the certificates and keys
// that it names. It resolves no names and binds no ports. The error has a line for
// each fault found, giving the file, the line, the field and what would be valid.
func Load(path string) (*Config, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parseFile(path, text)
}

func readFile(path string) ([]byte, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: the file is too large: want at most %d bytes", path, maxFileBytes)
	}
	return text, nil
}

// String returns the settings in force, defaults included, as a YAML file that
// means the same. Two files with the same meaning give the same text.
func (f *Config) String() string {
	var b strings.Builder
	if f.Admin.IsValid() {
		fmt.Fprintf(&b, "admin: %q\n", f.Admin)
	}
	fmt.Fprintf(&b, "workers: %d\n", f.Workers)
	fmt.Fprintf(&b, "limits:\n  maxHeadBytes: %d\n  headTimeout: %s\n  maxConnections: %d\n  maxBufferBytes: %d\n",
		f.MaxHeadBytes, f.HeadTimeout, f.MaxConnections, f.MaxBufferBytes)
	b.WriteString("services:\n")
	for _, s := range f.services {
		fmt.Fprintf(&b, "  - name: %q\n", s.ID.Name)
		if s.listen.IsValid() {
			fmt.Fprintf(&b, "    listen: %q\n", s.listen)
		}
		fmt.Fprintf(&b, "    protocol: %s\n", s.Protocol)
		writeRoutes(&b, s.Routes)
		if s.routesOnly {
			continue
		}
		b.WriteString("    endpoints:\n")
		for _, e := range s.endpoints {
			fmt.Fprintf(&b, "      - %q\n", e)
		}
		if s.TLS != nil {
			s.tls.write(&b)
		}
		b.WriteString("    policy:\n")
		writePolicy(&b, "      ", s.Policy)
	}
	return b.String()
}

func writePolicy(b *strings.Builder, indent string, p endpoints.Policy) {
	var lastSection string
	for _, s := range p.Settings() {
		key, value := s.Field, s.Value
		if key == "retries.onStatus" {
			value = "[" + strings.ReplaceAll(value, ",", ", ") + "]"
		}
		if strings.HasPrefix(key, "balancer.hash") { // a name may have characters that mean something in YAML
			value = strconv.Quote(value)
		}
		if section, rest, nested := strings.Cut(s.Field, "."); nested {
			if section != lastSection {
				fmt.Fprintf(b, "%s%s:\n", indent, section)
			}
			key, lastSection = "  "+rest, section
		}
		fmt.Fprintf(b, "%s%s: %s\n", indent, key, value)
	}
}
