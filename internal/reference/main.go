// Command reference writes the tables of docs/reference that come from the chart: its values, and its CRDs' fields.
package main

//go:generate go run .

import (
	"errors"
	"fmt"
	"os"

	"github.com/weirmesh/weir/internal/reference/section"
)

// root is the repository, from where go generate runs this package.
const root = "../../"

func main() {
	if err := errors.Join(
		rewrite("servicepolicy.md", "fields", fieldsOf("weirmesh.io_servicepolicies.yaml")),
		rewrite("inboundpolicy.md", "fields", fieldsOf("weirmesh.io_inboundpolicies.yaml")),
		rewrite("values.md", "values", valueTable),
	); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func rewrite(page, name string, read func() (section.Table, error)) error {
	table, err := read()
	if err != nil {
		return err
	}
	return section.Rewrite(root+"docs/reference/"+page, name, table)
}
