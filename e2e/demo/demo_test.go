//go:build linux

package main

import (
	"os"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/backend"
)

func TestMain(m *testing.M) {
	backend.Main()
	os.Exit(m.Run())
}

func TestEveryClaimOfTheDemoHolds(t *testing.T) {
	if err := run(t.Context()); err != nil {
		t.Error(err)
	}
}
