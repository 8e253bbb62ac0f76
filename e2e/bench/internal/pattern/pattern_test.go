package pattern

import (
	"bytes"
	"slices"
	"testing"
	"testing/iotest"
)

func TestOnlyTheReplyThatWasSentPasses(t *testing.T) {
	const size = 2*period + 100
	var sent bytes.Buffer
	if err := Write(&sent, size); err != nil {
		t.Fatal(err)
	}
	whole := sent.Bytes()
	if n, err := Check(iotest.DataErrReader(bytes.NewReader(whole)), size); n != size || len(whole) != size || err != nil {
		t.Errorf("%d of %d bytes passed: %v", n, len(whole), err)
	}
	for name, reply := range map[string][]byte{
		"short":             whole[:size-1],
		"a repeated buffer": slices.Concat(whole[:4096], whole),
		"a lost buffer":     slices.Concat(whole[:4096], whole[8192:], whole),
	} {
		if _, err := Check(bytes.NewReader(reply), size); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}
