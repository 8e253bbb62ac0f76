package policy

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/endpoints"
)

// These tests hold the CRD and the chart's values to the validation in package
// endpoints. The CRD's CEL rules take an API server, so a cluster test runs those.

type schema struct {
	Description      string
	Properties       map[string]*schema
	Items            *schema
	Enum             []string
	Minimum, Maximum *int
	Pattern          string
	Ref              string `json:"$ref"`
}

func readChart[T any](t *testing.T, file string) (content T, text string) {
	t.Helper()
	data, err := os.ReadFile("../../../charts/weir/" + file)
	if err == nil {
		err = yaml.Unmarshal(data, &content)
	}
	if err != nil {
		t.Fatal(err)
	}
	return content, string(data)
}

// leaves returns the fields that hold values, by names like "pool.maxIdle".
func (s *schema) leaves(prefix string, definitions map[string]*schema) map[string]*schema {
	found := map[string]*schema{}
	for name, field := range s.Properties {
		if field.Ref != "" {
			field = definitions[strings.TrimPrefix(field.Ref, "#/definitions/")]
		}
		if field.Properties != nil {
			maps.Copy(found, field.leaves(prefix+name+".", definitions))
		} else {
			found[prefix+name] = field
		}
	}
	return found
}

func crdFields(t *testing.T) map[string]*schema {
	t.Helper()
	type version struct {
		Schema struct{ OpenAPIV3Schema schema }
	}
	crd, text := readChart[struct{ Spec struct{ Versions []version } }](t, "templates/weirmesh.io_servicepolicies.yaml")
	if strings.Contains(text, " default:") {
		t.Error("the CRD has a default, which would hide the layers below")
	}
	fields := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].leaves("", nil)
	delete(fields, "targetRefs")
	return fields
}

func chartFields(t *testing.T) map[string]*schema {
	t.Helper()
	values, _ := readChart[struct {
		Properties  struct{ Policy schema }
		Definitions map[string]*schema
	}](t, "values.schema.json")
	return values.Properties.Policy.leaves("", values.Definitions)
}

// policyFields lists those of endpoints.Policy in lower case.
func policyFields(prefix string, of reflect.Type) (names []string) {
	for field := range of.Fields() {
		if name := prefix + strings.ToLower(field.Name); field.Type.Kind() == reflect.Struct {
			names = append(names, policyFields(name+".", field.Type)...)
		} else {
			names = append(names, name)
		}
	}
	return names
}

func validate(field, value string) error {
	_, err := endpoints.NewPolicy(endpoints.Setting{Field: field, Value: value})
	return err
}

func TestSchemasHaveTheFieldsAndLimitsOfAPolicy(t *testing.T) {
	want := slices.Sorted(slices.Values(policyFields("", reflect.TypeFor[endpoints.Policy]())))
	for source, fields := range map[string]map[string]*schema{"the CRD": crdFields(t), "the chart": chartFields(t)} {
		var got []string
		for name, field := range fields {
			got = append(got, strings.ToLower(name))
			if err := field.agrees(name); err != nil {
				t.Errorf("%s in %s: %v", name, source, err)
			}
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("%s has the fields %v, want %v", source, got, want)
		}
	}
}

func (s *schema) agrees(name string) error {
	valid := map[string]bool{}
	switch {
	case s.Items != nil:
		return s.Items.agrees(name)
	case s.Enum != nil:
		refusal, _ := errors.AsType[*endpoints.SettingError](validate(name, "?"))
		if got := "one of " + strings.Join(s.Enum, ", "); got != refusal.Want {
			return fmt.Errorf("it takes %s, want %s", got, refusal.Want)
		}
	case s.Minimum != nil:
		for n, ok := range map[int]bool{*s.Minimum - 1: false, *s.Minimum: true, *s.Maximum: true, *s.Maximum + 1: false} {
			valid[fmt.Sprint(n)] = ok
		}
	case s.Pattern != "": // it cannot hold a duration's range, which LoadMeshWide checks
		for _, value := range []string{"", "5", "5s", "1m30s", "1.5h", ".5s", "2000us", "2000µs", "-1s", "1d", "5 s", "s"} {
			valid[value] = regexp.MustCompile(s.Pattern).MatchString(value)
		}
	default:
		valid["5s"] = true
	}
	for value, ok := range valid {
		if err := validate(name, value); (err == nil) != ok {
			return fmt.Errorf("it takes %q: %t, but a policy gives %w", value, ok, err)
		}
	}
	return nil
}

func TestEachFieldOfTheCRDBecomesItsOwnSetting(t *testing.T) {
	for name, field := range crdFields(t) {
		spec, want := "x", "x"
		switch {
		case field.Minimum != nil:
			spec, want = "0", "0"
		case field.Items != nil:
			spec, want = "[1, 2]", "1,2"
		}
		if group, key, nested := strings.Cut(name, "."); nested {
			spec = fmt.Sprintf("%s: {%s: %s}", group, key, spec)
		} else {
			spec = name + ": " + spec
		}
		if got := New(object(t, "p", 1, spec)).Settings; !slices.Equal(got, []endpoints.Setting{{Field: name, Value: want}}) {
			t.Errorf("%s gives %v", spec, got)
		}
	}
}

// The schema can hold no defaults, so users read them in its descriptions.
func TestDescriptionsGiveTheDefaults(t *testing.T) {
	defaults, _ := endpoints.NewPolicy()
	off := []string{"", "0s", fmt.Sprint(endpoints.Unbounded)}
	fields, stated := crdFields(t), regexp.MustCompile(`Defaults\s+to\s+(\w+)\.`)
	for _, setting := range defaults.Settings() {
		match := stated.FindStringSubmatch(fields[setting.Field].Description)
		if match == nil {
			if !slices.Contains(off, setting.Value) {
				t.Errorf("%s does not say that it defaults to %s", setting.Field, setting.Value)
			}
			continue
		}
		got, err := endpoints.NewPolicy(endpoints.Setting{Field: setting.Field, Value: match[1]})
		if err != nil || !slices.Equal(got.Settings(), defaults.Settings()) {
			t.Errorf("%s says %q, but defaults to %s", setting.Field, match[0], setting.Value)
		}
	}
}
