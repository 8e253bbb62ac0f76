package debugapi

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

// filled has every field set, so that one which AppendJSON does not know fails the comparison.
func filled(t *testing.T, text string, n uint16) (e Event) {
	t.Helper()
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch field := v.Addr().Interface().(type) {
		case *time.Time:
			*field = time.Unix(1e9, int64(n)).UTC()
		case *netip.Addr:
			*field = netip.MustParseAddr("fd00::1")
		case *netip.AddrPort:
			*field = netip.MustParseAddrPort("10.0.0.1:80")
		case *float64:
			*field = float64(n) * 1001 / 1e6
		case *bool:
			*field = n%2 == 1
		default:
			switch {
			case v.Kind() == reflect.Struct:
				for i := range v.NumField() {
					fill(v.Field(i))
				}
			case v.CanInt():
				v.SetInt(int64(n))
			case v.CanUint():
				v.SetUint(uint64(n))
			default:
				v.SetString(text)
			}
		}
	}
	fill(reflect.ValueOf(&e).Elem())
	return e
}

func FuzzAppendJSONAgreesWithTheLibrary(f *testing.F) {
	f.Add("/plain", uint16(1))
	f.Add("", uint16(0))
	f.Add("\"},\\\n\x1b[31m<\xff\u2028é", uint16(65535))
	f.Fuzz(func(t *testing.T, text string, n uint16) {
		e := filled(t, text, n)
		theirs, _ := json.Marshal(e)
		var got, want Event
		if err := json.Unmarshal(theirs, &want); err != nil {
			t.Fatal(err)
		}
		ours := e.AppendJSON(nil)
		if err := json.Unmarshal(ours, &got); err != nil || got != want {
			t.Errorf("got  %s (%v)\nwant %s", ours, err, theirs)
		}
	})
}

func TestAppendJSONAllocatesNothing(t *testing.T) {
	e, line := filled(t, "plain", 1), make([]byte, 0, 1024)
	if n := testing.AllocsPerRun(10, func() { line = e.AppendJSON(line[:0]) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
