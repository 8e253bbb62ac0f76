package route

import (
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

func TestKeyIsTheHashOfTheValueInEveryProtocol(t *testing.T) {
	const foobar = 0x85944171f73967e8 // FNV-1a's own test vector
	byHeader := endpoints.BalancerPolicy{Algorithm: endpoints.ConsistentHash, HashHeader: "x-user"}
	byCookie := endpoints.BalancerPolicy{Algorithm: endpoints.ConsistentHash, HashCookie: "id"}
	for name, c := range map[string]struct {
		balancer endpoints.BalancerPolicy
		fields   []string
		want     uint64
	}{
		"header":                 {byHeader, []string{"X-User-Id: a", "X-USER:  foobar "}, foobar},
		"no header":              {byHeader, []string{"Cookie: x-user=foobar"}, 0},
		"empty header":           {byHeader, []string{"X-User:"}, 0},
		"cookie":                 {byCookie, []string{"Cookie: sid=a; id=foobar; id=b"}, foobar},
		"cookie in a crumb":      {byCookie, []string{"Cookie: a=b", "Cookie: id=foobar"}, foobar},
		"cookie in another case": {byCookie, []string{"Cookie: ID=foobar"}, 0},
		"empty cookie":           {byCookie, []string{"Cookie: id=; a=b"}, 0},
		"host":                   {endpoints.BalancerPolicy{Algorithm: endpoints.ConsistentHash, HashHeader: "host"}, []string{"Host: foobar"}, foobar},
		"another algorithm":      {endpoints.BalancerPolicy{Algorithm: endpoints.RoundRobin, HashHeader: "x-user"}, []string{"X-User: foobar"}, 0},
	} {
		var fields []http2.Field
		for _, line := range c.fields {
			name, value, _ := strings.Cut(line, ":")
			fields = append(fields, http2.Field{Name: strings.Replace(strings.ToLower(name), "host", ":authority", 1), Value: strings.TrimSpace(value)})
		}
		for _, head := range []*message.Head{
			{Protocol: message.HTTP1, Bytes: []byte("GET / HTTP/1.1\r\n" + strings.Join(c.fields, "\r\n") + "\r\n\r\n")},
			{Protocol: message.HTTP2, Fields: fields},
			{Protocol: message.GRPC, Fields: fields},
		} {
			var got uint64
			if allocations := testing.AllocsPerRun(10, func() { got = hashKey(&c.balancer, head) }); got != c.want || allocations > 0 {
				t.Errorf("%s in %v: got %#x with %v allocations, want %#x with none", name, head.Protocol, got, allocations, c.want)
			}
		}
	}
}
