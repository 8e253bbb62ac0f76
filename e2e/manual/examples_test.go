package manual

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/endpoints/file"
)

func TestExamplesAreValid(t *testing.T) {
	v, found := newValidator(t), 0
	for _, p := range pages(t) {
		for _, block := range nodes[*ast.FencedCodeBlock](p.tree) {
			if block.Info == nil {
				continue
			}
			line := 1 + bytes.Count(p.source[:block.Info.Segment.Start], []byte("\n"))
			for _, document := range documents(string(block.Info.Value(p.source)), string(block.Lines().Value(p.source))) {
				found++
				if err := v.validate(document); err != nil {
					t.Errorf("%s:%d: %v", p.path, line, err)
				}
			}
		}
	}
	if found == 0 {
		t.Error("found no examples")
	}
}

func TestSamplePoliciesAndRoutesAreValid(t *testing.T) {
	v := newValidator(t)
	for _, path := range append(glob(t, "config/policies/*.yaml"), glob(t, "config/routes/*.yaml")...) {
		for _, document := range documents("yaml", string(read(t, path))) {
			if err := v.validate(document); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

func TestBadExamplesAreFound(t *testing.T) {
	const policy = "apiVersion: weirmesh.io/v1alpha1\nkind: ServicePolicy\nmetadata: {name: a}\nspec:\n  targetRefs: [{name: a}]\n  "
	const route = "apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {name: a}\nspec:\n  "
	v := newValidator(t)
	for _, c := range []struct{ language, text, want string }{
		{"yaml", policy + "pool: {maxConns: 1}", "spec.pool.maxConns"},
		{"yaml", policy + "pool: {maxConnections: 0}", "greater than or equal to 1"},
		{"yaml", policy + "timeouts: {request: soon}", "want a duration"},
		{"yaml", route + "rules: [{timeout: 1s}]", "spec.rules[0].timeout"},
		{"yaml", route + "rules: [{backendRefs: [{name: a}]}]", "Must have port"},
		{"yaml", "mtls: Strict\n---\napiVersion: weirmesh.io/v1\nkind: ServicePolicy", "no CRD"},
		{"yaml", "apiVersion: v1\nkind: Service\nspec: {port: 80}", "spec.port"},
		{"yaml", "services: [{name: a, endpoints: [a:1]}]", `"listen" is missing`},
		{"yaml", "timeouts: {request: 5}", "want a duration"},
		{"yaml", "controller: {replicas: two}", "/controller/replicas"},
		{"yaml", "replicas: 2", "none of Weir's"},
		{"sh", "helm upgrade weir charts/weir \\\n  --set mtls=Strict,proxy.log=debug --wait", "'log' not allowed"},
	} {
		var err error
		for _, document := range documents(c.language, c.text) {
			err = errors.Join(err, v.validate(document))
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v, want %q", c.text, err, c.want)
		}
	}
}

// documents returns the YAML in a fenced block. A fence with a second word, as
// in "yaml ingress-nginx", holds another program's.
func documents(fence, text string) []string {
	switch fence {
	case "yaml":
		return strings.Split(text, "\n---\n")
	case "sh", "console":
		return setValues(text)
	default:
		return nil
	}
}

// validator tells by a document's keys what it is, and validates it as that.
type validator struct {
	t         *testing.T
	resources resources
	chart     chart
}

func newValidator(t *testing.T) validator {
	t.Helper()
	return validator{t, readResources(t), readChart(t)}
}

func (v validator) validate(text string) error {
	var keys map[string]json.RawMessage
	document, err := yaml.YAMLToJSONStrict([]byte(text))
	if err == nil {
		err = json.Unmarshal(document, &keys)
	}
	switch {
	case err != nil:
		return err
	case bytes.Contains(keys["apiVersion"], []byte("weirmesh.io")), bytes.Contains(keys["apiVersion"], []byte("gateway.networking.k8s.io")):
		return v.resources.validate(v.t.Context(), document)
	case keys["apiVersion"] != nil:
		_, _, err := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer().Decode(document, nil, nil)
		return err
	case keys["services"] != nil:
		return v.standalone(text)
	case keys["scrape_configs"] != nil: // the cluster test runs Prometheus with it
		return nil
	case v.chart.has(keys):
		return v.chart.validate(document)
	case v.chart.has(keys, "policy"):
		return errors.Join(
			v.chart.validate(fmt.Appendf(nil, `{"policy": %s}`, document)),
			v.standalone(fmt.Sprintf("services: [{name: a, listen: localhost:1, endpoints: [localhost:2], policy: %s}]", document)))
	default:
		return errors.New(`this YAML is none of Weir's formats: if it is another program's, name that after "yaml" in the fence`)
	}
}

func (v validator) standalone(text string) error {
	path := filepath.Join(v.t.TempDir(), "example.yaml")
	must(v.t, os.WriteFile(path, []byte(text), 0o600))
	_, err := file.Load(path)
	return err
}
