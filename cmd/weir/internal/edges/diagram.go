package edges

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weirmesh/weir/cmd/weir/internal/term"
)

// The colours of edges. Their labels and dashes say the same, for those who cannot tell colours apart.
const (
	plaintextColour = "#d97706"
	deniedColour    = "#dc2626"
)

// nodes are a diagram's parties in order. Each goes by its index, so that no name is ever syntax.
type nodes []Party

func (g *Graph) nodes() (all nodes) {
	for _, e := range g.Edges {
		all = append(all, e.From, e.To)
	}
	slices.SortFunc(all, Party.Compare)
	return slices.Compact(all)
}

func (n nodes) id(p Party) string {
	i, _ := slices.BinarySearchFunc(n, p, Party.Compare)
	return fmt.Sprint("n", i)
}

// notation is how a format declares nodes. The first two take an identifier and a quoted label.
type notation struct {
	node, group, groupEnd string
	quote                 func(string) string
}

// declare writes the nodes, in a group for each namespace.
func (n nodes) declare(out *strings.Builder, in notation) {
	for i, p := range n {
		grouped, indent := p.Namespace != "", "  "
		if grouped {
			indent = "    "
		}
		if grouped && (i == 0 || n[i-1].Namespace != p.Namespace) {
			fmt.Fprintf(out, "  "+in.group+"\n", n.id(p), in.quote(p.Namespace))
		}
		fmt.Fprintf(out, indent+in.node+"\n", n.id(p), in.quote(p.Label(p.Namespace)))
		if grouped && (i == len(n)-1 || n[i+1].Namespace != p.Namespace) {
			out.WriteString("  " + in.groupEnd + "\n")
		}
	}
}

// caption is such as "8080 plaintext, 3 denied".
func (e *Edge) caption() string {
	text := fmt.Sprint(e.Port, " ", e.encryption())
	if denied := e.denied(); denied > 0 {
		text += fmt.Sprintf(", %d denied", denied)
	}
	return text
}

func (e *Edge) colour() string {
	switch {
	case len(e.Denials) > 0:
		return deniedColour
	case !e.Secured:
		return plaintextColour
	default:
		return ""
	}
}

// Mermaid is the graph as a flowchart.
func (g *Graph) Mermaid() string {
	var out strings.Builder
	out.WriteString("flowchart LR\n")
	all := g.nodes()
	all.declare(&out, notation{node: "%s[%s]", group: "subgraph around_%s[%s]", groupEnd: "end", quote: mermaidText})
	for i, e := range g.Edges {
		arrow := "-->"
		if !e.Secured {
			arrow = "-.->"
		}
		fmt.Fprintf(&out, "  %s %s|\"%s\"| %s\n", all.id(e.From), arrow, e.caption(), all.id(e.To))
		if colour := e.colour(); colour != "" {
			fmt.Fprintf(&out, "  linkStyle %d stroke:%s\n", i, colour)
		}
	}
	return out.String()
}

// mermaidText quotes a label. Mermaid reads HTML, Markdown, icons and directives even inside quotes,
// so all but the characters of ordinary names become its entity codes.
func mermaidText(text string) string {
	var out strings.Builder
	for _, r := range term.Text(text) {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-./", r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return `"` + out.String() + `"`
}

// DOT is the graph for Graphviz.
func (g *Graph) DOT() string {
	var out strings.Builder
	out.WriteString("digraph edges {\n  rankdir=LR\n  node [shape=box]\n")
	all := g.nodes()
	all.declare(&out, notation{node: "%s [label=%s]", group: "subgraph cluster_%s {\n    label=%s", groupEnd: "}", quote: dotText})
	for _, e := range g.Edges {
		fmt.Fprintf(&out, "  %s -> %s [label=%s", all.id(e.From), all.id(e.To), dotText(e.caption()))
		if !e.Secured {
			out.WriteString(", style=dashed")
		}
		if colour := e.colour(); colour != "" {
			fmt.Fprintf(&out, ", color=%q", colour)
		}
		out.WriteString("]\n")
	}
	return out.String() + "}\n"
}

// dotEscapes has the ampersand because Graphviz reads HTML's entities in plain labels too.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

func dotText(text string) string { return `"` + dotEscapes.Replace(term.Text(text)) + `"` }
