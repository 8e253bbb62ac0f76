// Package section rewrites the generated sections of a Markdown page, and leaves its prose alone.
// It is for generators and tests, so no shipped program imports it. A page marks a section so:
//
//	<!-- generated: NAME [PATTERN...] -->
//	<!-- end -->
package section

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// Content is what the sections of one name hold.
type Content interface {
	// Sections returns the text of each section, given the patterns of each in the page's order.
	Sections(patterns [][]string) ([]string, error)
}

// Text is Markdown for a single section.
type Text string

// Sections implements [Content].
func (t Text) Sections(patterns [][]string) ([]string, error) {
	if len(patterns) > 1 {
		return nil, fmt.Errorf("%d sections would hold the same text", len(patterns))
	}
	return []string{strings.TrimRight(string(t), "\n") + "\n"}, nil
}

const end = "<!-- end -->"

var marker = regexp.MustCompile(`(?m)^<!-- generated: (\S+)(.*) -->\n`)

// Fill returns the page with content in the sections of that name, of which there must be one or more.
func Fill(page, name string, content Content) (string, error) {
	var prose []string // what comes before each section
	var patterns [][]string
	done := 0
	for _, at := range marker.FindAllStringSubmatchIndex(page, -1) {
		if page[at[2]:at[3]] != name {
			continue
		}
		old, _, closed := strings.Cut(page[at[1]:], end)
		if !closed || marker.MatchString(old) {
			return "", fmt.Errorf("a section named %s lacks its %s", name, end)
		}
		prose = append(prose, page[done:at[1]])
		patterns = append(patterns, strings.Fields(page[at[4]:at[5]]))
		done = at[1] + len(old)
	}
	if len(prose) == 0 {
		return "", fmt.Errorf("there is no <!-- generated: %s -->", name)
	}
	texts, err := content.Sections(patterns)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	var filled strings.Builder
	for i := range prose {
		filled.WriteString(prose[i] + texts[i])
	}
	return filled.String() + page[done:], nil
}

// Rewrite is [Fill] for the file at path.
func Rewrite(path, name string, content Content) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	filled, err := Fill(string(page), name, content)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, []byte(filled), 0o600) //nolint:gosec // generators name the paths
}
