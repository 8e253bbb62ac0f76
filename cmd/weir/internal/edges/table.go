package edges

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/weirmesh/weir/cmd/weir/internal/term"
)

// String is a table of the edges, and one of their denials if there are any.
func (g *Graph) String() string {
	if len(g.Edges) == 0 {
		return "These sidecars have seen no such traffic.\n"
	}
	edges := [][]string{{"FROM", "ACCOUNT", "TO", "PORT", "SECURITY", "CONNS", "REQS", "DENIED", "LAST"}}
	denials := [][]string{{"DENIED", "TO", "PORT", "CAUSE", "POLICY", "COUNT", "LAST"}}
	for _, e := range g.Edges {
		from, to, port := e.From.Label(g.Namespace), e.To.Label(g.Namespace), strconv.Itoa(int(e.Port))
		denied := number(e.denied())
		if e.SeenBy == Caller && e.Secured {
			denied = "?"
		}
		edges = append(edges, []string{from, e.Account, to, port, e.encryption(), number(e.Connections), number(e.Requests), denied, g.age(e.LastSeen)})
		for _, d := range e.Denials {
			denials = append(denials, []string{from, to, port, d.Cause, cmp.Or(d.Policy, "(the chart)"), number(d.Count), g.age(d.Last)})
		}
		if e.Audited > 0 {
			denials = append(denials, []string{from, to, port, "(audit only)", "", number(e.Audited), g.age(e.LastAudited)})
		}
	}
	var out strings.Builder
	term.Table(&out, "", edges)
	if len(denials) > 1 {
		out.WriteString("\n")
		term.Table(&out, "", denials)
	}
	return out.String()
}

func number(n uint64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatUint(n, 10)
}

func (g *Graph) age(t time.Time) string { return duration.ShortHumanDuration(g.Time.Sub(t)) }
