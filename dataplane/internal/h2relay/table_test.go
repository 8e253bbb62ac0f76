package h2relay

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// FuzzSkipField checks that skipField keeps in step with the decoder, whatever it accepts.
func FuzzSkipField(f *testing.F) {
	long := "\x7f\x81\x01" + strings.Repeat("v", 256)
	for _, seed := range []string{"\x82\x41\x01a\xbe", "\x20\x3f\xe1\x1f\x40\x01a" + long + "\x82", "\x0f\x10\x00\x10\x01a\x01b\x82", "\x82\x40\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, block []byte) {
		rest := block
		_, _ = hpack.NewDecoder(http2.DefaultTableSize, func(got http2.Field) { // fields before an error count too
			field := rest
			var inserted bool
			inserted, rest = skipField(rest)
			if inserted && got.Sensitive || len(rest) >= len(field) {
				t.Fatalf("%v is read as %q, inserted: %v", got, field[:len(field)-len(rest)], inserted)
			}
			if _, err := hpack.NewDecoder(http2.DefaultTableSize, nil).DecodeFull(block[:len(block)-len(rest)]); err != nil {
				t.Fatalf("%v does not end before %q: %v", got, rest, err)
			}
		}).Write(block)
	})
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// The costs are those of package hpack's internals, which an upgrade may change.
func TestEstimateOfHeaderTablesCoversTheirHeap(t *testing.T) {
	const pairs, fixedBytes = 50, 1536
	for _, c := range []struct{ fields, length int }{{3, 20}, {17, 20}, {1000, 3}, {1000, 20}, {100, 200}} {
		encoderUse := tableUse{entryBytes: encoderEntryBytes, limit: http2.DefaultTableSize}
		decoderUse := tableUse{entryBytes: decoderEntryBytes, limit: http2.DefaultTableSize}
		var block bytes.Buffer
		var tables []any
		before := liveHeap()
		for pair := range pairs {
			encoder, decoder := hpack.NewEncoder(&block), hpack.NewDecoder(http2.DefaultTableSize, func(http2.Field) {})
			for i := range c.fields {
				f := http2.Field{Name: "date", Value: fmt.Sprintf("%0*d", c.length, i)}
				_ = encoder.WriteField(f) // into memory
				if _, err := decoder.Write(block.Next(block.Len())); err != nil {
					t.Fatal(err)
				}
				if pair == 0 {
					encoderUse.insert(f)
					decoderUse.insert(f)
				}
			}
			tables = append(tables, encoder, decoder)
		}
		heap, estimate := (liveHeap()-before)/pairs, encoderUse.bytes()+decoderUse.bytes()+fixedBytes
		runtime.KeepAlive(tables)
		if heap > estimate+estimate/8 {
			t.Errorf("%d fields of %d bytes take %d bytes, and count as %d", c.fields, c.length, heap, estimate)
		}
	}
}
