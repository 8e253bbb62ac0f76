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
	// preset is the default, and is empty for a group of values.
	preset string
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
			v.preset = flow(node)
			values = append(values, v)
			continue
		}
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
var seeDocs = regexp.MustCompile(`See\s+docs/((?:\w+/)?([\w-]+\.md)(#[\w-]+)?)`)

func valueTable() (section.Table, error) {
	t := section.Table{Columns: []string{"Value", "Takes", "Default", "Meaning"}}
	values, err := readValues()
	for _, v := range values {
		meaning := seeDocs.ReplaceAllString(v.comment, "See [$2](../$1)")
		switch {
		case v.comment == "":
			return t, fmt.Errorf("%s has no comment in values.yaml", v.path)
		case v.preset == "":
			t.Add(v.path, "**"+section.Code(v.path)+"**", "", "", meaning)
		default:
			t.Add(v.path, section.Code(v.path), v.schema.summary(), section.Code(v.preset), meaning)
		}
	}
	return t, err
}
