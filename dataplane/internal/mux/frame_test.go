package mux

import (
	"slices"
	"testing"
)

type wholeFrame struct {
	frame
	data string
}

// parse cuts the input into pieces of the given sizes, and joins each frame's data.
func parse(t *testing.T, input []byte, size func(piece int) int) (all []wholeFrame) {
	var p parser
	for i := 0; len(input) > 0; i++ {
		piece := input[:min(size(i), len(input))]
		input = input[len(piece):]
		for len(piece) > 0 {
			f, data, rest, found := p.next(piece)
			if len(rest) >= len(piece) {
				t.Fatalf("the parser took none of %x", piece)
			}
			piece = rest
			switch last := len(all) - 1; {
			case !found:
			case last >= 0 && all[last].kind == dataFrame && len(all[last].data) < all[last].value:
				if f != all[last].frame {
					t.Fatalf("%+v came inside %+v", f, all[last])
				}
				all[last].data += string(data)
			default:
				all = append(all, wholeFrame{f, string(data)})
			}
		}
	}
	return all
}

// parseWhole is the format's plain reading. Data of which no byte has come is no frame.
func parseWhole(input []byte) (all []wholeFrame) {
	number := func(digits []byte) (n int) {
		for _, digit := range digits {
			n = n<<8 | int(digit)
		}
		return n
	}
	for len(input) >= 8 {
		f := wholeFrame{frame: frame{frameType(input[0]), number(input[1:4]), uint32(number(input[4:8]))}}
		input = input[8:]
		if f.kind == dataFrame {
			f.data = string(input[:min(f.value, len(input))])
			input = input[len(f.data):]
		}
		if f.kind != dataFrame || f.data != "" {
			all = append(all, f)
		}
	}
	return all
}

func FuzzAnySplitGivesTheSameFrames(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02\x00\x00\x00\x01"+"\x01\x00\x00\x05\x00\x00\x00\x01hello"+"\x02\x00\x00\x00\x00\x00\x00\x01"), []byte{2, 7})
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x01"+"\xff\xff\xff\xff\xff\xff\xff\xff"+"\x01\xff\xff\xff\x00\x00\x00\x02cut short"), []byte{8})
	f.Fuzz(func(t *testing.T, input, cuts []byte) {
		want := parseWhole(input)
		cuts = append(slices.Clone(cuts), 0)
		for name, size := range map[string]func(int) int{
			"whole":        func(int) int { return len(input) },
			"byte by byte": func(int) int { return 1 },
			"cut":          func(piece int) int { return 1 + int(cuts[piece%len(cuts)]) },
		} {
			if got := parse(t, input, size); !slices.Equal(got, want) {
				t.Errorf("%s: got %+v, want %+v", name, got, want)
			}
		}
	})
}
