package fault

import (
	"regexp"
	"strings"
	"testing"
)

// registered is the error types of RFC 9209 §2.3 that have to do with HTTP
// and TLS, by the status that it recommends. Zero stands for any 4xx.
var registered = map[string]int{
	"destination_not_found":              500,
	"destination_unavailable":            503,
	"destination_ip_prohibited":          502,
	"destination_ip_unroutable":          502,
	"connection_refused":                 502,
	"connection_terminated":              502,
	"connection_timeout":                 504,
	"connection_read_timeout":            504,
	"connection_write_timeout":           504,
	"connection_limit_reached":           503,
	"tls_protocol_error":                 502,
	"tls_certificate_error":              502,
	"http_request_error":                 0,
	"http_request_denied":                403,
	"http_response_incomplete":           502,
	"http_response_header_section_size":  502,
	"http_response_header_size":          502,
	"http_response_body_size":            502,
	"http_response_trailer_section_size": 502,
	"http_response_trailer_size":         502,
	"http_response_transfer_coding":      502,
	"http_response_content_coding":       502,
	"http_response_timeout":              504,
	"http_upgrade_failed":                502,
	"http_protocol_error":                502,
	"proxy_internal_error":               500,
	"proxy_configuration_error":          500,
	"proxy_loop_detected":                502,
}

// proxyStatus is a list of one token with three parameters (RFC 8941 §3.1, §3.3.3).
var proxyStatus = regexp.MustCompile(`^weir; error=([a-z_]+); details="((?:[ !#-\[\]-~]|\\["\\])+)"; cause=([a-z_]+)$`)

func TestEveryCauseHasARegisteredErrorTypeAndItsStatus(t *testing.T) {
	for c := None + 1; c < Count; c++ {
		f := Fault{Cause: c}
		parts := proxyStatus.FindStringSubmatch(f.ProxyStatus())
		if parts == nil || parts[2] != f.Error() || parts[3] != c.String() {
			t.Errorf("cause %d: malformed Proxy-Status %q", c, f.ProxyStatus())
			continue
		}
		want, known := registered[parts[1]]
		if c == OutOfResources {
			want = 503 // overload passes, and 500 would say that trying again is useless
		}
		if !known || c.Status() != want && (want != 0 || c.Status()/100 != 4) {
			t.Errorf("%v: status %d with %s (registered: %v, with %d)", c, c.Status(), parts[1], known, want)
		}
	}
}

func TestEveryCauseHasALabelAndAnExplanationOfItsOwn(t *testing.T) {
	label, seen := regexp.MustCompile(`^[a-z]+(_[a-z]+)*$`), make(map[string]bool)
	for c := range Count {
		text := Fault{Cause: c}.Error()
		if !label.MatchString(c.String()) || seen[c.String()] || seen[text] {
			t.Errorf("cause %d: label %q, explanation %q", c, c, text)
		}
		seen[c.String()], seen[text] = true, true
	}
}

func TestNeitherCallersNorOverloadCanEjectAnEndpoint(t *testing.T) {
	for c := range Count {
		if status := c.Status(); c.BlamesEndpoint() && status != 502 && status != 504 {
			t.Errorf("%v, a %d, blames the endpoint", c, status)
		}
	}
	for _, c := range []Cause{ConnectRefused, ConnectTimeout, Unreachable, ConnectionLost, BadReply, RequestTimeout} {
		if !c.BlamesEndpoint() {
			t.Errorf("%v does not blame the endpoint", c)
		}
	}
}

func TestDetailFollowsTheExplanationAndCannotLeaveItsQuotes(t *testing.T) {
	got := Fault{Cause: BadRequest, Detail: `a "b" \`}.ProxyStatus()
	if want := `weir; error=http_request_error; details="bad request: a \"b\" \\"; cause=bad_request`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	got = Fault{Cause: BadRequest, Detail: "\r\nSet-Cookie: é\x00"}.ProxyStatus()
	if strings.ContainsFunc(got, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Errorf("%q is not printable ASCII", got)
	}
}
