package section

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Table is rows that a page must place, in one section or spread over several.
// A section takes the rows whose names match its patterns, such as proxy*, unless an
// earlier one took them. Without patterns it takes all that are left.
type Table struct {
	Columns []string
	rows    []row
}

type row struct {
	name  string
	cells []string
}

// Add appends a row. Its name is only for patterns to match.
func (t *Table) Add(name string, cells ...string) { t.rows = append(t.rows, row{name, cells}) }

// Sections implements [Content].
func (t Table) Sections(patterns [][]string) (texts []string, _ error) {
	placed := make([]bool, len(t.rows))
	for _, wanted := range patterns {
		text := line(t.Columns) + line(slices.Repeat([]string{"---"}, len(t.Columns)))
		take := func(matches func(name string) bool) {
			for i, r := range t.rows {
				if !placed[i] && matches(r.name) {
					placed[i] = true
					text += line(r.cells)
				}
			}
		}
		for _, pattern := range wanted {
			take(func(name string) bool { match, _ := path.Match(pattern, name); return match })
		}
		if len(wanted) == 0 {
			take(func(string) bool { return true })
		}
		texts = append(texts, text)
	}
	if i := slices.Index(placed, false); i >= 0 {
		return nil, fmt.Errorf("no section takes %s: add it to a marker's patterns", t.rows[i].name)
	}
	return texts, nil
}

func line(cells []string) string {
	text := "|"
	for _, cell := range cells {
		text += " " + strings.ReplaceAll(cell, "|", `\|`) + " |"
	}
	return strings.Join(strings.Fields(text), " ") + "\n"
}

// Code writes words as a list in code spans.
func Code(words ...string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}
