// Package tutorial follows docs/tutorial.md and the README on an empty test cluster,
// as a reader would. Run it with `make tutorial` and `make readme`.
package tutorial
