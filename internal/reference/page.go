package main

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// tables is the rows that a page must place. A row's name chooses its table.
type tables struct {
	columns []string
	rows    []row
}

type row struct {
	name  string
	cells []string
}

func (t *tables) add(name string, cells ...string) { t.rows = append(t.rows, row{name, cells}) }

var generatedTable = regexp.MustCompile(`(?m)^(<!-- make generate: (.*) -->\n)(?:\|.*\n)*`)

// fill rewrites the table under each marker, and leaves the prose alone. A marker
// lists patterns such as proxy*, and takes the rows that no earlier one took.
func (t tables) fill(page string) (string, error) {
	placed := map[string]bool{}
	page = generatedTable.ReplaceAllStringFunc(page, func(old string) string {
		marker := generatedTable.FindStringSubmatch(old)
		table := marker[1] + tableLine(t.columns) + tableLine(slices.Repeat([]string{"---"}, len(t.columns)))
		for pattern := range strings.FieldsSeq(marker[2]) {
			for _, r := range t.rows {
				if match, _ := path.Match(pattern, r.name); match && !placed[r.name] {
					placed[r.name] = true
					table += tableLine(r.cells)
				}
			}
		}
		return table
	})
	for _, r := range t.rows {
		if !placed[r.name] {
			return "", fmt.Errorf("no table takes %s: add it to a <!-- make generate: --> marker", r.name)
		}
	}
	return page, nil
}

func tableLine(cells []string) string {
	line := "|"
	for _, cell := range cells {
		line += " " + strings.ReplaceAll(cell, "|", `\|`) + " |"
	}
	return strings.Join(strings.Fields(line), " ") + "\n"
}

// code writes words as a list in code spans.
func code(words ...string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
