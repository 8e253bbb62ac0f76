package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	Ref                  string                           `json:"$ref"`
	Definitions          map[string]*schema

	// never is the schema "false", which nothing meets.
	never bool
	// limits is every other keyword, so that one that is new to us is recorded too.
	limits map[string]json.RawMessage
}

func (s *schema) UnmarshalJSON(text []byte) error {
	if flag := string(text); flag == "true" || flag == "false" {
		s.never = flag == "false"
		return nil
	}
	type fields schema
	err := errors.Join(json.Unmarshal(text, (*fields)(s)), json.Unmarshal(text, &s.limits))
	for keyword := range strings.FieldsSeq(`description type enum required properties additionalProperties items allOf
		x-kubernetes-validations $ref definitions $schema`) {
		delete(s.limits, keyword)
	}
	return err
}

// types is written as one name or a list of them.
type types []string

func (t *types) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(t))
}

// walk visits s and all below it, parents first. A path has [] for the items
// of a list, and * for the entries of a map.
func (s *schema) walk(path string, visit func(path string, s *schema)) {
	if s == nil || s.never {
		return
	}
	visit(path, s)
	for _, part := range s.AllOf {
		part.walk(path, visit)
	}
	for _, name := range sortedKeys(s.Properties) {
		s.Properties[name].walk(path+"."+name, visit)
	}
	s.AdditionalProperties.walk(path+".*", visit)
	s.Items.walk(path+"[]", visit)
}

func (s *schema) facts(subject string) (f facts) {
	s.walk(subject, func(path string, s *schema) {
		if s.Type != nil {
			f.restrict(path, "type %s", strings.Join(s.Type, " or "))
		}
		if s.Enum != nil {
			f.choices(path, s.Enum)
		}
		for _, name := range s.Required {
			f.restrict(path, "requires %s", name)
		}
		if s.AdditionalProperties != nil {
			f.restrict(path, "limits other keys")
		}
		for _, r := range s.Rules {
			f.restrict(path, "rule %s", strings.Join(strings.Fields(r.Rule), " "))
		}
		for keyword, value := range s.limits {
			f.restrict(path, "%s %s", keyword, value)
		}
	})
	return f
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
		return code(choices...)
	case s.Items != nil:
		return "list" + s.bounds("minItems", "maxItems", " (%s)") + " of " + s.Items.summary()
	case s.AdditionalProperties != nil && !s.AdditionalProperties.never:
		return "map" + s.bounds("minProperties", "maxProperties", " (%s)") + " of " + s.AdditionalProperties.summary()
	case s.limits["x-kubernetes-int-or-string"] != nil:
		return "integer or string"
	case len(s.Rules) > 0 && strings.HasPrefix(s.Rules[0].Rule, "duration("):
		_, span, _ := strings.Cut(s.Rules[0].Message, " from ")
		return "duration, " + span
	default:
		return strings.Join(s.Type, " or ") + s.bounds("minimum", "maximum", ", %s")
	}
}

func (s *schema) bounds(low, high, format string) string {
	switch lowest, highest := string(s.limits[low]), string(s.limits[high]); {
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
