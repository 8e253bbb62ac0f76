package inject

import (
	"slices"
	"strconv"
	"strings"

	"gomodules.xyz/jsonpatch/v2"

	"github.com/weirmesh/weir/internal/mesh"
)

const scrapePrefix = "prometheus.io/"

// annotateForScrapes points Prometheus at the sidecar. The annotations can name
// only one port, so a pod that has any of its own keeps its scrape as it is.
func annotateForScrapes(own map[string]string) []jsonpatch.Operation {
	for key := range own {
		if strings.HasPrefix(key, scrapePrefix) {
			return nil
		}
	}
	const path = "/metadata/annotations"
	scrape := map[string]string{scrapePrefix + "scrape": "true"}
	return slices.Concat(
		setEntry(path, own, scrapePrefix+"scrape", "true"),
		setEntry(path, scrape, scrapePrefix+"port", strconv.Itoa(mesh.AdminPort)), // the map exists by now
	)
}
