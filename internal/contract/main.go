// Command contract reads Weir's interfaces from their sources. It adds what is
// new in them to the files in record/, and writes their references in docs/. It
// refuses a breaking change, and so does its test. docs/compatibility.md says
// what is promised.
package main

//go:generate go run .

import (
	"errors"
	"fmt"
	"os"
)

// root is the repository, from where go generate and go test run this package.
const root = "../../"

// interfaces has a file in record/ for each key.
var interfaces = map[string]func() (facts, error){
	"annotations": annotationFacts,
	"crds":        crdFacts,
	"discovery":   discoveryFacts,
	"flags":       flagFacts,
	"metrics":     metricFacts,
	"routes":      routeFacts,
	"standalone":  standaloneFacts,
	"values":      valueFacts,
}

// references has a page in docs/ for each key. They fill its tables.
var references = map[string]func() (tables, error){
	"crds":    crdTables,
	"metrics": metricTables,
	"values":  valueTables,
}

func main() {
	var errs []error
	for name := range interfaces {
		errs = append(errs, rewrite(recordPath(name), name, updatedRecord))
	}
	for name := range references {
		errs = append(errs, rewrite(pagePath(name), name, updatedPage))
	}
	if err := errors.Join(errs...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func rewrite(path, name string, updated func(name string) (string, error)) error {
	text, err := updated(name)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(path, []byte(text), 0o600)
}
