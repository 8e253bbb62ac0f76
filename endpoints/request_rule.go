package endpoints

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxRequestRules is the most that one list in an InboundPolicy may have.
	MaxRequestRules = 100
	// MaxRuleMethods is the most methods that a [RequestRule] may name.
	MaxRuleMethods = 16
	// MaxRulePath is the most bytes in its path, and in each of its other names. Gateway API has the same limit.
	MaxRulePath = 1024
)

// RequestRule is one kind of request that an InboundPolicy allows: either HTTP methods and a
// path, or a gRPC service and method. No rule allows a CONNECT, and the zero value allows all else.
type RequestRule struct {
	// Methods are in capitals. None stands for all. GET does not imply HEAD.
	Methods []string
	// Path is a [MatchExact] or a [MatchPrefix], whose last slash is ignored. It is
	// percent-encoded, as callers send it. The zero value takes any.
	Path TextMatch
	// GRPCService has its package, as in "shop.v1.Orders". With it, the rule allows only gRPC calls.
	GRPCService string
	// GRPCMethod is empty for all of the service's.
	GRPCMethod string
}

// Check returns the first reason why the proxy could not enforce the rule. It names the
// field, from the rule down, and quotes what the user wrote.
func (r *RequestRule) Check() error {
	if r.GRPCService != "" || r.GRPCMethod != "" {
		return r.checkGRPC()
	}
	if len(r.Methods) > MaxRuleMethods {
		return fmt.Errorf("methods: %d are too many: want at most %d", len(r.Methods), MaxRuleMethods)
	}
	for i, method := range r.Methods {
		switch {
		case method == "CONNECT":
			return fmt.Errorf("methods[%d]: CONNECT cannot be allowed, since no rule could judge what its tunnel carries: for a WebSocket, allow GET", i)
		case method == "*":
			return fmt.Errorf(`methods[%d]: "*" is not valid: leave the list out to allow every method`, i)
		case !isMethod(method) || len(method) > MaxRulePath:
			return fmt.Errorf("methods[%d]: %.80q is not valid: want a method in capitals, such as GET", i, method)
		}
	}
	return within("path", checkRulePath(r.Path))
}

func (r *RequestRule) checkGRPC() error {
	isNoName := func(name string) bool { return !IsGRPCName(name) }
	switch {
	case len(r.Methods) > 0 || r.Path != TextMatch{}:
		return errors.New("grpc: a rule for gRPC can have no HTTP methods or path")
	case len(r.GRPCService) > MaxRulePath || slices.ContainsFunc(strings.Split(r.GRPCService, "."), isNoName):
		return fmt.Errorf("grpc.service: %.80q is not valid: want a service with its package, such as shop.v1.Orders", r.GRPCService)
	case len(r.GRPCMethod) > MaxRulePath || r.GRPCMethod != "" && isNoName(r.GRPCMethod):
		return fmt.Errorf("grpc.method: %.80q is not valid: want a method's name, such as GetOrder, or none for all", r.GRPCMethod)
	}
	return nil
}

// checkRulePath takes only a path that all servers read alike, since a request that spells it so is allowed.
func checkRulePath(m TextMatch) error {
	switch {
	case m == TextMatch{}:
		return nil
	case m.Type != MatchExact && m.Type != MatchPrefix:
		return fmt.Errorf("the type %.80q is not supported: want %s or %s", m.Type, MatchExact, MatchPrefix)
	case len(m.Value) > MaxRulePath:
		return fmt.Errorf("%d bytes are too many: want at most %d", len(m.Value), MaxRulePath)
	}
	if err := checkPath(m.Value); err != nil {
		return err
	}
	decoded, err := unescape(m.Value)
	var fault string
	switch {
	case strings.Contains(m.Value, "*"):
		return fmt.Errorf("%q is not valid: * is no wildcard here: a prefix takes all that is below it", m.Value)
	case err != nil:
		fault = "a % without two hexadecimal digits"
	case !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl):
		fault = "a control character, or bytes that are not UTF-8"
	case strings.Contains(decoded, "//") || strings.Count(decoded, "/") != strings.Count(m.Value, "/"):
		fault = "a doubled or encoded slash"
	case strings.ContainsAny(decoded, `;\?#%`):
		fault = `a semicolon, or an encoded \, ?, # or %`
	case slices.ContainsFunc(strings.Split(decoded, "/"), func(s string) bool { return s == "." || s == ".." || s != strings.TrimSpace(s) }):
		fault = "a dot segment, or a space at either end of a segment"
	default:
		return nil
	}
	return fmt.Errorf("%q is not valid: servers differ on how to read %s", m.Value, fault)
}
