package file

import (
	"cmp"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/internal/field"
)

const (
	// defaultMaxHeadBytes admits what common servers admit, large cookies included.
	defaultMaxHeadBytes = 128 << 10
	defaultHeadTimeout  = 30 * time.Second
	maxWorkers          = 256
	maxServices         = 1000
)

const (
	wantServices  = "a list of one or more services, each with name, listen and endpoints"
	wantEndpoints = "a list of one or more addresses, such as [127.0.0.1:9001, backend.internal:9002]"
	wantName      = `1 to 63 ASCII letters, digits, ".", "_" or "-", beginning with a letter or digit`
)

// serviceName is narrow because names appear in metrics, logs and headers.
var serviceName = matcher(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// matcher compiles its pattern at the first use. A sidecar reads no file, and would
// otherwise allocate 140 KB for this package's patterns.
func matcher(pattern string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(text string) bool { return compiled().MatchString(text) }
}

// parser knows the file's keys, and the rules that span several of them.
type parser struct {
	reader
	names     map[string]node
	listeners []placedAddress
	endpoints []placedAddress
	pems      pemFiles

	references []reference
}

// placedAddress is an address and where the file gave it.
type placedAddress struct {
	hostPort
	at node
}

func parseFile(path string, text []byte) (*Config, error) {
	return parseFileWith(path, text, pemFiles{})
}

// parseFileWith adds the files that it reads to pems, even if it fails.
func parseFileWith(path string, text []byte, pems pemFiles) (*Config, error) {
	p := parser{reader: reader{path: path}, names: make(map[string]node), pems: pems}
	root, err := p.document(text)
	if err != nil {
		return nil, err
	}
	f := &Config{Workers: 1, MaxHeadBytes: defaultMaxHeadBytes, HeadTimeout: defaultHeadTimeout, path: path, text: text, pems: pems}
	values := p.mapping(root, "admin", "workers", "limits", "services")
	f.Admin = p.listener(values["admin"])
	p.set(values["workers"], field.Int("workers", &f.Workers, 1, maxWorkers))
	p.settings(values["limits"], "", []field.Field{
		field.Int("maxHeadBytes", &f.MaxHeadBytes, 1<<10, 16<<20),
		field.Duration("headTimeout", &f.HeadTimeout, 0),
		orZero(field.Int("maxConnections", &f.MaxConnections, 2, 10_000_000), &f.MaxConnections),
		orZero(field.Int("maxBufferBytes", &f.MaxBufferBytes, 1<<20, 1<<40), &f.MaxBufferBytes),
	})
	f.services = p.services(p.required(root, values, "services", wantServices))
	p.refuseLoops(f.services)
	p.checkReferences(f.services)
	if len(p.faults) > 0 {
		return nil, errors.Join(p.faults...)
	}
	return f, nil
}

// orZero lets a limit with a floor also be 0, which leaves it to the proxy.
func orZero(f field.Field, to *int) field.Field {
	return field.Field{Name: f.Name, Want: f.Want + ", or 0 to let the proxy choose", Set: func(value string) bool {
		if value == "0" {
			*to = 0
			return true
		}
		return f.Set(value)
	}}
}

func (p *parser) services(n node) []serviceConfig {
	items := p.list(n, wantServices)
	if len(items) > maxServices {
		p.faultf(n, "there are %d services: want at most %d", len(items), maxServices)
		return nil
	}
	services := make([]serviceConfig, len(items))
	for i, item := range items {
		services[i] = p.service(item)
	}
	if len(p.faults) == 0 && len(items) > 0 && !slices.ContainsFunc(services, func(s serviceConfig) bool { return s.listen.IsValid() }) {
		p.required(items[0], nil, "listen", wantListen)
	}
	return services
}

func (p *parser) service(item node) serviceConfig {
	s := serviceConfig{Service: endpoints.Service{Protocol: endpoints.ProtocolAuto}}
	values := p.mapping(item, "name", "listen", "protocol", "endpoints", "tls", "policy", "rules")
	s.ID.Name = p.name(p.required(item, values, "name", wantName))
	s.listen = p.listener(values["listen"])
	p.set(values["protocol"], field.Choice("protocol", &s.Protocol,
		endpoints.ProtocolAuto, endpoints.ProtocolHTTP, endpoints.ProtocolHTTP2, endpoints.ProtocolTCP))
	faults := len(p.faults)
	s.Routes = p.routes(values["rules"])
	if s.Routes != nil || len(p.faults) > faults {
		p.checkRouter(item, values, &s)
	} else {
		p.required(item, values, "endpoints", wantEndpoints)
	}
	s.endpoints = p.endpointList(values["endpoints"])
	if n, ok := values["tls"]; ok {
		s.tls, s.TLS = p.tls(n, s.endpoints)
	}
	s.Policy = p.policy(values["policy"])
	return s
}

func (p *parser) policy(n node) endpoints.Policy {
	faults := len(p.faults)
	settings := p.settings(n, "", new(endpoints.Policy).Fields())
	policy, err := endpoints.NewPolicy(settings...)
	if err = cmp.Or(err, endpoints.CheckLayer(settings)); err != nil && len(p.faults) == faults {
		p.faultf(n, "%v", err)
	}
	return policy
}

// checkRouter refuses what would have no effect on a service with rules, or leave them with none.
func (p *parser) checkRouter(item node, values map[string]node, s *serviceConfig) {
	p.required(item, values, "listen", "one, since rules apply only to the callers of a service's own address")
	if s.Protocol == endpoints.ProtocolTCP {
		p.faultf(values["protocol"], "rules do not apply to tcp: want auto, http or http2")
	}
	s.routesOnly = values["endpoints"].isAbsent()
	for _, key := range []string{"tls", "policy"} {
		if n, given := values[key]; given && s.routesOnly {
			p.faultf(n, "the service has no endpoints for this to apply to: want it on the services that the rules name")
		}
	}
}

func (p *parser) name(n node) string {
	valid := p.set(n, field.Field{Want: wantName, Set: serviceName})
	if !valid {
		return ""
	}
	if first, taken := p.names[n.Value]; taken {
		p.faultf(n, "%s is already the name on line %d: want a name of its own", n, first.Line)
	}
	p.names[n.Value] = n
	return n.Value
}

func (p *parser) listener(n node) netip.AddrPort {
	var address hostPort
	valid := p.set(n, listenField(&address))
	if !valid {
		return netip.AddrPort{}
	}
	for _, other := range p.listeners {
		if overlap(address.addrPort(), other.addrPort()) {
			p.faultf(n, "%s is taken by %s (%s) on line %d: want another address or port", n, other.at.field, other.at, other.at.Line)
			break
		}
	}
	p.listeners = append(p.listeners, placedAddress{address, n})
	return address.addrPort()
}

func (p *parser) endpointList(n node) []hostPort {
	var list []hostPort
	lines := make(map[hostPort]int)
	items := p.list(n, wantEndpoints)
	for _, item := range items {
		var address hostPort
		valid := p.set(item, endpointField(&address))
		if !valid {
			continue
		}
		if line, seen := lines[address]; seen {
			p.faultf(item, "%s is already listed on line %d: want each endpoint once", item, line)
			continue
		}
		lines[address] = item.Line
		list = append(list, address)
		p.endpoints = append(p.endpoints, placedAddress{address, item})
	}
	return list
}

// refuseLoops finds endpoints that would send the proxy's traffic back to it.
// Names are checked as their answers come.
func (p *parser) refuseLoops(services []serviceConfig) {
	own := newOwnListeners(services)
	for _, e := range p.endpoints {
		if service, loops := own.find(e.addrPort()); loops {
			p.faultf(e.at, "%s is where this proxy listens for the service %q: want the address of a server", e.at, service)
		}
	}
}

// settings reads the nested mappings that the dotted names of fields describe.
// It sets the fields whose names begin with prefix, and returns what it set.
func (p *parser) settings(n node, prefix string, fields []field.Field) []endpoints.Setting {
	var keys []string
	for _, f := range fields {
		if rest, ok := strings.CutPrefix(f.Name, prefix); ok {
			if key, _, _ := strings.Cut(rest, "."); !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	var settings []endpoints.Setting
	values := p.mapping(n, keys...)
	for _, key := range keys {
		value, ok := values[key]
		if !ok {
			continue
		}
		name := prefix + key
		switch i := slices.IndexFunc(fields, func(f field.Field) bool { return f.Name == name }); {
		case i < 0:
			settings = append(settings, p.settings(value, name+".", fields)...)
		case name == "retries.onStatus":
			settings = append(settings, endpoints.Setting{Field: name, Value: p.joined(value, fields[i])})
		default:
			valid := p.set(value, fields[i])
			if valid {
				settings = append(settings, endpoints.Setting{Field: name, Value: value.text()})
			}
		}
	}
	return settings
}

// joined returns the valid items of a list, which may be empty, as the value
// of a [endpoints.Setting].
func (p *parser) joined(n node, f field.Field) string {
	if n.hasNoItems() {
		return ""
	}
	var texts []string
	items := p.list(n, f.Want)
	for _, item := range items {
		valid := p.set(item, f)
		if valid {
			texts = append(texts, item.text())
		}
	}
	return strings.Join(texts, ",")
}
