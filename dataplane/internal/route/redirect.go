package route

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

type redirect struct {
	*endpoints.Redirect
	path *message.PathChange
}

var defaultPorts = map[string]uint16{"http": 80, "https": 443}

// answer reports false if the request names a host that no URL could have.
func (r *redirect) answer(head *message.Head, dialled netip.AddrPort) (_ *message.Redirect, valid bool) {
	host := cmp.Or(r.Hostname, withoutPort(cmp.Or(head.Authority(), dialled.String())))
	if !endpoints.IsAuthority(host) {
		return nil, false
	}
	scheme := cmp.Or(r.Scheme, "http")
	if port := cmp.Or(r.Port, defaultPorts[r.Scheme], dialled.Port(), defaultPorts[scheme]); port != defaultPorts[scheme] {
		host += ":" + strconv.Itoa(int(port))
	}
	_, target := head.MethodAndTarget()
	t := message.SplitTarget(target)
	start, rest := r.path.Apply(t.Path)
	return &message.Redirect{Status: r.Status, Location: scheme + "://" + host + start + rest + t.Query}, true
}

func withoutPort(authority string) string {
	if colon := strings.LastIndexByte(authority, ':'); colon > strings.LastIndexByte(authority, ']') {
		return authority[:colon]
	}
	return authority
}
