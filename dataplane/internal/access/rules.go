package access

import (
	"slices"
	"strings"

	"github.com/weirmesh/weir/endpoints"
)

// Rules is a compiled list. It never changes, so any goroutine may use it.
type Rules struct {
	root node
	// calls has an empty method for a whole service.
	calls map[call]bool
}

type call struct{ service, method string }

// node is a path that some rule's path begins with.
type node struct {
	// children are by the next segment, with its escapes in capitals.
	children      map[string]*node
	exact, prefix methods
}

type methods struct {
	all   bool
	names []string
}

// Compile leaves out a rule that fails its Check, which so allows nothing. An empty list denies every request.
func Compile(list []endpoints.RequestRule) *Rules {
	r := &Rules{calls: make(map[call]bool)}
	for _, rule := range list {
		switch {
		case rule.Check() != nil:
		case rule.GRPCService != "":
			r.calls[call{rule.GRPCService, rule.GRPCMethod}] = true
		case rule.Path.Type == endpoints.MatchExact:
			r.root.grow(rule.Path.Value).exact.add(rule.Methods)
		default:
			r.root.grow(strings.TrimSuffix(rule.Path.Value, "/")).prefix.add(rule.Methods)
		}
	}
	return r
}

// grow returns the node of a path below n, and makes it if need be.
func (n *node) grow(path string) *node {
	for _, segment := range strings.Split(path, "/")[1:] {
		key := string(appendKey(nil, segment))
		if n.children == nil {
			n.children = make(map[string]*node)
		}
		if n.children[key] == nil {
			n.children[key] = new(node)
		}
		n = n.children[key]
	}
	return n
}

func (n *node) child(segment string) *node {
	if child := n.children[segment]; child != nil || len(segment) > endpoints.MaxRulePath || !strings.Contains(segment, "%") {
		return child
	}
	var key [endpoints.MaxRulePath]byte
	return n.children[string(appendKey(key[:0], segment))]
}

// appendKey puts the digits of escapes in capitals, since their case means nothing (RFC 3986 §2.1) and clients differ in it.
func appendKey(key []byte, segment string) []byte {
	for i := range len(segment) {
		c := segment[i]
		if 'a' <= c && c <= 'f' && strings.Contains(segment[max(i-2, 0):i], "%") {
			c -= 'a' - 'A'
		}
		key = append(key, c)
	}
	return key
}

func (m *methods) add(names []string) {
	m.all = m.all || len(names) == 0
	m.names = append(m.names, names...)
	slices.Sort(m.names)
	m.names = slices.Compact(m.names)
}

func (m *methods) has(method string) bool { return m.all || slices.Contains(m.names, method) }

// judge is for one method and one path, by the HTTP rules. Either may be [unknown].
func (r *Rules) judge(method, path string) Judgement {
	n := &r.root
	if n.prefix.has(method) {
		return Allowed // whatever the path is taken for
	}
	if path == unknown {
		return Ambiguous
	}
	for path != "" {
		segment, rest := cutSegment(path)
		n = n.child(segment)
		switch {
		case n == nil && isPlain(segment, rest == "") && staysBelow(rest):
			return Denied
		case n == nil, segment == "" && rest != "":
			return Ambiguous
		case !n.prefix.has(method):
			path = rest
		case staysBelow(rest): // a longer prefix would leave it less room
			return Allowed
		default:
			return Ambiguous
		}
	}
	if n.exact.has(method) {
		return Allowed
	}
	return Denied
}

// allowsCall reports whether a gRPC rule has a target, which must be a service and a method and no more.
func (r *Rules) allowsCall(target string) bool {
	names, rooted := strings.CutPrefix(target, "/")
	service, method, _ := strings.Cut(names, "/")
	return rooted && endpoints.IsGRPCName(method) && (r.calls[call{service, ""}] || r.calls[call{service, method}])
}
