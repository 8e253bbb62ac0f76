package manual

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"
)

func TestRelativeLinksAndAnchorsResolve(t *testing.T) {
	for _, p := range pages(t) {
		for _, link := range p.links() {
			if err := p.follow(link); err != nil {
				t.Errorf("%s links to %s: %v", p.path, link, err)
			}
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	p := parsePage(filepath.Join(root, "docs/page.md"), []byte("# The `weir` pod's HTTP/2\n# Again\n# Again\n\n"+
		"[a](#the-weir-pods-http2) [b](#again-1) [c](../config) [d](https://weir.example/x) `[e](code.md)`\n\n"+
		"| [f](gone.md) | [g](#again-2) |\n| --- | --- |\n| [h](../README.md#gone) | ![i](gone.svg) |\n"))
	broken := slices.DeleteFunc(p.links(), func(link string) bool { return p.follow(link) == nil })
	if want := []string{"gone.md", "#again-2", "../README.md#gone", "gone.svg"}; !slices.Equal(broken, want) {
		t.Errorf("got %q, want %q", broken, want)
	}
}

func (p page) links() (links []string) {
	for _, link := range nodes[*ast.Link](p.tree) {
		links = append(links, string(link.Destination))
	}
	for _, image := range nodes[*ast.Image](p.tree) {
		links = append(links, string(image.Destination))
	}
	return links
}

// follow takes a link to another site on trust.
func (p page) follow(link string) error {
	to, err := url.Parse(link)
	if err != nil || to.IsAbs() {
		return err
	}
	if to.Path != "" {
		path := filepath.Join(filepath.Dir(p.path), to.Path)
		if _, err := os.Stat(path); err != nil || to.Fragment == "" {
			return err
		}
		source, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		p = parsePage(path, source)
	}
	if anchors := p.anchors(); !slices.Contains(anchors, to.Fragment) {
		return fmt.Errorf("no such heading: want one of %s", strings.Join(anchors, ", "))
	}
	return nil
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// anchors are those that GitHub gives the page's headings.
func (p page) anchors() (anchors []string) {
	seen := map[string]int{}
	for _, heading := range nodes[*ast.Heading](p.tree) {
		var title []byte
		for _, part := range nodes[*ast.Text](heading) {
			title = append(title, part.Value(p.source)...)
		}
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(title)), ""), " ", "-")
		seen[anchor]++
		if seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}
