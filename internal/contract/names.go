package main

import (
	"go/ast"
	"path/filepath"
	"regexp"
	"strings"
)

var annotationName = regexp.MustCompile(`^weirmesh\.io/[a-z-]+$`)

// annotationFacts has the annotations and labels that the injector names.
func annotationFacts() (f facts, _ error) {
	sources, err := readSources("internal/inject", "internal/mesh")
	for _, s := range sources {
		known := s.constants()
		for _, e := range find[ast.Expr](s.files...) {
			if name := strings.Join(known.eval(e), " "); annotationName.MatchString(name) {
				f.promise(name, "is known")
			}
		}
	}
	return f, err
}

var routePath = regexp.MustCompile(`^(/[\w.-]+)+/?$`)

// routeFacts has the paths that the proxy's admin and debug servers name.
func routeFacts() (f facts, _ error) {
	sources, err := readSources("dataplane/internal/admin", "internal/debugapi")
	for _, s := range sources {
		for _, literal := range find[*ast.BasicLit](s.files...) {
			if path := (scope{}).eval(literal)[0]; routePath.MatchString(path) {
				f.promise("weir-proxy", "serves %s", path)
			}
		}
	}
	return f, err
}

var (
	flagSet    = regexp.MustCompile(`[fF]lags$`)
	flagMethod = regexp.MustCompile(`^(Bool|Duration|Float64|Int|Int64|String|StringArray|StringSlice|Text|Uint|Uint16|)(Var)?P?$`)
)

// flagFacts has each program's flags, whichever of its commands takes them.
func flagFacts() (f facts, _ error) {
	sources, err := readSources("cmd")
	for _, s := range sources {
		for _, call := range find[*ast.CallExpr](s.files...) {
			method, ok := call.Fun.(*ast.SelectorExpr)
			if !ok || !flagSet.MatchString(lastName(method.X)) || !flagMethod.MatchString(method.Sel.Name) {
				continue
			}
			name := call.Args[0]
			if strings.Contains(method.Sel.Name, "Var") {
				name = call.Args[1]
			}
			if name := (scope{}).eval(name)[0]; name != unknown {
				f.promise(filepath.Base(s.dir), "takes --%s", name)
			}
		}
	}
	return f, err
}
