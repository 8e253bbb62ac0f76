package harness

import (
	"testing"
	"time"
)

// Patience is how long any condition may take. It is long because only a failing
// test waits it out.
const Patience = 2 * time.Minute

// Eventually calls check until it returns nil. After Patience it ends the test
// with the last error, which should say what was seen instead.
func Eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", Patience, what, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}
