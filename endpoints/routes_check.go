package endpoints

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// MaxWeight is Gateway API's own limit.
	MaxWeight = 1_000_000
	// MaxRuleAttempts is the most retries that a rule or a policy may ask for.
	MaxRuleAttempts = 10
	// MinRetryStatus is the lowest status that either may have retried.
	MinRetryStatus = 400
	// MaxRetryStatus is the highest.
	MaxRetryStatus = 599
)

// Check returns the first reason why the proxy could not carry the rule out. It names
// the field as Gateway API does, from the rule down, and quotes what the user wrote.
func (r *Rule) Check() error {
	for i := range r.Matches {
		if err := r.Matches[i].Check(r.GRPC); err != nil {
			return fmt.Errorf("matches[%d].%w", i, err)
		}
	}
	if err := r.checkFilters(r.Filters, nil); err != nil {
		return err
	}
	for i, b := range r.Backends {
		if b.Weight < 0 || b.Weight > MaxWeight {
			return fmt.Errorf("backendRefs[%d].weight: %d is not valid: want 0 to %d", i, b.Weight, MaxWeight)
		}
		if err := r.checkFilters(b.Filters, r.Filters); err != nil {
			return fmt.Errorf("backendRefs[%d].%w", i, err)
		}
	}
	return cmp.Or(r.Timeouts.check(), r.Retry.check())
}

// Check is [Rule.Check] for one match, of a gRPC rule or an HTTP one.
func (m *Match) Check(grpc bool) error {
	switch {
	case grpc && (m.Path != TextMatch{} || m.Method != "" || len(m.Query) > 0):
		return errors.New("method: a gRPC rule matches only a service, a method and headers")
	case !grpc && (m.GRPCService != TextMatch{} || m.GRPCMethod != TextMatch{}):
		return errors.New("method: an HTTP rule matches no gRPC service or method")
	case m.Method != "" && !isMethod(m.Method):
		return fmt.Errorf("method: %q is not valid: want a method in capitals, such as GET", m.Method)
	}
	if err := cmp.Or(within("path", m.checkPath()), within("method.service", m.GRPCService.check()), within("method.method", m.GRPCMethod.check())); err != nil {
		return err
	}
	for i, h := range m.Headers {
		if err := cmp.Or(checkHeaderName(h.Name), h.check()); err != nil {
			return fmt.Errorf("headers[%d]: %w", i, err)
		}
	}
	for i, q := range m.Query {
		if q.Name == "" {
			return fmt.Errorf("queryParams[%d]: it has no name", i)
		}
		if err := q.check(); err != nil {
			return fmt.Errorf("queryParams[%d]: %w", i, err)
		}
	}
	return nil
}

func within(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", field, err)
}

func (m *Match) checkPath() error {
	if m.Path.Type == MatchExact || m.Path.Type == MatchPrefix {
		return checkPath(m.Path.Value)
	}
	return m.Path.check()
}

func (m TextMatch) check() error {
	switch {
	case m == TextMatch{}, m.Type == MatchExact:
		return nil
	case m.Type == MatchRegexp:
		_, err := CompileRegexp(m.Value)
		return err
	}
	return fmt.Errorf("the type %q is not supported here", m.Type)
}

// checkFilters takes the rule's own filters as before, when filters are a backend's.
func (r *Rule) checkFilters(filters, before []Filter) error {
	changesURL := func(f Filter) bool { return f.Redirect != nil || f.Rewrite != nil }
	for i, f := range filters {
		var err error
		switch {
		case changesURL(f) && r.GRPC:
			err = errors.New("a gRPC rule can have no redirect or rewrite")
		case changesURL(f) && slices.ContainsFunc(slices.Concat(before, filters[:i]), changesURL):
			err = ErrIncompatibleFilters
		case f.RequestHeaders != nil:
			err = f.RequestHeaders.check(true)
		case f.ReplyHeaders != nil:
			err = f.ReplyHeaders.check(false)
		case f.Redirect != nil:
			err = cmp.Or(f.Redirect.check(), r.checkPathChange(f.Redirect.Path))
		case f.Rewrite != nil:
			err = cmp.Or(checkHostname(f.Rewrite.Hostname), r.checkPathChange(f.Rewrite.Path))
		case f.Mirror != nil:
			err = f.Mirror.check()
		default:
			err = errors.New("its type is not supported")
		}
		if err != nil {
			return fmt.Errorf("filters[%d]: %w", i, err)
		}
	}
	return nil
}

