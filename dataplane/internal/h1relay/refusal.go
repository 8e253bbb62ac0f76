package h1relay

import (
	"fmt"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/secure"
)

const closeField = "Connection: close\r\n"

// verdict tells the caller's sidecar that a request was not delivered.
func verdict(f fault.Fault, closing bool) []byte {
	v := secure.VerdictFor(f.Cause)
	if closing {
		v |= secure.Closing
	}
	return v.Bytes()
}

// refusal is a reply of the proxy's own.
func refusal(f fault.Fault, method http1.Method, closing bool) []byte {
	status, body := f.Cause.Status(), "weir: "+f.Error()+"\n"
	reply := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nProxy-Status: %s\r\n",
		status, fasthttp.StatusMessage(status), len(body), f.ProxyStatus())
	if closing {
		reply = append(reply, closeField...)
	}
	reply = append(reply, "\r\n"...)
	if method != http1.MethodHead {
		reply = append(reply, body...)
	}
	return reply
}
