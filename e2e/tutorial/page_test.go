package tutorial

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

const root = "../.."

// A step is a block of commands, and what the page shows the last of them to print, if anything.
type step struct{ commands, shown string }

func (s step) lastCommand() string {
	lines := strings.Split(strings.TrimSpace(s.commands), "\n")
	return lines[len(lines)-1]
}

func readPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(root + "/docs/tutorial.md")
	must(t, err)
	return string(page)
}

// parseSteps refuses any block of code that would be neither run nor compared.
func parseSteps(page string) (steps []step, err error) {
	source := []byte(page)
	err = ast.Walk(goldmark.DefaultParser().Parse(text.NewReader(source)), func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering || node.Kind() != ast.KindFencedCodeBlock && node.Kind() != ast.KindCodeBlock {
			return ast.WalkContinue, nil
		}
		code, language := string(node.Lines().Value(source)), ""
		if fenced, ok := node.(*ast.FencedCodeBlock); ok {
			language = string(fenced.Language(source))
		}
		switch {
		case language == "sh":
			steps = append(steps, step{commands: code})
		case language == "text" && len(steps) > 0 && steps[len(steps)-1].shown == "":
			steps[len(steps)-1].shown = code
		default:
			return ast.WalkStop, fmt.Errorf("this is neither commands (sh) nor their output (text):\n%s", code)
		}
		return ast.WalkContinue, nil
	})
	return steps, err
}

// count is a number that varies from run to run: one after "=" or ": ".
var count = regexp.MustCompile(`(=|: )(\d+)\b`)

// compare requires the output to begin with the lines shown. A count may differ by a third,
// columns may be of any width, and "…" stands for the rest of a line.
func compare(shown, output string) error {
	pattern := regexp.QuoteMeta(shown)
	pattern = count.ReplaceAllString(pattern, `$1(\d+)`)
	pattern = regexp.MustCompile(` +`).ReplaceAllString(pattern, ` +`)
	got := regexp.MustCompile(`^` + strings.ReplaceAll(pattern, "…", ".*")).FindStringSubmatch(output)
	differs := got == nil
	for i, want := range count.FindAllStringSubmatch(shown, -1) {
		differs = differs || !near(number(got[i+1]), number(want[2]))
	}
	if differs {
		return fmt.Errorf("the page shows\n%sand the output is\n%s", shown, output)
	}
	return nil
}

func near(got, want float64) bool { return math.Abs(got-want) <= want/3 }

func number(digits string) float64 {
	n, _ := strconv.ParseFloat(digits, 64)
	return n
}

func TestOutputThatDiffersFromThePageIsFound(t *testing.T) {
	const shown = "TO  PORT  …\nweb 8080  …\ncalls: v1=90 v2=9\n"
	for output, same := range map[string]bool{
		"TO PORT AGE\nweb 8080 1s\ncalls: v1=88 v2=12\nmore\n": true,
		"TO PORT AGE\nweb 8081 1s\ncalls: v1=90 v2=9\n":        false,
		"TO PORT AGE\nweb 8080 1s\ncalls: v1=87 v2=13\n":       false,
		"TO PORT AGE\nweb 8080 1s\ncalls: v1=100\n":            false,
		"TO PORT AGE\nweb 8080 1s\ncalls: v1=90 v2=9 x=1\n":    false,
		"": false,
	} {
		if err := compare(shown, output); (err == nil) != same {
			t.Errorf("%q gives %v", output, err)
		}
	}
}

func TestEveryBlockIsRunOrCompared(t *testing.T) {
	_, err := parseSteps(readPage(t))
	must(t, err)
	for _, page := range []string{"```console\n$ ls\n```", "    ls", "- ```\n  ls\n  ```", "```text\nls\n```"} {
		if _, err := parseSteps(page); err == nil {
			t.Errorf("%q was passed over", page)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