// ErrIncompatibleFilters is among the errors of [Rule.Check].
var ErrIncompatibleFilters = errors.New("a request can meet only one redirect or rewrite")

// connectionHeaders say where a message ends or what becomes of its connection. To change
// one would have the two ends read the same bytes differently.
var connectionHeaders = []string{"connection", "content-length", "expect", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"}

func (c *HeaderChanges) check(ofRequest bool) error {
	names := slices.Clone(c.Remove)
	for _, h := range slices.Concat(c.Set, c.Add) {
		names = append(names, h.Name)
		if strings.ContainsFunc(h.Value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) || strings.Trim(h.Value, " \t") != h.Value {
			return fmt.Errorf("the value %q is not valid: want no control character, and no space at either end", h.Value)
		}
	}
	for i, name := range names {
		same := func(other string) bool { return strings.EqualFold(other, name) }
		switch err := checkHeaderName(name); {
		case err != nil:
			return err
		case slices.ContainsFunc(names[:i], same):
			return fmt.Errorf("the header %q is named twice", name)
		case slices.ContainsFunc(connectionHeaders, same):
			return fmt.Errorf("the header %q cannot be changed, since it frames the message or belongs to the connection", name)
		case ofRequest && same("host") && !slices.ContainsFunc(c.Set, func(h Header) bool { return h.Name == name && IsAuthority(h.Value) }):
			return fmt.Errorf("the header %q can only be set, to a host with or without a port", name)
		}
	}
	return nil
}

func (r *Redirect) check() error {
	switch {
	case !slices.Contains([]int{301, 302, 303, 307, 308}, r.Status):
		return fmt.Errorf("the status %d is not valid: want 301, 302, 303, 307 or 308", r.Status)
	case r.Scheme != "" && r.Scheme != "http" && r.Scheme != "https":
		return fmt.Errorf("the scheme %q is not valid: want http or https", r.Scheme)
	}
	return checkHostname(r.Hostname)
}

func (r *Rule) checkPathChange(c *PathChange) error {
	switch {
	case c == nil:
		return nil
	case c.Prefix && (len(r.Matches) > 1 || len(r.Matches) == 1 && r.Matches[0].Path.Type != MatchPrefix && r.Matches[0].Path != TextMatch{}):
		return errors.New("ReplacePrefixMatch needs a rule with one match, of type PathPrefix")
	case c.Value == "":
		return nil
	}
	return checkPath(c.Value)
}

func (m *Mirror) check() error {
	if m.Numerator < 0 || m.Denominator < max(m.Numerator, 1) {
		return fmt.Errorf("%d in %d is no share of the requests", m.Numerator, m.Denominator)
	}
	return nil
}

func (t RuleTimeouts) check() error {
	if slices.ContainsFunc([]*time.Duration{t.Request, t.BackendRequest}, func(d *time.Duration) bool { return d != nil && *d < 0 }) {
		return errors.New("timeouts: a timeout cannot be negative")
	}
	if t.Request != nil && t.BackendRequest != nil && *t.Request > 0 && *t.BackendRequest > *t.Request {
		return errors.New("timeouts.backendRequest: it is longer than timeouts.request")
	}
	return nil
}

func (r *RuleRetry) check() error {
	switch {
	case r == nil:
	case slices.ContainsFunc(r.Codes, func(code int) bool { return !isRetryStatus(code) }):
		return fmt.Errorf("retry.codes: %v is not valid: want statuses from %d to %d", r.Codes, MinRetryStatus, MaxRetryStatus)
	case r.Attempts != nil && (*r.Attempts < 0 || *r.Attempts > MaxRuleAttempts):
		return fmt.Errorf("retry.attempts: %d is not valid: want 0 to %d", *r.Attempts, MaxRuleAttempts)
	case r.Backoff < 0:
		return errors.New("retry.backoff: it cannot be negative")
	}
	return nil
}

func isRetryStatus(status int) bool { return status >= MinRetryStatus && status <= MaxRetryStatus }
