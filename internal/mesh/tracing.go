package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// The variables that turn a sidecar's tracing on. They are not flags, so that an image of release 0.1 ignores them.
const (
	TracingEndpointVariable = "WEIR_TRACING_ENDPOINT"
	SampleRatioVariable     = "WEIR_TRACING_SAMPLE_RATIO"
	TracingCAVariable       = "WEIR_TRACING_CA_BUNDLE"
	PodNameVariable         = "WEIR_POD_NAME"
	PodUIDVariable          = "WEIR_POD_UID"
	NodeNameVariable        = "WEIR_NODE_NAME"
)

// DefaultSampleRatio is as for [ParseSampleRatio].
const DefaultSampleRatio = "0.01"

// OTLP's defaults.
const (
	otlpGRPCPort, otlpHTTPPort = "4317", "4318"
	// TracesPath ends the path of every export over HTTP.
	TracesPath = "/v1/traces"
)

// Collector is where spans go.
type Collector struct {
	// Address is a host and a port.
	Address string
	TLS     bool
	// Path is that of OTLP over HTTP, and is empty for gRPC.
	Path string
}

var (
	hostPattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)
	pathPattern = regexp.MustCompile(`^(/[\w.~-]+)*$`)
)

// ParseCollector takes an endpoint as OpenTelemetry's exporters are given theirs. Those have the protocol
// in a second setting, and write http:// for both. Here OTLP's two ports stand for their protocols.
// The chart's weir.isCollector must take the same texts.
func ParseCollector(endpoint string) (Collector, error) {
	endpoint = strings.TrimSpace(endpoint)
	if strings.ContainsAny(endpoint, "@?#") { // so the error must not repeat it
		return Collector{}, errors.New("an endpoint cannot have a user, a password or a query: send spans to a collector that adds credentials")
	}
	c, err := parseCollector(endpoint)
	if err != nil {
		return Collector{}, fmt.Errorf("%.100q is not valid: %w", endpoint, err)
	}
	return c, nil
}

func parseCollector(endpoint string) (Collector, error) {
	if !strings.Contains(endpoint, "://") {
		endpoint = "//" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil {
		return Collector{}, errors.New("want HOST:4317 for gRPC, or http://HOST:4318 for HTTP")
	}
	host, port, path := u.Hostname(), u.Port(), strings.TrimSuffix(u.EscapedPath(), "/")
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() && ip.Zone() == "" && u.Host[0] == '[' {
		host = "[" + host + "]"
	} else if !hostPattern.MatchString(host) {
		return Collector{}, errors.New("want a host name, an IPv4 address, or an IPv6 address in brackets")
	}
	var overHTTP bool
	switch u.Scheme {
	case "":
		overHTTP = port == otlpHTTPPort || path != ""
		port = cmp.Or(port, map[bool]string{false: otlpGRPCPort, true: otlpHTTPPort}[overHTTP])
	case "grpc", "grpcs":
		port = cmp.Or(port, otlpGRPCPort)
	case "http", "https":
		overHTTP = port != otlpGRPCPort || path != ""
		port = cmp.Or(port, map[string]string{"http": "80", "https": "443"}[u.Scheme])
	default:
		return Collector{}, errors.New("want the scheme http, https, grpc or grpcs, or none")
	}
	switch _, err := strconv.ParseUint(port, 10, 16); {
	case err != nil || port[0] == '0' || strings.HasSuffix(u.Host, ":"):
		return Collector{}, errors.New("want a port from 1 to 65535")
	case !overHTTP && path != "":
		return Collector{}, errors.New("gRPC takes no path")
	case !pathPattern.MatchString(path):
		return Collector{}, errors.New("want a path of letters, digits and -._~")
	case overHTTP:
		path = strings.TrimSuffix(path, TracesPath) + TracesPath
	}
	return Collector{Address: host + ":" + port, TLS: u.Scheme == "https" || u.Scheme == "grpcs", Path: path}, nil
}

// String is the endpoint with nothing left to a default.
func (c Collector) String() string {
	scheme := "http"
	if c.Path == "" {
		scheme = "grpc"
	}
	if c.TLS {
		scheme += "s"
	}
	return scheme + "://" + c.Address + c.Path
}

// WantSampleRatio says what [ParseSampleRatio] takes.
const WantSampleRatio = "a number from 0 to 1, or a percentage such as 5%"

// ParseSampleRatio returns a number from 0 to 1. Empty text means [DefaultSampleRatio].
func ParseSampleRatio(text string) (float64, error) {
	number, percent := strings.CutSuffix(cmp.Or(strings.TrimSpace(text), DefaultSampleRatio), "%")
	ratio, err := strconv.ParseFloat(number, 64)
	if percent {
		ratio /= 100
	}
	if inRange := ratio >= 0 && ratio <= 1; err != nil || !inRange { // as NaN is not
		return 0, fmt.Errorf("%.100q is not valid: want %s", text, WantSampleRatio)
	}
	return ratio, nil
}
