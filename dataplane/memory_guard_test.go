package dataplane

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

func TestExcessIsWhatCannotBeReclaimedNearTheCgroupsLimit(t *testing.T) {
	for name, c := range map[string]struct {
		limit, current, cached, sockets string
		want                            int
	}{
		"below":      {"1600", "1400", "0", "800", 0},
		"near":       {"1600", "1590", "20", "800", 170},
		"page cache": {"1600", "1600", "400", "800", 0},
		"no limit":   {"max", "1600", "0", "800", 0},
		// As after the limit has been lowered in place, when resets would never end.
		"little in sockets":     {"1600", "1460", "0", "20", 0},
		"too much even of that": {"1600", "1560", "0", "120", 80},
	} {
		cgroup, log := t.TempDir(), slog.New(slog.DiscardHandler)
		if _, err := openMemoryGuard(cgroup, log); err == nil {
			t.Fatal("a cgroup that does not account for memory has a guard")
		}
		for file, text := range map[string]string{"memory.max": c.limit, "memory.current": c.current, "memory.stat": "anon 7\nfile " + c.cached + "\nsock " + c.sockets + "\nfile_mapped 9"} {
			if err := os.WriteFile(filepath.Join(cgroup, file), []byte(text+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		guard, err := openMemoryGuard(cgroup, log)
		if err != nil {
			t.Fatal(err)
		}
		if got := guard.Excess(); got != c.want {
			t.Errorf("%s: the excess is %d, want %d", name, got, c.want)
		}
		guard.close()
	}
}
