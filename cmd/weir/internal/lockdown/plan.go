package lockdown

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/cmd/weir/internal/term"
)

// Plan is policies for a person to read and apply. The same callers give the same text, whatever their counts.
type Plan struct {
	// Omitted has a sentence for each workload that gets no policy.
	Omitted []string

	documents []*document
	audit     bool
	since     time.Duration
	// caveats are warnings about all the policies.
	caveats []string
}

// Warnings repeats those in the comments, for whoever pipes the policies to kubectl.
func (p *Plan) Warnings() (lines []string) {
	lines = slices.Clone(p.caveats)
	for _, d := range p.documents {
		for _, c := range d.comments {
			if c.warning {
				lines = append(lines, fmt.Sprintf("%s/%s: %s", d.Namespace, d.Name, c.text))
			}
		}
	}
	return lines
}

// YAML is empty if no workload gets a policy.
func (p *Plan) YAML() (string, error) {
	if len(p.documents) == 0 {
		return "", nil
	}
	var out strings.Builder
	effect := "be refused"
	if p.audit {
		effect = "be let in, and shown by weir edges --denied"
	}
	writeComment(&out, comment{text: "Written by weir edges. A caller that the sidecars have not seen, such as a rare job, will " + effect + "."})
	if p.since > 0 {
		writeComment(&out, comment{text: fmt.Sprintf("Only callers of the last %s count.", p.since)})
	}
	if !p.audit {
		writeComment(&out, comment{text: "To remove these policies, first delete those with the label " + closesLabel + ", or callers are refused meanwhile."})
	}
	for _, caveat := range p.caveats {
		writeComment(&out, comment{caveat, true})
	}
	for _, omitted := range p.Omitted {
		writeComment(&out, comment{omitted + ".", true})
	}
	for i, d := range p.documents {
		text, err := yaml.Marshal(d.InboundPolicy)
		if err != nil {
			return "", err
		}
		if i > 0 {
			out.WriteString("---")
		}
		out.WriteString("\n")
		for _, c := range d.comments {
			writeComment(&out, c)
		}
		out.Write(text)
	}
	return out.String(), nil
}

// commentWidth is where a comment's lines are broken.
const commentWidth = 100

// writeComment escapes every kind of line break in the text, so that none can end the comment.
func writeComment(out *strings.Builder, c comment) {
	line := "#"
	if c.warning {
		line = "# WARNING:"
	}
	for word := range strings.FieldsSeq(term.Text(c.text)) {
		if len(line)+1+len(word) > commentWidth {
			out.WriteString(line + "\n")
			line = "#  "
		}
		line += " " + word
	}
	out.WriteString(line + "\n")
}
