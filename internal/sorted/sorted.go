// Package sorted keeps sets as sorted slices, so that output does not depend on the order of input.
package sorted

import (
	"cmp"
	"slices"
)

// Set sorts values in place, and returns them with none repeated.
func Set[T cmp.Ordered](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}
