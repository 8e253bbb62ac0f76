// Command reference writes the tables of docs/crds.md and docs/values.md from the chart.
package main

//go:generate go run .

import (
	"errors"
	"fmt"
	"os"
)

// root is the repository, from where go generate runs this package.
const root = "../../"

func main() {
	if err := errors.Join(rewrite("docs/crds.md", crdTables), rewrite("docs/values.md", valueTables)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func rewrite(path string, read func() (tables, error)) error {
	page, err := os.ReadFile(root + path)
	if err != nil {
		return err
	}
	t, err := read()
	if err != nil {
		return err
	}
	filled, err := t.fill(string(page))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return os.WriteFile(root+path, []byte(filled), 0o600) //nolint:gosec // the paths are the constants in main
}
