// Command constants keeps the numbers in the manual equal to the constants that they come from.
// A page marks such a number with a comment that names a package's folder and a constant
// expression in that package:
//
//	A head may have 128 KiB<!--endpoints/file:defaultMaxHeadBytes-->.
//
// A [time.Duration] is written with a unit of time. Another number is written as a size if the
// page has it as one, and otherwise as a count.
package main

//go:generate go run .

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// root is the repository, from where go generate runs this package.
const root = "../../.."

func main() {
	if err := rewrite(root); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func rewrite(root string) error {
	docs, err := os.OpenRoot(filepath.Join(root, "docs"))
	if err != nil {
		return err
	}
	defer docs.Close()
	code := newSource(root)
	return fs.WalkDir(docs.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".md" {
			return err
		}
		page, err := docs.ReadFile(path)
		if err != nil {
			return err
		}
		filled, err := fill(string(page), code)
		if err != nil {
			return fmt.Errorf("docs/%s: %w", path, err)
		}
		if filled == string(page) {
			return nil
		}
		return docs.WriteFile(path, []byte(filled), 0o600)
	})
}
