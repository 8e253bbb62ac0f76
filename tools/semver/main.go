// Semver prints the name of a release, given a version or the output of "git
// describe". The name serves as the chart's version, the images' tag and a
// Kubernetes label, so it keeps to the rules of all three.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/mod/semver"
)

// maxLabelLength is Kubernetes' limit. A tag may be longer.
const maxLabelLength = 63

// untagged matches what "git describe --always" prints for a history with no tag.
var untagged = regexp.MustCompile(`^[0-9a-f]{7,40}(-dirty)?$`)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: semver VERSION")
		os.Exit(2)
	}
	name, err := releaseName(os.Args[1])
	if err != nil {
		fmt.Fprintf(os.Stderr, "VERSION %q cannot name a release: %v. Set one such as VERSION=v1.2.3.\n", os.Args[1], err)
		os.Exit(1)
	}
	fmt.Println(name)
}

func releaseName(version string) (string, error) {
	name := strings.TrimPrefix(version, "v")
	if untagged.MatchString(version) {
		// Without the g, a hash of digits alone could be a number with a leading zero, which SemVer forbids.
		name = "0.0.0-g" + version
	}
	switch {
	case version == "":
		return "", errors.New("it is empty, as it is outside a Git checkout")
	case strings.Contains(name, "+"):
		return "", errors.New(`an image's tag cannot hold "+"`)
	case semver.Canonical("v"+name) != "v"+name:
		return "", errors.New("a chart's version must be SemVer, with all three numbers")
	case len(name) > maxLabelLength || strings.HasSuffix(name, "-"):
		return "", fmt.Errorf("a Kubernetes label has at most %d characters, and ends in a letter or a digit", maxLabelLength)
	}
	return name, nil
}
