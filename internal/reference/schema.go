package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weirmesh/weir/internal/reference/section"
)

// schema is the JSON Schema of the chart's values, or of a CRD.
type schema struct {
	Description          string
	Type                 types
	Enum                 []string
	Required             []string
	Properties           map[string]*schema
	AdditionalProperties *schema
	Items                *schema
	AllOf                []*schema
	Rules                []struct{ Rule, Message string } `json:"x-kubernetes-validations"`
	IntOrString          bool                             `json:"x-kubernetes-int-or-string"`
	Ref                  string                           `json:"$ref"`
	Definitions          map[string]*schema

	Minimum, Maximum, MinItems, MaxItems, MinProperties, MaxProperties json.Number

	// never is the schema "false", which nothing meets.
	never bool
}

func (s *schema) UnmarshalJSON(text []byte) error {
	if flag := string(text); flag == "true" || flag == "false" {
		s.never = flag == "false"
		return nil
	}
	type fields schema
	return json.Unmarshal(text, (*fields)(s))
}

// types is written as one name or a list of them.
type types []string

func (t *types) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(t))
}

// walk calls f for s and all below it, parents first. A path has [] for the items
// of a list, and * for the entries of a map.
func (s *schema) walk(path string, f func(path string, s *schema)) {
	if s == nil || s.never {
		return
	}
	f(path, s)
	for _, part := range s.AllOf {
		part.walk(path, f)
	}
	for _, name := range sortedKeys(s.Properties) {
		s.Properties[name].walk(path+"."+name, f)
	}
	s.AdditionalProperties.walk(path+".*", f)
	s.Items.walk(path+"[]", f)
}

// summary says for a table what the schema takes.
func (s *schema) summary() string {
	switch {
	case s.AllOf != nil:
		return s.AllOf[0].summary()
	case s.Enum != nil:
		choices := slices.Clone(s.Enum)
		for i := range choices {
			choices[i] = cmp.Or(choices[i], `""`)
		}
		return section.Code(choices...)
	case s.Items != nil:
		return "list" + bounds(s.MinItems, s.MaxItems, " (%s)") + " of " + s.Items.summary()
	case s.AdditionalProperties != nil && !s.AdditionalProperties.never:
		return "map" + bounds(s.MinProperties, s.MaxProperties, " (%s)") + " of " + s.AdditionalProperties.summary()
	case s.IntOrString:
		return "integer or string"
	case len(s.Rules) > 0 && strings.HasPrefix(s.Rules[0].Rule, "duration("):
		_, span, _ := strings.Cut(s.Rules[0].Message, " from ")
		return "duration, " + span
	default:
		return strings.Join(s.Type, " or ") + bounds(s.Minimum, s.Maximum, ", %s")
	}
}

func bounds(lowest, highest json.Number, format string) string {
	switch {
	case lowest != "" && highest != "":
		return fmt.Sprintf(format, lowest+" to "+highest)
	case lowest != "":
		return fmt.Sprintf(format, "at least "+lowest)
	case highest != "":
		return fmt.Sprintf(format, "up to "+highest)
	default:
		return ""
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
