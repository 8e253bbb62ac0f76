package fault

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"strconv"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/reference/section"
)

//go:generate go test -vet=off -run ^TestReference$ . -update

func TestReference(t *testing.T) {
	table := section.Table{Columns: []string{"`cause`", "Status and `error`", "What happened", "What to do"}}
	for _, row := range commentedCauses(t) {
		var labels []string
		for _, c := range row.causes {
			labels = append(labels, c.String())
			if reply(c) != reply(row.causes[0]) {
				t.Errorf("%v needs a comment of its own, since its reply differs from that of %v", c, row.causes[0])
			}
		}
		happened, advice, found := strings.Cut(row.comment, ". ")
		if !found {
			t.Errorf("the comment on %s does not say what to do", labels[0])
		}
		table.Add(labels[0], section.Code(labels...), reply(row.causes[0]), happened+".", advice)
	}
	golden.Section(t, "../../../docs/reference/errors.md", "causes", table)
}

func reply(c Cause) string { return fmt.Sprint(c.Status(), " ", section.Code(causes[c].proxy)) }

// commented is a comment in [causes], and the entries between it and the next.
type commented struct {
	comment string
	causes  []Cause
}

func commentedCauses(t *testing.T) (rows []commented) {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "fault.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	unlisted := make(map[string]Cause)
	for c := None + 1; c < Count; c++ {
		unlisted[strconv.Quote(c.String())] = c
	}
	comments := ast.NewCommentMap(files, file, file.Comments)
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.KeyValueExpr:
			for _, comment := range comments[node] {
				rows = append(rows, commented{comment: strings.Join(strings.Fields(comment.Text()), " ")})
			}
		case *ast.BasicLit:
			if c, isLabel := unlisted[node.Value]; isLabel && len(rows) > 0 {
				delete(unlisted, node.Value)
				rows[len(rows)-1].causes = append(rows[len(rows)-1].causes, c)
			}
		}
	}
	if len(unlisted) > 0 {
		t.Fatalf("these follow no comment: %v", unlisted)
	}
	return rows
}
