package rig

import "testing"

var kept []byte

func TestAllocationsSeesASingleOne(t *testing.T) {
	if none, one := Allocations(func() {}), Allocations(func() { kept = make([]byte, 64) }); none != 0 || one != 1 {
		t.Errorf("counted %d and %d, want 0 and 1", none, one)
	}
}
