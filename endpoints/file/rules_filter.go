package file

import (
	"math"
	"slices"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/internal/field"
)

// The types of filter, and at the same index the key that holds the settings of each.
var (
	filterTypes = []string{"RequestHeaderModifier", "ResponseHeaderModifier", "RequestRedirect", "URLRewrite", "RequestMirror"}
	filterKeys  = []string{"requestHeaderModifier", "responseHeaderModifier", "requestRedirect", "urlRewrite", "requestMirror"}
	pathTypes   = []string{"ReplaceFullPath", "ReplacePrefixMatch"}
	pathKeys    = []string{"replaceFullPath", "replacePrefixMatch"}
)

// union reads a mapping whose "type" says which one of its other keys is there. It
// returns that key and its value, or no key after a fault.
func (p *ruleParser) union(n node, types, keys []string) (key string, value node) {
	var chosen string
	choice := field.Choice("", &chosen, types...)
	values := p.mapping(n, slices.Concat([]string{"type"}, keys)...)
	valid := p.set(p.required(n, values, "type", choice.Want), choice)
	if !valid {
		return "", node{}
	}
	key = keys[slices.Index(types, chosen)]
	for _, other := range keys {
		if stray, given := values[other]; given && other != key {
			p.faultf(stray, "this does not go with the type %s: want only %s", chosen, key)
			return "", node{}
		}
	}
	value = p.required(n, values, key, "it beside the type "+chosen)
	if value.isAbsent() {
		return "", node{}
	}
	return key, value
}

func (p *ruleParser) filters(n node) (filters []endpoints.Filter) {
	for _, item := range p.upTo(maxRuleItems, n, "a list of filters, each with a type") {
		var f endpoints.Filter
		switch key, value := p.union(item, filterTypes, filterKeys); key {
		case "requestHeaderModifier":
			f.RequestHeaders = p.headerChanges(value)
		case "responseHeaderModifier":
			f.ReplyHeaders = p.headerChanges(value)
		case "requestRedirect":
			f.Redirect = p.redirect(value)
		case "urlRewrite":
			f.Rewrite = p.rewrite(value)
		case "requestMirror":
			f.Mirror = p.mirror(value)
		}
		filters = append(filters, f)
	}
	return filters
}

func (p *ruleParser) headerChanges(n node) *endpoints.HeaderChanges {
	values := p.mapping(n, "set", "add", "remove")
	c := &endpoints.HeaderChanges{Set: p.headers(values["set"]), Add: p.headers(values["add"])}
	for _, item := range p.upTo(maxRuleItems, values["remove"], "a list of names of headers") {
		var name string
		p.text(item, &name, wantText, isNotEmpty)
		c.Remove = append(c.Remove, name)
	}
	return c
}

func (p *ruleParser) headers(n node) (headers []endpoints.Header) {
	for _, item := range p.upTo(maxRuleItems, n, "a list of headers, such as [{name: version, value: two}]") {
		values := p.mapping(item, "name", "value")
		headers = append(headers, endpoints.Header{Name: p.requiredText(item, values, "name"), Value: p.requiredText(item, values, "value")})
	}
	return headers
}

func (p *ruleParser) redirect(n node) *endpoints.Redirect {
	values := p.mapping(n, "scheme", "hostname", "port", "path", "statusCode")
	r, port := &endpoints.Redirect{Status: 302, Path: p.pathChange(values["path"])}, 0
	p.set(values["scheme"], field.Choice("", &r.Scheme, "http", "https"))
	p.text(values["hostname"], &r.Hostname, wantText, isNotEmpty)
	p.set(values["port"], field.Int("", &port, 1, math.MaxUint16))
	p.set(values["statusCode"], field.Int("", &r.Status, 301, 308))
	r.Port = uint16(port)
	return r
}

func (p *ruleParser) rewrite(n node) *endpoints.Rewrite {
	values := p.mapping(n, "hostname", "path")
	r := &endpoints.Rewrite{Path: p.pathChange(values["path"])}
	p.text(values["hostname"], &r.Hostname, wantText, isNotEmpty)
	return r
}

func (p *ruleParser) pathChange(n node) *endpoints.PathChange {
	if n.isAbsent() {
		return nil
	}
	key, value := p.union(n, pathTypes, pathKeys)
	c := &endpoints.PathChange{Prefix: key == "replacePrefixMatch"}
	p.text(value, &c.Value, `a path, or ""`, func(string) bool { return true })
	return c
}

func (p *ruleParser) mirror(n node) *endpoints.Mirror {
	values := p.mapping(n, "backendRef", "percent", "fraction")
	m := &endpoints.Mirror{Numerator: 100, Denominator: 100}
	if ref := p.required(n, values, "backendRef", "a service, such as {name: shadow}"); !ref.isAbsent() {
		m.Service = p.reference(ref, p.mapping(ref, referenceKeys...))
	}
	p.set(values["percent"], field.Int("", &m.Numerator, 0, 100))
	if fraction, given := values["fraction"]; given {
		if !values["percent"].isAbsent() {
			p.faultf(fraction, "there is a percent too: want one of the two")
		}
		parts := p.mapping(fraction, "numerator", "denominator")
		p.set(p.required(fraction, parts, "numerator", "a whole number"), field.Int("", &m.Numerator, 0, math.MaxInt32))
		p.set(parts["denominator"], field.Int("", &m.Denominator, 1, math.MaxInt32))
	}
	return m
}
