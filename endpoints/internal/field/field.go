// Package field parses the values that users write in a policy or in the
// standalone file, and says what would be valid.
package field

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Field parses one value into its place.
type Field struct {
	Name string
	Want string // describes the valid values
	// Set stores a value, and reports whether it is valid.
	Set func(value string) bool
}

// maxDuration keeps sums and doublings of durations far from overflow.
const maxDuration = 365 * 24 * time.Hour

// Int takes a whole number from lowest to highest.
func Int(name string, to *int, lowest, highest int) Field {
	return Field{name, fmt.Sprintf("a whole number from %d to %d", lowest, highest), func(value string) bool {
		n, err := strconv.Atoi(value)
		if err != nil || n < lowest || n > highest {
			return false
		}
		*to = n
		return true
	}}
}

// Duration takes a duration from lowest to a year.
func Duration(name string, to *time.Duration, lowest time.Duration) Field {
	want := fmt.Sprintf("a duration with a unit, such as 250ms, 5s or 2m, from %s to 8760h", lowest)
	return Field{name, want, func(value string) bool {
		d, err := time.ParseDuration(value)
		if err != nil || d < lowest || d > maxDuration {
			return false
		}
		*to = d
		return true
	}}
}

// Choice takes one of choices, in any letter case.
func Choice[T ~string](name string, to *T, choices ...T) Field {
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	return Field{name, "one of " + strings.Join(names, ", "), func(value string) bool {
		i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, value) })
		if i >= 0 {
			*to = choices[i]
		}
		return i >= 0
	}}
}
