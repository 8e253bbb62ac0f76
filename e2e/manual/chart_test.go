package manual

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

// chart validates values as Helm does: over the defaults, and by the schema.
type chart struct {
	defaults []byte
	schema   *jsonschema.Schema
}

func readChart(t *testing.T) chart {
	t.Helper()
	defaults, err := yaml.YAMLToJSON(read(t, filepath.Join(root, "charts/weir/values.yaml")))
	must(t, err)
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join(root, "charts/weir/values.schema.json"))
	must(t, err)
	return chart{defaults, schema}
}

func (c chart) validate(document []byte) error {
	merged, err := jsonpatch.MergePatch(c.defaults, document)
	if err != nil {
		return err
	}
	values, err := jsonschema.UnmarshalJSON(bytes.NewReader(merged))
	if err != nil {
		return err
	}
	return c.schema.Validate(values)
}

var (
	helmCommand = regexp.MustCompile(`helm (?:install|upgrade|template)(?: --install)? weir (?:.*\\\n)*.*`)
	setFlag     = regexp.MustCompile(`--set[ =]['"]?([^\s'"]+)`)
	assignment  = regexp.MustCompile(`([^,=]+)=(\{.*?\}|[^,]*)`)
	keyPart     = regexp.MustCompile(`(?:\\\.|[^.])+`)
)

// setValues returns a values file for each value that a script's Helm commands
// set on the release "weir". One that the shell would expand is left out.
func setValues(script string) (documents []string) {
	for _, command := range helmCommand.FindAllString(script, -1) {
		for _, flag := range setFlag.FindAllStringSubmatch(command, -1) {
			for _, set := range assignment.FindAllStringSubmatch(flag[1], -1) {
				document := strings.NewReplacer("{", "[", "}", "]").Replace(set[2])
				for _, key := range slices.Backward(keyPart.FindAllString(set[1], -1)) {
					document = fmt.Sprintf("{%q: %s}", key, document)
				}
				if !strings.Contains(document, "$") {
					documents = append(documents, document)
				}
			}
		}
	}
	return documents
}

// has reports whether the schema at a path of keys knows one of a document's keys.
func (c chart) has(document map[string]json.RawMessage, path ...string) bool {
	schema := c.schema
	for _, key := range path {
		schema = schema.Properties[key]
	}
	for key := range document {
		if schema.Properties[key] != nil {
			return true
		}
	}
	return false
}
