// Package term writes tables and JSON in which no text can act on a terminal.
package term

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
)

// Text escapes, as Go does, all that is not printable: controls, line ends, and
// the marks that reorder text. Bytes that are not UTF-8 become U+FFFD.
func Text(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// JSON writes a value on one line. It escapes what [Text] does, some of which
// encoding/json lets through.
func JSON[T any](to io.Writer, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var out []byte
	for _, r := range string(text) {
		if strconv.IsPrint(r) {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	_, err = to.Write(append(out, '\n'))
	return err
}

// Table adds rows in aligned columns, with a dash for an empty cell.
func Table(to *strings.Builder, indent string, rows [][]string) {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Text(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, indent+strings.Join(cells, "\t"))
	}
	table.Flush()
}

// Seconds shows a duration briefly.
func Seconds(s float64) string {
	switch {
	case s == 0:
		return "0"
	case s < 0.01:
		return fmt.Sprintf("%.1fms", s*1000)
	case s < 1:
		return fmt.Sprintf("%.0fms", s*1000)
	default:
		return fmt.Sprintf("%.1fs", s)
	}
}

// Some lists a few names and counts the rest, as in "a, b, c, d, e and 7 more".
func Some(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
