package file

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/internal/field"
)

// The limits of Gateway API's CRDs, so that any rule that a cluster takes fits here.
const (
	maxMatches   = 64
	maxRuleItems = 16 // in each of a rule's other lists
	maxRuleText  = 4096
)

const (
	wantRules    = "a list of rules, as in the spec of an HTTPRoute or a GRPCRoute"
	wantRuleName = `1 to 253 ASCII letters, digits, ".", "_" or "-", beginning with a letter or digit`
	wantText     = "text of 1 to 4096 bytes"
	wantBackend  = "the name of a service in this file"
)

var ruleName = matcher(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// ruleParser reads one rule, in the shape and with the defaults of HTTPRoute's and GRPCRoute's.
// What the proxy cannot carry out is for [endpoints.Rule.Check] to say.
type ruleParser struct {
	*parser
	rule endpoints.Rule
	// places has the values that were read, by field, to give a line to the error of Check.
	places map[string]node
}

// routes returns nil if there are no rules.
func (p *parser) routes(n node) *endpoints.Routes {
	items := p.upTo(endpoints.MaxRules, n, wantRules)
	if len(items) == 0 {
		return nil
	}
	routes := &endpoints.Routes{Rules: make([]endpoints.Rule, len(items)), OnlyGRPC: true}
	lines := make(map[string]int)
	for i, item := range items {
		r := ruleParser{parser: p, rule: endpoints.Rule{Name: strconv.Itoa(i)}, places: make(map[string]node)}
		r.read(item)
		if line, taken := lines[r.rule.Name]; taken {
			p.faultf(item, "%q is already the name of the rule on line %d: want a name of its own", r.rule.Name, line)
		}
		routes.Rules[i], lines[r.rule.Name] = r.rule, item.Line
		routes.OnlyGRPC = routes.OnlyGRPC && r.rule.GRPC
	}
	return routes
}

func (p *ruleParser) read(item node) {
	faults := len(p.faults)
	values := p.mapping(item, "name", "matches", "filters", "backendRefs", "timeouts", "retry")
	p.text(values["name"], &p.rule.Name, wantRuleName, ruleName)
	p.matches(values["matches"])
	p.rule.Filters = p.filters(values["filters"])
	for _, n := range p.upTo(maxRuleItems, values["backendRefs"], "a list of backends, such as [{name: web, weight: 90}]") {
		p.rule.Backends = append(p.rule.Backends, p.backend(n))
	}
	redirects := slices.ContainsFunc(p.rule.Filters, func(f endpoints.Filter) bool { return f.Redirect != nil })
	if redirects && len(p.rule.Backends) > 0 {
		p.faultf(values["backendRefs"], "the rule redirects every request: want no backends")
	}
	timeouts := p.mapping(values["timeouts"], "request", "backendRequest")
	p.rule.Timeouts = endpoints.RuleTimeouts{Request: p.duration(timeouts["request"]), BackendRequest: p.duration(timeouts["backendRequest"])}
	p.rule.Retry = p.retry(values["retry"])
	if len(p.faults) == faults && faults <= maxFaults { // a rule that was read in part would fail for that alone
		p.check(item)
	}
}

// check reports the error of Check at the line of the field that it begins with, or of the nearest one above.
func (p *ruleParser) check(item node) {
	err := p.rule.Check()
	if err == nil {
		return
	}
	name, cause, _ := strings.Cut(err.Error(), ": ")
	for parts := strings.Split(name, "."); len(parts) > 0; parts = parts[:len(parts)-1] {
		if at, found := p.places[item.field+"."+strings.Join(parts, ".")]; found {
			p.faultf(at, "%s", cause)
			return
		}
	}
	p.faultf(item, "%v", err)
}

func (p *ruleParser) mapping(n node, keys ...string) map[string]node {
	values := p.parser.mapping(n, keys...)
	p.places[n.field] = n
	for _, value := range values {
		p.places[value.field] = value
	}
	return values
}

// text takes a value as it is written, so that a header's 1.0 is not the number 1.
func (p *ruleParser) text(n node, to *string, want string, valid func(string) bool) {
	p.set(n, field.Field{Want: want, Set: func(string) bool {
		ok := len(n.Value) <= maxRuleText && valid(n.Value)
		if ok {
			*to = n.Value
		}
		return ok
	}})
}

func (p *ruleParser) requiredText(parent node, values map[string]node, key string) (text string) {
	p.text(p.required(parent, values, key, wantText), &text, wantText, isNotEmpty)
	return text
}

func isNotEmpty(text string) bool { return text != "" }

func (p *ruleParser) duration(n node) *time.Duration {
	var d time.Duration
	valid := p.set(n, field.Duration("", &d, 0))
	if !valid {
		return nil
	}
	return &d
}

func (p *ruleParser) retry(n node) *endpoints.RuleRetry {
	if n.isAbsent() || n.isNull() {
		return nil
	}
	var retry endpoints.RuleRetry
	values := p.mapping(n, "codes", "attempts", "backoff")
	const least, most = endpoints.MinRetryStatus, endpoints.MaxRetryStatus
	for _, item := range p.upTo(most-least+1, values["codes"], fmt.Sprintf("a list of HTTP statuses from %d to %d", least, most)) {
		var code int
		p.set(item, field.Int("", &code, least, most))
		retry.Codes = append(retry.Codes, code)
	}
	if attempts, given := values["attempts"]; given {
		retry.Attempts = new(int)
		p.set(attempts, field.Int("", retry.Attempts, 0, endpoints.MaxRuleAttempts))
	}
	p.set(values["backoff"], field.Duration("", &retry.Backoff, 0))
	return &retry
}

var referenceKeys = []string{"name", "port", "namespace", "kind", "group"}

func (p *ruleParser) backend(n node) endpoints.RuleBackend {
	values := p.mapping(n, slices.Concat(referenceKeys, []string{"weight", "filters"})...)
	b := endpoints.RuleBackend{Service: p.reference(n, values), Weight: 1, Filters: p.filters(values["filters"])}
	p.set(values["weight"], field.Int("", &b.Weight, 0, endpoints.MaxWeight))
	return b
}

// reference is a rule's mention of a service. Only the name counts. The port and the
// namespace are those of a rule that was copied from a cluster.
type reference struct {
	name      node
	port      int
	namespace string
}

func (p *ruleParser) reference(n node, values map[string]node) endpoints.ServiceID {
	ref := reference{name: p.required(n, values, "name", wantBackend)}
	p.set(values["port"], field.Int("", &ref.port, 1, 65535))
	p.text(values["namespace"], &ref.namespace, wantName, serviceName)
	p.set(values["kind"], field.Choice("", new(string), "Service"))
	p.text(values["group"], new(string), `"", which is the group of a Service`, func(group string) bool { return group == "" || group == "core" })
	var id endpoints.ServiceID
	p.text(ref.name, &id.Name, wantBackend, serviceName)
	if id.Name != "" {
		p.references = append(p.references, ref)
	}
	return id
}

// checkReferences runs once every service has been read.
func (p *parser) checkReferences(services []serviceConfig) {
	byName := make(map[string]*serviceConfig, len(services))
	for i := range services {
		byName[services[i].ID.Name] = &services[i]
	}
	ports, namespaces := make(map[string]reference), make(map[string]reference)
	for _, ref := range p.references {
		name := ref.name.Value
		port, hasPort := ports[name]
		namespace, hasNamespace := namespaces[name]
		switch s := byName[name]; {
		case s == nil:
			p.faultf(ref.name, "no service is named %s: want %s", ref.name, wantBackend)
		case s.routesOnly:
			p.faultf(ref.name, "the service %s has no endpoints, and a backend's own rules do not apply: want a service with endpoints", ref.name)
		case s.Protocol == endpoints.ProtocolTCP:
			p.faultf(ref.name, "the service %s has the protocol tcp: want one that takes HTTP", ref.name)
		// In a cluster these are two backends, which must not become one unnoticed.
		case hasPort && ref.port != 0 && ref.port != port.port:
			p.faultf(ref.name, "%s has another port on line %d, and only the name counts here: want a service for each port", ref.name, port.name.Line)
		case hasNamespace && ref.namespace != "" && ref.namespace != namespace.namespace:
			p.faultf(ref.name, "%s has another namespace on line %d, and only the name counts here: want a service for each", ref.name, namespace.name.Line)
		}
		if ref.port != 0 && !hasPort {
			ports[name] = ref
		}
		if ref.namespace != "" && !hasNamespace {
			namespaces[name] = ref
		}
	}
}
