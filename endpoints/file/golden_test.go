package file

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/weirmesh/weir/internal/golden"
)

func TestDefaultsMatchTheGoldenFile(t *testing.T) {
	golden.Check(t, "testdata/defaults.golden", mustParse(t, smallFile).String())
}

// The file has no schema but its parser, which says what it wants wherever it is
// given something else. So each value in turn is replaced by one that fits nowhere.
func TestKeysAndTheirValidValuesMatchTheGoldenFile(t *testing.T) {
	_, load := tlsFolder(t)
	f, err := load("admin: localhost:1\n" + smallFile + everySetting + "    tls: {caFile: ca.pem, certFile: both.pem, keyFile: both.pem}\n    rules:\n" +
		strings.NewReplacer("name: v1", "name: web", "name: v2", "name: web").Replace(everyRuleKey))
	must(t, err)
	var doc, misfit yaml.Node
	must(t, yaml.Load([]byte(f.String()), &doc))
	must(t, yaml.Load([]byte("[[]]"), &misfit))
	fault := regexp.MustCompile(`(?s)^weir.yaml:\d+: (\S+: )?an? (?:empty )?list is not valid: ([^\n]*).*`)
	var wants []string
	var replace func(parent *yaml.Node)
	replace = func(parent *yaml.Node) {
		for i, value := range parent.Content {
			if parent.Kind == yaml.MappingNode && i%2 == 0 {
				continue
			}
			parent.Content[i] = misfit.Content[0]
			text, err := yaml.Dump(&doc)
			must(t, err)
			_, err = parseFile("weir.yaml", text)
			wants = append(wants, fault.ReplaceAllString(fmt.Sprint(err), "$1$2\n"))
			parent.Content[i] = value
			replace(value)
		}
	}
	replace(&doc)
	golden.Check(t, "testdata/keys.golden", strings.Join(slices.Compact(wants), ""))
}
