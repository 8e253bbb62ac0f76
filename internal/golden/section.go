package golden

import (
	"testing"

	"github.com/weirmesh/weir/internal/reference/section"
)

// Section is [Check] for the generated sections of one name in the Markdown page at path.
// Packages that share a page must be updated one at a time, as go generate does.
func Section(t testing.TB, path, name string, content section.Content) {
	t.Helper()
	filled, err := section.Fill(read(t, path), name, content)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	Check(t, path, filled)
}
