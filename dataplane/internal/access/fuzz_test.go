package access

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/weirmesh/weir/endpoints"
)

var parameters = regexp.MustCompile(`;[^/]*`)

// changes are what the programs in a pod may do to a path, in any order.
var changes = []func(string) string{
	func(p string) string {
		if decoded, err := url.PathUnescape(p); err == nil {
			return decoded
		}
		return p
	},
	func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
	func(p string) string { return parameters.ReplaceAllString(p, "") },
	func(p string) string { return p[:strings.IndexAny(p+"?", "?#")] },
	func(p string) string { return strings.ToValidUTF8(p, "") },
	func(p string) string { return strings.ReplaceAll(p, "//", "/") },
	func(p string) string { return new(url.URL).ResolveReference(&url.URL{Path: p}).Path },
	path.Clean,
}

// FuzzNoSeriesOfChangesLeavesAPrefix reaches series that the real servers of e2e/fidelity do not have.
func FuzzNoSeriesOfChangesLeavesAPrefix(f *testing.F) {
	for _, request := range append(inBothProtocols[Allowed], inBothProtocols[Ambiguous]...) {
		if rest, below := strings.CutPrefix(request, "GET /public"); below && !strings.Contains(rest, "|") {
			f.Add(rest)
		}
	}
	rules := Compile([]endpoints.RequestRule{prefix("/public")})
	f.Fuzz(func(t *testing.T, rest string) {
		target := "/public" + rest
		if len(target) > 60 || rules.judge("GET", pathOf(target)) != Allowed {
			return
		}
		seen := make(map[string]bool)
		for queue := []string{pathOf(target)}; len(queue) > 0; queue = queue[1:] {
			if !strings.HasPrefix(queue[0]+"/", "/public/") {
				t.Fatalf("%q is allowed, and can become %q", target, queue[0])
			}
			for _, change := range changes {
				if next := change(queue[0]); !seen[next] {
					seen[next], queue = true, append(queue, next)
				}
			}
		}
	})
}
