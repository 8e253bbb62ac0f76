package debugapi

import (
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/reference/section"
)

//go:generate go test -vet=off -run ^TestReference$ . -update

func TestReference(t *testing.T) {
	table := section.Table{Columns: []string{"Field", "Meaning"}}
	addFields(t, &table, fieldComments(t, "event.go", "debugapi.go"), reflect.TypeFor[Event](), "")
	golden.Section(t, "../../docs/reference/logs.md", "fields", table)
}

// fieldComments is keyed as in Event.Time.
func fieldComments(t *testing.T, paths ...string) map[string]string {
	t.Helper()
	comments := make(map[string]string)
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		var typeName string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				typeName = node.Name.Name
			case *ast.Field:
				if node.Doc != nil && len(node.Names) > 0 {
					comments[typeName+"."+node.Names[0].Name] = strings.Join(strings.Fields(node.Doc.Text()), " ")
				}
			}
		}
	}
	return comments
}

var (
	subjectAndMeaning = regexp.MustCompile(`^(.+?) (?:is|are) (.+)`)
	goName            = regexp.MustCompile(`[A-Z]\w*`)
)

// addFields adds a row for each comment, which must begin with the names of its fields.
func addFields(t *testing.T, table *section.Table, comments map[string]string, of reflect.Type, prefix string) {
	t.Helper()
	jsonName := func(f reflect.StructField) string {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		return prefix + name
	}
	explained := make(map[string]bool)
	for field := range of.Fields() {
		switch comment := subjectAndMeaning.FindStringSubmatch(comments[of.Name()+"."+field.Name]); {
		case field.Anonymous:
			addFields(t, table, comments, field.Type, prefix)
		case field.Type.Kind() == reflect.Struct && field.Type.PkgPath() == of.PkgPath():
			addFields(t, table, comments, field.Type, jsonName(field)+".")
		case comment != nil:
			var names []string
			for _, name := range goName.FindAllString(comment[1], -1) {
				named, found := of.FieldByName(name)
				if !found {
					t.Errorf("a comment names %s.%s, which is no field", of.Name(), name)
				}
				names, explained[name] = append(names, jsonName(named)), true
			}
			table.Add(field.Name, section.Code(names...), strings.ToUpper(comment[2][:1])+comment[2][1:])
			fallthrough
		default:
			if !explained[field.Name] {
				t.Errorf("no comment says what %s.%s is", of.Name(), field.Name)
			}
		}
	}
}
