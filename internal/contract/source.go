package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
)

// source is the code of a package, without its tests. Reading the code spares
// the programs from carrying or exporting anything for this one's sake.
type source struct {
	dir   string
	files []*ast.File
}

// readSources returns the packages at or below some folders of the repository.
func readSources(dirs ...string) (sources []*source, _ error) {
	byDir := map[string]*source{}
	for _, dir := range dirs {
		err := filepath.WalkDir(root+dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			s := byDir[filepath.Dir(path)]
			if s == nil {
				s = &source{dir: filepath.Dir(path)}
				byDir[s.dir], sources = s, append(sources, s)
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			s.files = append(s.files, file)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// find returns the nodes of one type at or below others.
func find[T, Top ast.Node](tops ...Top) (found []T) {
	for _, top := range tops {
		for n := range ast.Preorder(top) {
			if node, ok := n.(T); ok {
				found = append(found, node)
			}
		}
	}
	return found
}

// lastName is "b" for both b and a.b, and for a call of either.
func lastName(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	case *ast.CallExpr:
		return lastName(e.Fun)
	default:
		return ""
	}
}

// scope is the names whose values are known: a string, or a list of them.
type scope map[string][]string

// constants returns the package's constants and variables that are plain text.
func (s *source) constants() scope {
	known := scope{}
	for _, spec := range find[*ast.ValueSpec](s.files...) {
		for i, value := range spec.Values {
			known[spec.Names[i].Name] = known.eval(value)
		}
	}
	return known
}

// unknown stands in a value for a part that only running the code would give.
const unknown = "\x00"

// eval returns the strings of some expressions, lists flattened.
func (s scope) eval(exprs ...ast.Expr) (values []string) {
	for _, e := range exprs {
		values = append(values, s.evalOne(e)...)
	}
	return values
}

func (s scope) evalOne(e ast.Expr) []string {
	switch e := e.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return []string{text}
		}
	case *ast.Ident:
		if values, ok := s[e.Name]; ok || e.Name == "nil" {
			return values
		}
	case *ast.BinaryExpr:
		return []string{strings.Join(s.eval(e.X, e.Y), "")}
	case *ast.CompositeLit:
		return s.eval(e.Elts...)
	case *ast.CallExpr:
		if lastName(e) == "Concat" {
			return s.eval(e.Args...)
		}
	}
	return []string{unknown}
}
