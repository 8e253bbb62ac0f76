package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// crd is the spec of a CustomResourceDefinition.
type crd struct {
	Names    struct{ Kind string }
	Versions []struct {
		Name   string
		Schema struct{ OpenAPIV3Schema *schema }
	}
}

func readCRDs() (crds []crd, _ error) {
	paths, err := filepath.Glob(root + "charts/weir/templates/weirmesh.io_*.yaml")
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var object struct{ Spec crd }
		if err := yaml.Unmarshal(text, &object); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		crds = append(crds, object.Spec)
	}
	return crds, nil
}

// crdTables names its rows as in ServicePolicy/v1alpha1.spec.pool.
func crdTables() (tables, error) {
	t := tables{columns: []string{"Field", "Takes", "Meaning"}}
	crds, err := readCRDs()
	for _, c := range crds {
		for _, v := range c.Versions {
			for _, part := range []string{"spec", "status"} {
				if err := addFields(&t, c.Names.Kind+"/"+v.Name+"."+part+".", v.Schema.OpenAPIV3Schema.Properties[part]); err != nil {
					return t, err
				}
			}
		}
	}
	slices.SortFunc(t.rows, func(a, b row) int { return strings.Compare(a.name, b.name) })
	return t, err
}

func addFields(t *tables, prefix string, top *schema) (err error) {
	top.walk("", func(path string, parent *schema) {
		if path == ".conditions[]" { // Kubernetes' own type
			return
		}
		for _, name := range sortedKeys(parent.Properties) {
			s, field := parent.Properties[name], strings.TrimPrefix(path+"."+name, ".")
			if s.Description == "" {
				err = fmt.Errorf("%s%s has no comment in controlplane/api", prefix, field)
			}
			takes := s.summary()
			if slices.Contains(parent.Required, name) {
				takes += "; required"
			}
			t.add(prefix+field, code(field), takes, s.Description)
		}
	})
	return err
}
