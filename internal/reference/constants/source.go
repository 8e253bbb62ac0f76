package main

import (
	"errors"
	"go/ast"
	"go/build"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
)

// source evaluates constants, unexported ones included, without building their packages.
type source struct {
	root     string
	files    *token.FileSet
	library  types.Importer
	packages map[string]*types.Package // by folder
}

func newSource(root string) *source {
	files := token.NewFileSet()
	return &source{root, files, importer.ForCompiler(files, "source", nil), map[string]*types.Package{}}
}

// evaluate returns the value of an expression in the package of a folder.
func (s *source) evaluate(folder, expression string) (value int64, isDuration bool, err error) {
	pkg, err := s.load(folder)
	if err != nil {
		return 0, false, err
	}
	result, err := types.Eval(s.files, pkg, token.NoPos, expression)
	if err != nil {
		return 0, false, err
	}
	if result.Value != nil {
		if value, exact := constant.Int64Val(constant.ToInt(result.Value)); exact {
			return value, result.Type.String() == "time.Duration", nil
		}
	}
	return 0, false, errors.New("that is no constant integer, or it depends on another package than time")
}

func (s *source) load(folder string) (*types.Package, error) {
	if pkg := s.packages[folder]; pkg != nil {
		return pkg, nil
	}
	found, err := build.ImportDir(filepath.Join(s.root, folder), 0)
	if err != nil {
		return nil, err
	}
	files := make([]*ast.File, len(found.GoFiles))
	for i, name := range found.GoFiles {
		if files[i], err = parser.ParseFile(s.files, filepath.Join(found.Dir, name), nil, 0); err != nil {
			return nil, err
		}
	}
	// The missing imports make errors. A constant that one of them touches has no value, which evaluate reports.
	config := types.Config{Importer: s, IgnoreFuncBodies: true, Error: func(error) {}}
	s.packages[folder], _ = config.Check(folder, s.files, files, nil)
	return s.packages[folder], nil
}

// Import implements [types.Importer]. It reads only package time, since the Kubernetes libraries would take minutes.
func (s *source) Import(path string) (*types.Package, error) {
	if path != "time" {
		return nil, errors.ErrUnsupported
	}
	return s.library.Import(path)
}
