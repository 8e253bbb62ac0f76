package main

import (
	"fmt"
	"go/ast"
	"maps"
	"slices"
	"strings"
)

// metric is a description in the code. Tests hold the record and the reference
// that are made of them against real scrapes.
type metric struct {
	name, kind, help string
	labels           []string
}

func readMetrics() (metrics []metric, _ error) {
	sources, err := readSources("dataplane", "controlplane")
	for _, s := range sources {
		known := s.constants()
		for _, file := range s.files {
			metrics = slices.Concat(metrics, optionMetrics(file, known), descMetrics(file, known))
		}
	}
	for _, m := range metrics {
		if m.name == "" || strings.Contains(fmt.Sprint(m), unknown) {
			return nil, fmt.Errorf("cannot read the metric %q: want literal text for its name, help and labels", m)
		}
	}
	return metrics, err
}

// optionMetrics reads calls such as NewGaugeVec(prometheus.GaugeOpts{…}, labels).
func optionMetrics(file *ast.File, known scope) (metrics []metric) {
	for _, call := range find[*ast.CallExpr](file) {
		if len(call.Args) == 0 {
			continue
		}
		options, ok := call.Args[0].(*ast.CompositeLit)
		if !ok || !slices.Contains([]string{"CounterOpts", "GaugeOpts", "HistogramOpts", "SummaryOpts"}, lastName(options.Type)) {
			continue
		}
		fields := map[string]string{}
		for _, field := range find[*ast.KeyValueExpr](options) {
			fields[lastName(field.Key)] = strings.Join(known.eval(field.Value), "")
		}
		m := metric{name: fields["Name"], help: fields["Help"], kind: strings.ToLower(strings.TrimSuffix(lastName(options.Type), "Opts"))}
		if strings.HasSuffix(lastName(call), "Vec") {
			m.labels = known.eval(call.Args[1])
		}
		metrics = append(metrics, m)
	}
	return metrics
}

// descMetrics reads the results of NewDesc that a collector keeps. They have no
// type: a histogram is what the same file passes to a method of that name, and
// promlint holds counters, and only them, to ending in _total.
func descMetrics(file *ast.File, known scope) (metrics []metric) {
	histograms := map[string]bool{}
	for _, call := range find[*ast.CallExpr](file) {
		if lastName(call) == "histogram" && len(call.Args) > 0 {
			histograms[lastName(call.Args[0])] = true
		}
	}
	for _, function := range find[*ast.FuncDecl](file) {
		helpers := helpers{}
		ast.Inspect(function, func(n ast.Node) bool {
			var holder, value ast.Expr
			switch n := n.(type) {
			case *ast.AssignStmt:
				holder, value = n.Lhs[0], n.Rhs[0]
			case *ast.KeyValueExpr:
				holder, value = n.Key, n.Value
			}
			if helper, ok := value.(*ast.FuncLit); ok {
				helpers[lastName(holder)] = helper
				return false
			}
			if m, ok := helpers.describe(value, known); ok {
				if histograms[lastName(holder)] {
					m.kind = "histogram"
				} else if strings.HasSuffix(m.name, "_total") {
					m.kind = "counter"
				}
				metrics = append(metrics, m)
			}
			return true
		})
	}
	return metrics
}

// helpers is the closures of a function, by name.
type helpers map[string]*ast.FuncLit

// describe follows a call, through any helpers, to NewDesc.
func (h helpers) describe(e ast.Expr, known scope) (metric, bool) {
	call, ok := e.(*ast.CallExpr)
	if !ok {
		return metric{}, false
	}
	if lastName(call) == "NewDesc" {
		return metric{name: known.eval(call.Args[0])[0], kind: "gauge", help: known.eval(call.Args[1])[0], labels: known.eval(call.Args[2])}, true
	}
	helper := h[lastName(call)]
	if helper == nil {
		return metric{}, false
	}
	inner, args := maps.Clone(known), call.Args
	for _, parameter := range helper.Type.Params.List {
		for _, name := range parameter.Names {
			n := min(1, len(args))
			if _, variadic := parameter.Type.(*ast.Ellipsis); variadic {
				n = len(args)
			}
			inner[name.Name], args = known.eval(args[:n]...), args[n:]
		}
	}
	others := maps.Clone(h) // so that one that calls itself is not followed for ever
	delete(others, lastName(call))
	for _, next := range find[*ast.CallExpr](helper) {
		if m, ok := others.describe(next, inner); ok {
			return m, true
		}
	}
	return metric{}, false
}

func metricFacts() (f facts, _ error) {
	metrics, err := readMetrics()
	for _, m := range metrics {
		f.promise(m.name, "%s {%s}", m.kind, strings.Join(slices.Sorted(slices.Values(m.labels)), ","))
	}
	return f, err
}

// traffic is the labels that docs/metrics.md has one word for.
var traffic = code("direction", "service_namespace", "service", "port")

func metricTables() (tables, error) {
	t := tables{columns: []string{"Metric", "Type", "Labels", "Meaning"}}
	metrics, err := readMetrics()
	for _, m := range metrics {
		t.add(m.name, code(m.name), m.kind, strings.Replace(code(m.labels...), traffic, "traffic", 1), m.help)
	}
	return t, err
}
