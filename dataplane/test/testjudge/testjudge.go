// Package testjudge shows the proxy's parsers and access rules to tests outside the data plane.
// They run in the test's own process, so that a fuzzer is guided by their coverage.
package testjudge

import (
	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/dataplane/internal/access"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

// Judge is a port's rules.
type Judge struct{ rules *access.Rules }

// New compiles them.
func New(rules []endpoints.RequestRule) Judge { return Judge{access.Compile(rules)} }

// HTTP1 returns the head that data begins with if it parses and is allowed, or else nil.
func (j Judge) HTTP1(data []byte) (allowed []byte) {
	var r http1.Request
	if whole, _ := new(http1.Parser).Request(&r, data, len(data)); !whole {
		return nil
	}
	head := message.Head{Protocol: message.HTTP1, Method: r.Method, Bytes: data[:r.Size]}
	if j.rules.Judge(&head) != access.Allowed {
		return nil
	}
	return head.Bytes
}

// HTTP2 reports whether a header list is a well-formed request, and allowed.
func (j Judge) HTTP2(list []hpack.HeaderField) bool {
	head := message.Head{Protocol: message.HTTP2}
	for _, f := range list {
		head.Fields = append(head.Fields, http2.Field{Name: f.Name, Value: f.Value})
	}
	r, err := http2.ReadRequest(head.Fields)
	head.Method = http1.MethodOf([]byte(r.Method))
	if grpc.IsCall(r.ContentType) {
		head.Protocol = message.GRPC
	}
	return err == nil && j.rules.Judge(&head) == access.Allowed
}
