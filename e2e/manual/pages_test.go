package manual

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

const root = "../.."

// page is a Markdown file, parsed as GitHub does.
type page struct {
	path   string
	source []byte
	tree   ast.Node
}

func parsePage(path string, source []byte) page {
	return page{path, source, goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))}
}

func pages(t *testing.T) (all []page) {
	t.Helper()
	for _, path := range slices.Concat(glob(t, "*.md"), glob(t, "docs/*.md"), glob(t, "docs/*/*.md")) {
		all = append(all, parsePage(path, read(t, path)))
	}
	return all
}

// nodes returns those of one type at or below a node, in the order of the text.
func nodes[T ast.Node](top ast.Node) (found []T) {
	if node, ok := top.(T); ok {
		found = append(found, node)
	}
	for child := top.FirstChild(); child != nil; child = child.NextSibling() {
		found = append(found, nodes[T](child)...)
	}
	return found
}

// glob returns the repository's files that match, of which there must be some.
func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, pattern))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
