package file

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/weirmesh/weir/endpoints/internal/field"
)

const (
	// maxFaults keeps the report on a file that is wrong throughout readable.
	maxFaults = 10
	// maxValues and maxMergeDepth bound the work that aliases can ask for,
	// which the size of the file does not.
	maxValues     = 1_000_000
	maxMergeDepth = 16
	// maxQuoted is how much of a bad key or value a message repeats.
	maxQuoted = 80
)

// node is a value in the file, with what a message needs in order to point at it.
type node struct {
	*yaml.Node
	field string // such as "services[0].policy"; empty for the whole file
}

func (n node) child(key string, value *yaml.Node) node {
	return node{value, strings.TrimPrefix(n.field+"."+key, ".")}
}

// isNull reports whether the value was left blank, or written as null.
func (n node) isNull() bool { return n.ShortTag() == "!!null" }

// text is a single value as a field takes it. Programs that keep every number
// as a float write 100 as 100.0.
func (n node) text() string {
	if n.ShortTag() == "!!float" {
		return strings.TrimSuffix(n.Value, ".0")
	}
	return n.Value
}

// String describes the value in a message. Quoting keeps control characters
// out of logs and terminals.
func (n node) String() string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode && len(n.Content) == 0:
		return "an empty list"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.isNull():
		return "an empty value"
	default:
		return fmt.Sprintf("%.*q", maxQuoted, n.Value)
	}
}

// reader walks a YAML tree and collects its faults, so that one run reports
// them all. After a fault a method returns what it could make sense of.
type reader struct {
	path   string
	faults []error
	values int
}

// document returns the root of the file's only document.
func (r *reader) document(text []byte) (root node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root.Node == nil:
			return root, fmt.Errorf("%s: the file is empty: want YAML or JSON with a list of services", r.path)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return root, r.syntaxError(text, err)
		case node{Node: doc.Content[0]}.isNull(): // a stray "---"
		case root.Node != nil:
			return root, fmt.Errorf("%s:%d: a second document begins here: want one, with every service in its list", r.path, doc.Line)
		default:
			root.Node = doc.Content[0]
		}
	}
}

// syntaxError quotes the line, which shows up a tab or a no-break space.
func (r *reader) syntaxError(text []byte, err error) error {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return fmt.Errorf("%s: not valid YAML or JSON: %w", r.path, err)
	}
	if syntax.Stage == yaml.ReaderStage {
		return fmt.Errorf("%s: not valid text: %s: want UTF-8", r.path, syntax.Message)
	}
	line, message := syntax.Mark.Line, syntax.Message
	if begun := syntax.ContextMark.Line; begun > 0 && begun != line {
		message += fmt.Sprintf(" %s from line %d", syntax.ContextMsg, begun)
	}
	if lines := strings.Split(string(text), "\n"); line >= 1 && line <= len(lines) && lines[line-1] != "" {
		message += fmt.Sprintf(", in %.*q", maxQuoted, lines[line-1])
	}
	return fmt.Errorf("%s:%d: not valid YAML or JSON: %s", r.path, line, message)
}

func (r *reader) faultf(at node, format string, args ...any) {
	switch {
	case len(r.faults) < maxFaults:
		where := fmt.Sprintf("%s:%d: ", r.path, at.Line)
		if at.field != "" {
			where += at.field + ": "
		}
		r.faults = append(r.faults, errors.New(where+fmt.Sprintf(format, args...)))
	case len(r.faults) == maxFaults:
		r.faults = append(r.faults, fmt.Errorf("%s: there are more faults than these %d", r.path, maxFaults))
	}
}

func (r *reader) invalid(n node, want string) {
	r.faultf(n, "%s is not valid: want %s", n, want)
}

// afford reports whether the contents of n fit in what is left of maxValues.
func (r *reader) afford(n node) bool {
	if r.values > maxValues {
		return false
	}
	r.values += len(n.Content)
	if r.values > maxValues {
		r.faultf(n, "aliases make the file too large: want at most %d values", maxValues)
	}
	return r.values <= maxValues
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// mapping returns the values of n by key. A blank n is an empty mapping.
func (r *reader) mapping(n node, keys ...string) map[string]node {
	values := make(map[string]node)
	r.merge(values, n, keys, 0)
	return values
}

// merge adds the entries of n that values lacks: n's own first, and then those
// it takes from other mappings with YAML's "<<" key.
func (r *reader) merge(values map[string]node, n node, keys []string, depth int) {
	switch {
	case n.isNull():
		return
	case n.Kind != yaml.MappingNode:
		r.invalid(n, "a mapping with the keys "+strings.Join(keys, ", "))
		return
	case depth > maxMergeDepth:
		r.faultf(n, `"<<" leads back to itself or is nested too deeply: want at most %d levels`, maxMergeDepth)
		return
	case !r.afford(n):
		return
	}
	var bases []*yaml.Node
	lines := make(map[string]int)
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := node{unalias(pair[0]), n.field}, unalias(pair[1])
		if line, seen := lines[key.Value]; seen {
			r.faultf(key, "the key %s is already on line %d: want each key once", key, line)
			continue
		}
		lines[key.Value] = key.Line
		switch {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			if r.afford(node{value, n.field}) {
				bases = value.Content
			}
		case key.ShortTag() == "!!merge":
			bases = []*yaml.Node{value}
		case !slices.Contains(keys, key.Value):
			r.faultf(key, "unknown key %s: want one of %s", key, strings.Join(keys, ", "))
		case values[key.Value].Node == nil:
			values[key.Value] = n.child(key.Value, value)
		}
	}
	for _, base := range bases {
		r.merge(values, node{unalias(base), n.field}, keys, depth+1)
	}
}

// required returns the value of a key that parent must have.
func (r *reader) required(parent node, values map[string]node, key, want string) (node, bool) {
	n, ok := values[key]
	if !ok && (parent.Kind == yaml.MappingNode || parent.isNull()) {
		r.faultf(parent, "the key %q is missing: want %s", key, want)
	}
	return n, ok
}

// list returns the items of n, which must have some.
func (r *reader) list(n node, want string) []node {
	if n.Kind != yaml.SequenceNode || len(n.Content) == 0 {
		r.invalid(n, want)
		return nil
	}
	if !r.afford(n) {
		return nil
	}
	items := make([]node, len(n.Content))
	for i, item := range n.Content {
		items[i] = node{unalias(item), fmt.Sprintf("%s[%d]", n.field, i)}
	}
	return items
}

// set gives a single value to f, and reports whether it was valid.
func (r *reader) set(n node, f field.Field) bool {
	ok := n.Kind == yaml.ScalarNode && !n.isNull() && f.Set(n.text())
	if !ok {
		r.invalid(n, f.Want)
	}
	return ok
}
