package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/reference/section"
)

// fieldsOf lists the fields of the CRD in a template of the chart. Its rows are named as in
// spec.pool.maxIdle and status.targets, and the spec's are shown without that prefix.
func fieldsOf(template string) func() (section.Table, error) {
	return func() (section.Table, error) {
		t := section.Table{Columns: []string{"Field", "Takes", "Meaning"}}
		text, err := os.ReadFile(root + "charts/weir/templates/" + template)
		if err != nil {
			return t, err
		}
		var crd struct {
			Spec struct {
				Versions []struct {
					Schema struct{ OpenAPIV3Schema *schema }
				}
			}
		}
		if err := yaml.Unmarshal(text, &crd); err != nil {
			return t, fmt.Errorf("%s: %w", template, err)
		}
		if n := len(crd.Spec.Versions); n != 1 {
			return t, fmt.Errorf("%s has %d versions, and its page has room for one", template, n)
		}
		for _, part := range []string{"spec", "status"} {
			if err := addFields(&t, part, crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[part]); err != nil {
				return t, fmt.Errorf("%s: %w", template, err)
			}
		}
		return t, nil
	}
}

func addFields(t *section.Table, path string, parent *schema) error {
	if parent.Items != nil && path != "status.conditions" { // which are Kubernetes' own type
		return addFields(t, path+"[]", parent.Items)
	}
	for _, name := range sortedKeys(parent.Properties) {
		s, field := parent.Properties[name], path+"."+name
		if s.Description == "" {
			return fmt.Errorf("%s has no comment in controlplane/api", field)
		}
		takes := s.summary()
		if slices.Contains(parent.Required, name) {
			takes += "; required"
		}
		t.Add(field, section.Code(strings.TrimPrefix(field, "spec.")), takes, s.Description)
		if err := addFields(t, field, s); err != nil {
			return err
		}
	}
	return nil
}
