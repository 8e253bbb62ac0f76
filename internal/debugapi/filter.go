package debugapi

import (
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Filter chooses events. Each field that is set must match.
type Filter struct {
	Direction Direction
	Service   string // "name" or "namespace/name", with or without ":port"
	Route     string // a route's name, a rule's, or "route/rule"
	Caller    string // an address, or a workload or an account, with or without "namespace/"
	Endpoint  string // an IP address, with or without a port
	Method    string
	Path      string // a prefix
	Status    string // such as "503" or "5xx"
	Slower    time.Duration
	Failed    bool
}

// Query is the filter as [TapPath] takes it. It leaves out what is not set, since a proxy refuses a filter that it does not know.
func (f *Filter) Query() url.Values {
	query := url.Values{
		"route": {f.Route}, "caller": {f.Caller},
		"direction": {string(f.Direction)}, "service": {f.Service}, "endpoint": {f.Endpoint}, "method": {f.Method},
		"path": {f.Path}, "status": {f.Status}, "slower": {f.Slower.String()}, "failed": {strconv.FormatBool(f.Failed)},
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return query
}

var statusPattern = regexp.MustCompile(`^([1-5](\d\d|xx))?$`)

// ParseFilter undoes [Filter.Query], and checks the values.
func ParseFilter(query url.Values) (f Filter, err error) {
	for key := range query {
		switch value := query.Get(key); key {
		case "direction":
			f.Direction = Direction(value)
			if value != "" && f.Direction != Outbound && f.Direction != Inbound {
				return f, fmt.Errorf("direction: %q is not valid: want outbound or inbound", value)
			}
		case "service":
			f.Service = value
		case "route":
			f.Route = value
		case "caller":
			f.Caller = value
		case "endpoint":
			_, notAddress := netip.ParseAddr(value)
			_, notAddressAndPort := netip.ParseAddrPort(value)
			f.Endpoint = value
			if value != "" && notAddress != nil && notAddressAndPort != nil {
				return f, fmt.Errorf("endpoint: %q is not valid: want an IP address, with or without a port", value)
			}
		case "method":
			f.Method = value
		case "path":
			f.Path = value
		case "status":
			f.Status = strings.ToLower(value)
			if !statusPattern.MatchString(f.Status) {
				return f, fmt.Errorf("status: %q is not valid: want one such as 503, or a class such as 5xx", value)
			}
		case "slower":
			f.Slower, err = time.ParseDuration(value)
		case "failed":
			f.Failed, err = strconv.ParseBool(value)
		default:
			return f, fmt.Errorf("%q is not a filter that this proxy knows", key)
		}
		if err != nil {
			return f, fmt.Errorf("%s: %w", key, err)
		}
	}
	return f, nil
}

// Matches reports whether the event is wanted.
func (f *Filter) Matches(e *Event) bool {
	return (f.Direction == "" || f.Direction == e.Direction) &&
		(f.Service == "" || e.IsCalled(f.Service) || e.Route.service().IsCalled(f.Service)) &&
		(f.Route == "" || e.Route.isCalled(f.Route)) &&
		(f.Caller == "" || e.Caller.isCalled(f.Caller)) &&
		(f.Endpoint == "" || f.Endpoint == e.Endpoint.String() || f.Endpoint == e.Endpoint.Addr().String()) &&
		(f.Method == "" || strings.EqualFold(f.Method, e.Method)) &&
		strings.HasPrefix(e.Path, f.Path) &&
		(f.Status == "" || strings.HasPrefix(strconv.Itoa(e.Status), strings.TrimSuffix(f.Status, "xx"))) &&
		e.Took() >= f.Slower.Seconds() &&
		(!f.Failed || e.Failed())
}

func (r *Route) service() ServiceID {
	return ServiceID{Namespace: r.Namespace, Name: r.Service, Port: r.Port}
}

func (r *Route) isCalled(text string) bool {
	name := r.ShortName()
	return text == name || text == r.Rule || text == name+"/"+r.Rule
}

func (c *Caller) isCalled(text string) bool {
	if address, err := netip.ParseAddr(text); err == nil {
		return address == c.Address
	}
	name := strings.TrimPrefix(text, c.Namespace+"/")
	return name != "" && (name == c.Workload || name == c.Account)
}
