package main

import (
	"strings"
	"testing"
)

func TestEachRowGoesToTheFirstTableThatTakesIt(t *testing.T) {
	rows := tables{columns: []string{"A", "B"}}
	rows.add("pool_size", "size", "this|that")
	rows.add("lag", "lag", "two\nlines")
	const head = "| A | B |\n| --- | --- |\n"
	const pools, rest = "<!-- make generate: pool_* -->\n", "\nProse.\n\n| Own |\n\n<!-- make generate: * -->\n"
	got, err := rows.fill(pools + "| stale |\n" + rest)
	if want := pools + head + "| size | this\\|that |\n" + rest + head + "| lag | two lines |\n"; got != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
	if _, err := rows.fill(pools); err == nil || !strings.Contains(err.Error(), "no table takes lag") {
		t.Errorf("a row with no table gives %v", err)
	}
}
