// Package tutorial follows docs/tutorial.md on an empty test cluster, as a reader
// would. Run it with `make tutorial`.
package tutorial
