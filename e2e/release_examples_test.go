//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/harness"
)

var yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")

// releasedExamples returns the YAML documents in the last release's manual and sample files that contain a text, by a name for each.
func releasedExamples(t *testing.T, containing string) map[string]string {
	t.Helper()
	examples := map[string]string{}
	for _, pattern := range []string{"README.md", "docs/*.md", "config/*/*.yaml"} {
		paths, _ := filepath.Glob(releasedPath(t, pattern)) // which fails only for a bad pattern
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			name, extension, _ := strings.Cut(strings.ToLower(filepath.Base(path)), ".")
			documents := strings.Split(string(text), "\n---\n")
			if extension == "md" {
				documents = nil
				for _, block := range yamlBlock.FindAllStringSubmatch(string(text), -1) {
					documents = append(documents, block[1])
				}
			}
			for i, document := range documents {
				if strings.Contains(document, containing) {
					examples[fmt.Sprint(name, "-", i)] = document
				}
			}
		}
	}
	if len(examples) == 0 {
		t.Fatalf("no example of the last release has %q", containing)
	}
	return examples
}

var objectMetadata = regexp.MustCompile(`(?s)\nmetadata:.*?\nspec:`)

// releasedPolicies renames each, since some examples share a name, and leaves out its namespace.
func releasedPolicies(t *testing.T) map[string]string {
	t.Helper()
	policies := releasedExamples(t, "apiVersion: weirmesh.io/")
	for name, policy := range policies {
		policies[name] = objectMetadata.ReplaceAllString(policy, "\nmetadata: {name: "+name+"}\nspec:")
	}
	return policies
}

// releasedValues returns a file with the manual's example of the chart's values.
func releasedValues(t *testing.T) string {
	t.Helper()
	return writeExample(t, releasedExamples(t, "image: {registry:")["values-0"])
}

func writeExample(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "example.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// A setting may differ only where the file left it to a default, and the changelog says how to keep the old one.
func TestReleasedStandaloneFilesLoadWithTheSameSettings(t *testing.T) {
	const proxy = "dist/linux-" + runtime.GOARCH + "/weir-proxy"
	changelog := readText(t, "CHANGELOG.md")
	for name, text := range releasedExamples(t, "\nservices:\n") {
		settings := func(program string) []string {
			out, err := exec.CommandContext(t.Context(), program, "check", "--config", writeExample(t, text)).CombinedOutput()
			if err != nil {
				t.Fatalf("%s with %s: %v\n%s", program, name, err, out)
			}
			return strings.Split(string(out), "\n")
		}
		before, now := settings(releasedPath(t, proxy)), settings(harness.Path(proxy))
		// Both print their settings in one order, and today's has more of them.
		for _, line := range before {
			key, _, _ := strings.Cut(line, ":")
			i := slices.IndexFunc(now, func(other string) bool { return other == line || strings.HasPrefix(other, key+":") })
			if i < 0 {
				t.Fatalf("%s has lost %q", name, line)
			}
			if setting := strings.TrimSpace(line); now[i] != line && (strings.Contains(text, setting) || !strings.Contains(changelog, setting)) {
				t.Errorf("%s had %q, and has %q", name, setting, now[i])
			}
			now = now[i+1:]
		}
		t.Logf("%s keeps its %d settings", name, len(before))
	}
}
