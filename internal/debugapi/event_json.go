package debugapi

import (
	"encoding/json"
	"strconv"
	"time"
)

// AppendJSON writes an event that encoding/json reads back the same, but for times being rounded to
// microseconds. It is for the access log: it allocates nothing, and takes a fraction of the time.
func (e *Event) AppendJSON(b []byte) []byte {
	b = e.Time.AppendFormat(append(b, `{"time":"`...), time.RFC3339Nano)
	o := object(append(b, '"')).text("direction", string(e.Direction)).text("namespace", e.Namespace).text("name", e.Name).
		nonzero("port", uint64(e.Port))
	if c := &e.Caller; *c != (Caller{}) {
		o = append(o.key("caller"), '{')
		if c.Address.IsValid() {
			o = append(c.Address.AppendTo(append(o.key("address"), '"')), '"')
		}
		o = o.flag("tls", c.TLS).text("namespace", c.Namespace).text("account", c.Account).text("kind", c.Kind).text("workload", c.Workload)
		o = append(o, '}')
	}
	if r := &e.Route; *r != (Route{}) {
		o = append(o.key("route"), '{')
		o = o.text("namespace", r.Namespace).text("service", r.Service).nonzero("port", uint64(r.Port)).text("name", r.Name).text("rule", r.Rule)
		o = append(o, '}')
	}
	o = o.flag("mirror", e.Mirror).text("protocol", e.Protocol).text("method", e.Method).text("path", e.Path)
	if e.Endpoint.IsValid() {
		o = append(e.Endpoint.AppendTo(append(o.key("endpoint"), '"')), '"')
	}
	o = o.flag("tls", e.TLS).
		seconds("queueWait", e.QueueWait).seconds("dialWait", e.DialWait).seconds("serverTime", e.ServerTime).seconds("bodyTime", e.BodyTime).
		seconds("duration", e.Duration).seconds("total", e.Total).
		number("retries", uint64(e.Retries)).number("requestBytes", e.RequestBytes).number("replyBytes", e.ReplyBytes).
		flag("closing", e.Closing).text("outcome", e.Outcome).nonzero("status", uint64(e.Status)).text("grpcStatus", e.GRPCStatus).text("cause", e.Cause).
		text("traceId", e.TraceID).nonzero("dropped", e.Dropped)
	return append(o, '}')
}

// object is JSON that ends inside an object.
type object []byte

func (o object) key(name string) object {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	return append(append(append(o, '"'), name...), '"', ':')
}

// literal has the bytes that stand for themselves in a string.
var literal = func() (set [256]bool) {
	for c := ' '; c <= '~'; c++ {
		set[c] = c != '"' && c != '\\'
	}
	return set
}()

// text leaves out an empty one.
func (o object) text(name, value string) object {
	if value == "" {
		return o
	}
	for i := range len(value) {
		if !literal[value[i]] {
			quoted, _ := json.Marshal(value) // which no string fails
			return append(o.key(name), quoted...)
		}
	}
	return append(append(append(o.key(name), '"'), value...), '"')
}

func (o object) flag(name string, set bool) object {
	if !set {
		return o
	}
	return append(o.key(name), "true"...)
}

func (o object) number(name string, n uint64) object { return strconv.AppendUint(o.key(name), n, 10) }

func (o object) nonzero(name string, n uint64) object {
	if n == 0 {
		return o
	}
	return o.number(name, n)
}

func (o object) seconds(name string, s float64) object {
	const million = 1_000_000
	micros := uint64(s*million + 0.5)
	o = o.number(name, micros/million)
	if fraction := micros % million; fraction > 0 {
		point := len(o)
		o = strconv.AppendUint(o, million+fraction, 10) // whose 1 holds the place of the point
		o[point] = '.'
	}
	return o
}
