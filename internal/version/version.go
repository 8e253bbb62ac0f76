// Package version tells which build of Weir is running.
package version

import "runtime/debug"

// version is set by the Makefile, with the linker's -X flag.
var version string

// String returns the version that the build was stamped with, else the module
// version that the Go toolchain recorded, else "dev".
func String() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
