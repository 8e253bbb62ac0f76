package message

import (
	"fmt"
	"strconv"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

const plainText = "text/plain; charset=utf-8"

// reasons has the statuses of redirects and of package fault.
var reasons = map[int]string{
	301: "Moved Permanently", 302: "Found", 303: "See Other", 307: "Temporary Redirect", 308: "Permanent Redirect",
	400: "Bad Request", 403: "Forbidden", 404: "Not Found", 408: "Request Timeout", 429: "Too Many Requests", 431: "Request Header Fields Too Large",
	500: "Internal Server Error", 502: "Bad Gateway", 503: "Service Unavailable", 504: "Gateway Timeout",
}

// Refusal is the proxy's own reply to a request that it has failed.
func Refusal(protocol Protocol, method http1.Method, f fault.Fault) (head Head, body []byte) {
	head.Protocol, body = protocol, []byte(explanation(f)+"\n")
	switch status := f.Cause.Status(); protocol {
	case GRPC:
		head.Fields = append([]http2.Field{{Name: ":status", Value: "200"}, {Name: "content-type", Value: grpc.ContentType}}, RefusalTrailers(f)...)
		return head, nil
	case HTTP2:
		head.Fields = []http2.Field{{Name: ":status", Value: strconv.Itoa(status)}, {Name: "content-type", Value: plainText}, proxyStatus(f)}
	default:
		head.Bytes = fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %d\r\nProxy-Status: %s\r\n\r\n",
			status, reasons[status], plainText, len(body), f.ProxyStatus())
	}
	if method == http1.MethodHead {
		return head, nil
	}
	return head, body
}

// Redirect is the proxy's own reply to a request that is to be made elsewhere. It has no body.
type Redirect struct {
	Status   int
	Location string
}

// Head makes the reply.
func (r *Redirect) Head(protocol Protocol) Head {
	if protocol != HTTP1 {
		return Head{Protocol: protocol, Fields: []http2.Field{{Name: ":status", Value: strconv.Itoa(r.Status)}, {Name: "location", Value: r.Location}}}
	}
	return Head{Protocol: protocol, Bytes: fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nLocation: %s\r\nContent-Length: 0\r\n\r\n", r.Status, reasons[r.Status], r.Location)}
}

// RefusalTrailers end a gRPC call that the proxy has failed.
func RefusalTrailers(f fault.Fault) []http2.Field {
	return []http2.Field{
		{Name: "grpc-status", Value: strconv.Itoa(int(grpc.StatusOf(f.Cause)))}, {Name: "grpc-message", Value: explanation(f)}, proxyStatus(f),
	}
}

// explanation has the cause, since many clients show only a body or a gRPC message.
func explanation(f fault.Fault) string { return "weir: " + f.Error() + " (" + f.Cause.String() + ")" }

func proxyStatus(f fault.Fault) http2.Field {
	return http2.Field{Name: "proxy-status", Value: f.ProxyStatus()}
}

// RetryAfter tells a refused caller how long to wait, rounded up. A gRPC client with a retry policy heeds the second field.
func RetryAfter(protocol Protocol, wait time.Duration) []Edit {
	in := func(unit time.Duration) string { return strconv.FormatInt(int64(max((wait+unit-1)/unit, 1)), 10) }
	edits := []Edit{Add("Retry-After", in(time.Second))}
	if protocol == GRPC {
		edits = append(edits, Add("grpc-retry-pushback-ms", in(time.Millisecond)))
	}
	return edits
}
