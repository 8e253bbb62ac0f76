// Package packaging tests what a user takes away from the checkout: the files
// of `make dist`, the images of `make push` and the commands of `go install`.
// To stay quick, it builds for this machine's architecture alone.
package packaging
