package main

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestNoInterfaceBreaksItsRecord(t *testing.T) {
	for name := range interfaces {
		if _, err := updatedRecord(name); err != nil {
			t.Errorf("internal/contract/%s: %v", recordPath(name), err)
		}
	}
}

func TestOnlyAdditionsExtendARecord(t *testing.T) {
	const before = "{properties: {size: {type: integer, maximum: 9}, mode: {enum: [a, b]}}}"
	extend := func(text, record string) (string, error) {
		var s schema
		if err := yaml.Unmarshal([]byte(text), &s); err != nil {
			t.Fatal(err)
		}
		s.Type = types{"object"}
		return s.facts("x").extend(record)
	}
	record, err := extend(before, "")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ from, to, added, refused string }{
		"a new choice":            {from: "a, b", to: "a, b, c", added: `x.mode enum "c"`},
		"a new optional field":    {from: "mode:", to: "more: {required: [a], minProperties: 1}, mode:", added: "x.more requires a"},
		"a renamed field":         {from: "size", to: "length", refused: "- x.size type integer"},
		"another type":            {from: "integer", to: "string", refused: "+ x.size type string"},
		"a choice less":           {from: "a, b", to: "a", refused: `- x.mode enum "b"`},
		"a tighter bound":         {from: "9", to: "8", refused: "- x.size maximum 9"},
		"a new bound":             {from: "9", to: "9, minimum: 1", refused: "+ x.size minimum 1"},
		"a new default":           {from: "9", to: "9, default: 1", refused: "+ x.size default 1"},
		"a new rule":              {from: "9", to: "9, x-kubernetes-validations: [{rule: self > 1}]", refused: "+ x.size rule self > 1"},
		"a new required field":    {from: "{properties: {", to: "{required: [more], properties: {more: {type: string}, ", refused: "+ x requires more"},
		"refusing unknown fields": {from: "{properties", to: "{additionalProperties: false, properties", refused: "+ x limits other keys"},
	} {
		got, err := extend(strings.Replace(before, c.from, c.to, 1), record)
		if c.refused != "" && (err == nil || !strings.Contains(err.Error(), c.refused+"\n")) {
			t.Errorf("%s gives %v, want a refusal with %q", name, err, c.refused)
		}
		if c.added != "" && !strings.Contains(got, c.added+"\n") {
			t.Errorf("%s gives %q and %v, want a record with %q", name, got, err, c.added)
		}
	}
}
