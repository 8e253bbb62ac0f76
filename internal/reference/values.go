package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	jsonyaml "sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/reference/section"
)

// value is a key of values.yaml. The file is read down to its deepest comments.
type value struct {
	path, comment string
	// preset is the default as Markdown, and is empty for a group or a value that only the schema has.
	preset string
	group  bool
	schema *schema
}

func readValues() ([]value, error) {
	text, err := os.ReadFile(root + "charts/weir/values.schema.json")
	if err != nil {
		return nil, err
	}
	top := new(schema)
	if err := jsonyaml.Unmarshal(text, top); err != nil {
		return nil, fmt.Errorf("values.schema.json: %w", err)
	}
	top.walk("", func(_ string, s *schema) {
		if definition := top.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]; definition != nil {
			*s = *definition
		}
	})
	text, err = os.ReadFile(root + "charts/weir/values.yaml")
	if err != nil {
		return nil, err
	}
	var file yaml.Node
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("values.yaml: %w", err)
	}
	return valuesOf("", file.Content[0], top)
}

var commentMark = regexp.MustCompile(`(?m)^# ?`)

func valuesOf(prefix string, group *yaml.Node, s *schema) (values []value, _ error) {
	for pair := range slices.Chunk(group.Content, 2) {
		key, node := pair[0], pair[1]
		v := value{path: prefix + key.Value, comment: commentMark.ReplaceAllString(key.HeadComment, ""), schema: s.Properties[key.Value]}
		if v.schema == nil {
			return nil, fmt.Errorf("values.schema.json lacks %s", v.path)
		}
		if !slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.HeadComment != "" }) {
			v.preset = section.Code(flow(node))
			values = append(values, v)
			continue
		}
		v.group = true
		members, err := valuesOf(v.path+".", node, v.schema)
		if err != nil {
			return nil, err
		}
		values = append(append(values, v), members...)
	}
	for _, name := range sortedKeys(s.Properties) {
		if !slices.ContainsFunc(values, func(v value) bool { return v.path == prefix+name }) {
			values = append(values, value{path: prefix + name, comment: s.Properties[name].Description, schema: s.Properties[name]})
		}
	}
	return values, nil
}

// flow writes YAML on one line.
func flow(n *yaml.Node) string {
	var parts []string
	switch n.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			parts = append(parts, pair[0].Value+": "+flow(pair[1]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case yaml.SequenceNode:
		for _, item := range n.Content {
			parts = append(parts, flow(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	default:
		if n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
			return `"` + n.Value + `"`
		}
		return n.Value
	}
}

// seeDocs is how a comment points to a page, which the reference makes a link.
var seeDocs = regexp.MustCompile(`See\s+docs/(\w+/([\w-]+)\.md(#[\w-]+)?)`)

// valueTable has the first paragraph of each value's comment, the choices and bounds of its
// schema, and the page that it points to. A group has no row.
func valueTable() (section.Table, error) {
	t := section.Table{Columns: []string{"Value", "Default", "Meaning"}}
	values, err := readValues()
	for _, v := range values {
		if v.comment == "" {
			return t, fmt.Errorf("%s has no comment in values.yaml", v.path)
		}
		if v.group {
			continue
		}
		meaning, _, _ := strings.Cut(v.comment, "\n\n")
		if slices.ContainsFunc(v.schema.Enum, func(choice string) bool { return !strings.Contains(meaning, choice) }) {
			meaning += " One of " + v.schema.summary() + "."
		}
		if v.schema.Minimum != "" && v.schema.Maximum != "" {
			meaning += bounds(v.schema.Minimum, v.schema.Maximum, " From %s.")
		}
		if page := seeDocs.FindStringSubmatch(v.comment); page != nil {
			meaning += fmt.Sprintf(" See [%s](../%s).", page[2], page[1])
		}
		t.Add(v.path, section.Code(v.path), v.preset, meaning)
	}
	return t, err
}
