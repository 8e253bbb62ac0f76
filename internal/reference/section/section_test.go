package section

import (
	"strings"
	"testing"
)

func marked(marker, text string) string {
	return "<!-- generated: " + marker + " -->\n" + text + "<!-- end -->\n"
}

func twoRows() Table {
	table := Table{Columns: []string{"A", "B"}}
	table.Add("lag/max", "lag", "two\nlines")
	table.Add("pool_size", "size", "this|that")
	return table
}

func TestEachRowGoesToTheFirstSectionThatTakesIt(t *testing.T) {
	const head = "| A | B |\n| --- | --- |\n"
	between := "\nProse.\n\n| Own |\n\n" + marked("rows2", "kept\n")
	got, err := Fill(marked("rows pool_*", "| stale |\n")+between+marked("rows", ""), "rows", twoRows())
	want := marked("rows pool_*", head+"| size | this\\|that |\n") + between + marked("rows", head+"| lag | two lines |\n")
	if got != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestTextReplacesASection(t *testing.T) {
	got, err := Fill("a\n"+marked("help", "old\n\nolder\n")+"b\n", "help", Text("## $1"))
	if want := "a\n" + marked("help", "## $1\n") + "b\n"; got != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestAPageThatWouldLoseSomethingIsRefused(t *testing.T) {
	const open = "<!-- generated: x -->\nProse.\n"
	for _, c := range []struct {
		page    string
		content Content
		want    string
	}{
		{marked("x pool_*", ""), twoRows(), "no section takes lag/max"},
		{marked("y", ""), twoRows(), "there is no <!-- generated: x -->"},
		{open, twoRows(), "lacks its <!-- end -->"},
		{open + marked("y", ""), twoRows(), "lacks its <!-- end -->"},
		{marked("x", "") + marked("x", ""), Text("a"), "2 sections"},
	} {
		if _, err := Fill(c.page, "x", c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v, want %q", c.page, err, c.want)
		}
	}
}
