package file

import (
	"cmp"
	"errors"
	"fmt"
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
// The zero node is the value of a key that the file leaves out.
type node struct {
	*yaml.Node
	field string // such as "services[0].policy"; empty for the whole file
}

func (n node) child(key string, value *yaml.Node) node {
	return node{value, strings.TrimPrefix(n.field+"."+key, ".")}
}

func (n node) isAbsent() bool { return n.Node == nil }

// isNull reports whether the value was left blank, or written as null.
func (n node) isNull() bool { return n.ShortTag() == "!!null" }

// hasNoItems reports a value that stands for an empty list.
func (n node) hasNoItems() bool {
	return n.isNull() || n.Kind == yaml.SequenceNode && len(n.Content) == 0
}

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
// An absent value is no fault, and gives nothing.
type reader struct {
	path   string
	faults []error
	values int
}

// document returns the root of the file's only document.
func (r *reader) document(text []byte) (node, error) {
	var docs []yaml.Node
	if err := yaml.Load(text, &docs, yaml.WithAllDocuments()); err != nil {
		return node{}, r.syntaxError(text, err)
	}
	docs = slices.DeleteFunc(docs, func(doc yaml.Node) bool { return node{Node: doc.Content[0]}.isNull() }) // a stray "---"
	switch len(docs) {
	case 0:
		return node{}, fmt.Errorf("%s: the file is empty: want YAML or JSON with a list of services", r.path)
	case 1:
		return node{Node: docs[0].Content[0]}, nil
	default:
		return node{}, fmt.Errorf("%s:%d: a second document begins here: want one, with every service in its list", r.path, docs[1].Line)
	}
}

// syntaxError quotes the line, which shows up a tab or a no-break space. It quotes the line before
// too: one that is no key, such as a "//" comment, reads as text that runs on, and fails only at the next.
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
		for _, before := range slices.Backward(lines[:line-1]) {
			if content := strings.TrimSpace(before); content != "" && content[0] != '#' {
				message += fmt.Sprintf(" after %.*q", maxQuoted, before)
				break
			}
		}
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

// children returns the items of n, or its keys and values in turn, with aliases
// followed. Once maxValues have been read it returns none.
func (r *reader) children(n node) []*yaml.Node {
	before := r.values
	r.values += len(n.Content)
	if r.values > maxValues {
		if before <= maxValues {
			r.faultf(n, "aliases make the file too large: want at most %d values", maxValues)
		}
		return nil
	}
	children := slices.Clone(n.Content)
	for i, child := range children {
		children[i] = cmp.Or(child.Alias, child)
	}
	return children
}

// mapping returns the values of n by key. A blank n is an empty mapping.
func (r *reader) mapping(n node, keys ...string) map[string]node {
	values := make(map[string]node)
	r.merge(values, n, keys, 0)
	return values
}

// merge adds the entries of n that values lacks: n's own first, and then those
// it takes from other mappings with YAML's "<<" key.
//
// The library's decoder can merge too, but it drops the keys' lines, refuses a "<<"
// that is blank or an alias of a list, and takes quadratic memory over repeated keys.
func (r *reader) merge(values map[string]node, n node, keys []string, depth int) {
	switch {
	case n.isAbsent() || n.isNull():
		return
	case n.Kind != yaml.MappingNode:
		r.invalid(n, "a mapping with the keys "+strings.Join(keys, ", "))
		return
	case depth > maxMergeDepth:
		r.faultf(n, `"<<" leads back to itself or is nested too deeply: want at most %d levels`, maxMergeDepth)
		return
	}
	var bases []*yaml.Node
	lines := make(map[string]int)
	entries := r.children(n)
	for pair := range slices.Chunk(entries, 2) {
		key, value := node{pair[0], n.field}, pair[1]
		if line, seen := lines[key.Value]; seen {
			r.faultf(key, "the key %s is already on line %d: want each key once", key, line)
			continue
		}
		lines[key.Value] = key.Line
		switch {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			bases = r.children(node{value, n.field})
		case key.ShortTag() == "!!merge":
			bases = []*yaml.Node{value}
		case !slices.Contains(keys, key.Value):
			r.faultf(key, "unknown key %s: want one of %s", key, strings.Join(keys, ", "))
		case values[key.Value].isAbsent():
			values[key.Value] = n.child(key.Value, value)
		}
	}
	for _, base := range bases {
		r.merge(values, node{base, n.field}, keys, depth+1)
	}
}

// required returns the value of a key that parent must have.
func (r *reader) required(parent node, values map[string]node, key, want string) node {
	if values[key].isAbsent() && (parent.Kind == yaml.MappingNode || parent.isNull()) {
		r.faultf(parent, "the key %q is missing: want %s", key, want)
	}
	return values[key]
}

// list returns the items of n, which must have some.
func (r *reader) list(n node, want string) []node {
	if n.isAbsent() {
		return nil
	}
	if n.Kind != yaml.SequenceNode || len(n.Content) == 0 {
		r.invalid(n, want)
		return nil
	}
	children := r.children(n)
	items := make([]node, len(children))
	for i, child := range children {
		items[i] = node{child, fmt.Sprintf("%s[%d]", n.field, i)}
	}
	return items
}

// upTo returns the items of a list that may be blank or empty. A blank item is a fault:
// as a rule or a match, it would take every request.
func (r *reader) upTo(most int, n node, want string) []node {
	if n.isAbsent() || n.hasNoItems() {
		return nil
	}
	if n.Kind == yaml.SequenceNode && len(n.Content) > most {
		r.faultf(n, "there are %d items: want at most %d", len(n.Content), most)
		return nil
	}
	items := r.list(n, want)
	if i := slices.IndexFunc(items, node.isNull); i >= 0 {
		r.faultf(items[i], "the item is blank: want %s", want)
		return nil
	}
	return items
}

// set gives a single value to f, and reports whether f took it.
func (r *reader) set(n node, f field.Field) (valid bool) {
	if n.isAbsent() {
		return false
	}
	if n.Kind == yaml.ScalarNode && !n.isNull() {
		valid = f.Set(n.text())
	}
	if !valid {
		r.invalid(n, f.Want)
	}
	return valid
}
