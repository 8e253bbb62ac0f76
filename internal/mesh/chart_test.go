//go:build e2e

package mesh

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/testenv"
)

func TestChartTakesTheCollectorsThatTheControllerDoes(t *testing.T) {
	texts := slices.Concat(slices.Sorted(maps.Keys(collectors)), slices.Sorted(maps.Keys(badCollectors)))
	texts = append(texts, mistyped(texts)...)
	for _, address := range ipv6Shapes() {
		texts = append(texts, " ["+address+"]:4317\r\n")
	}
	compareWithChart(t, "weir.isCollector", texts, ParseCollector)
}

func TestChartTakesTheNetworksThatTheControllerDoes(t *testing.T) {
	texts := []string{"10.0.0.0/8", "0.0.0.0/0", "255.249.199.99/32", "10.0.0.0/33", "10.0.0.256/8", "10.0.0.0/08", "fd00::/128", "fd00::/129"}
	texts = append(texts, mistyped(texts)...)
	for _, address := range ipv6Shapes() {
		texts = append(texts, address+"/64")
	}
	compareWithChart(t, "weir.isNetwork", texts, netip.ParsePrefix)
}

// ipv6Shapes has every number of groups around a "::" or without one, valid or not.
func ipv6Shapes() (shapes []string) {
	for before := range 10 {
		for _, last := range []string{"b", "1.2.3.4"} {
			shapes = append(shapes, strings.Repeat("a:", before)+last)
		}
		head := strings.TrimSuffix(strings.Repeat("a:", before), ":") + "::"
		shapes = append(shapes, head)
		for after := range 9 {
			shapes = append(shapes, head+strings.Repeat("b:", after)+"b", head+strings.Repeat("b:", after)+"1.2.3.4")
		}
	}
	return shapes
}

// mistyped has copies of each text with one character added or replaced.
func mistyped(texts []string) (copies []string) {
	const characters = "0169afgS:./[]%-_~ "
	random := rand.New(rand.NewPCG(1, 1))
	for _, text := range texts {
		for range 12 {
			at := random.IntN(len(text) + 1)
			changed := text[:at] + string(characters[random.IntN(len(characters))]) + text[min(at+random.IntN(2), len(text)):]
			copies = append(copies, strings.ToValidUTF8(changed, ""))
		}
	}
	return copies
}

// compareWithChart has Helm put all the texts through one of the chart's named templates, in a single run.
func compareWithChart[T any](t *testing.T, template string, texts []string, parse func(string) (T, error)) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	patterns, err := os.ReadFile("../../charts/weir/templates/_addresses.tpl")
	must(err)
	values, err := json.Marshal(map[string][]string{"texts": texts})
	must(err)
	chart := t.TempDir()
	must(os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	for name, content := range map[string]string{
		"Chart.yaml":               "{apiVersion: v2, name: test, version: 1.0.0}",
		"values.yaml":              string(values),
		"templates/_addresses.tpl": string(patterns),
		"templates/taken.yaml":     `taken: [{{ range .Values.texts }}{{ include "` + template + `" . | default "false" }}, {{ end }}]`,
	} {
		must(os.WriteFile(filepath.Join(chart, name), []byte(content), 0o600))
	}
	helm := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "helm"), "template", chart)
	helm.Stderr = t.Output()
	out, err := helm.Output()
	must(err)
	var answers struct{ Taken []bool }
	must(yaml.Unmarshal(out, &answers))
	if len(answers.Taken) != len(texts) {
		t.Fatalf("%d texts got %d answers", len(texts), len(answers.Taken))
	}
	for i, text := range texts {
		if _, err := parse(text); answers.Taken[i] != (err == nil) {
			t.Errorf("%q: the chart says %t, and the parser's error is %v", text, answers.Taken[i], err)
		}
	}
}
