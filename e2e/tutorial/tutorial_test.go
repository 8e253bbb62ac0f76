//go:build e2e && linux

package tutorial

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/harness"
)

// The test cluster has no network and no Docker. All that is not as a reader has it is listed here,
// and any other command or image that needs either fails the test.
//
// The program kind is testdata/kind, which knows "kind create cluster" and "kind load image-archive".
var (
	// standInSteps has what is run in place of a block.
	standInSteps = map[string]string{
		// There is no registry. This shows that the shop would be pushed, and e2e/packaging that pushing works.
		"export REGISTRY=registry.example/team\nmake push EXAMPLE=shop TAG=dev\n": `
			REGISTRY=registry.example/team make --dry-run push EXAMPLE=shop TAG=dev |
				grep -A 1 'for image in .* shop;' | grep -F 'pushimage registry.example/team/$image:dev'`,
	}
	// standInImages has, for each image that a reader pulls, a command that writes its program to $program.
	standInImages = map[string]string{
		"docker.io/prom/prometheus:v2.34.0": `ln -s "$(command -v prometheus)" "$program"`,
		"docker.io/grafana/grafana:12.3.1":  `go build -o "$program" ./e2e/tutorial/grafana`,
	}
)

// inventory lists what an installation or the shop could leave behind.
const inventory = `kubectl get -o name namespaces,crds,clusterroles,clusterrolebindings,priorityclasses,` +
	`mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings
kubectl get -o name -A -l app.kubernetes.io/managed-by=weir-controller configmaps,secrets,leases`

func TestTutorialWorksAsWritten(t *testing.T) {
	term, page := openTerminal(t), readPage(t)
	steps, err := parseSteps(page)
	must(t, err)
	before := strings.Fields(term.read(inventory))
	for image, write := range standInImages {
		term.run(fmt.Sprintf(`program=%s/program
			%s
			mkimage -binary "$program" -arch "$(go env GOARCH)" -user 65534 -name %s -out "$program.tar"
			e2e/cluster/control load "$program.tar"`, t.TempDir(), write, image))
	}

	var stoodIn int
	var sawBound, sawDashboard bool
	for _, s := range steps {
		last := s.lastCommand()
		earlier := strings.TrimSuffix(s.commands, last+"\n")
		switch standIn, replaced := standInSteps[s.commands]; {
		case replaced:
			term.run(standIn)
			stoodIn++
		case strings.Contains(last, " port-forward "):
			term.run(earlier)
			term.during(last, func() { checkDashboard(t, page) })
			sawDashboard = true
		case s.shown != "":
			term.run(earlier)
			repeatUntilShown(term, s)
		default:
			term.run(s.commands)
		}
		if strings.Contains(s.commands, "maxConnections") {
			checkBoundHolds(term, s.shown)
			sawBound = true
		}
	}
	if stoodIn != len(standInSteps) || !sawBound || !sawDashboard {
		t.Errorf("the page has %d of the %d steps with a stand-in; a bound: %t; a dashboard: %t", stoodIn, len(standInSteps), sawBound, sawDashboard)
	}

	left := strings.Fields(term.read(inventory))
	if extra := slices.DeleteFunc(left, func(name string) bool { return slices.Contains(before, name) }); len(extra) > 0 {
		t.Errorf("cleaning up left %s", extra)
	}
}

// repeatUntilShown does as the page tells its reader.
func repeatUntilShown(term *terminal, s step) {
	term.t.Helper()
	harness.Eventually(term.t, "the output of "+s.lastCommand(), func() error {
		output, err := term.try(s.lastCommand())
		if err = cmp.Or(err, compare(s.shown, output)); err == nil {
			term.t.Logf("%s\n%s", s.lastCommand(), output)
		}
		return err
	})
}

// checkBoundHolds wants exactly the line shown, for twice as long as the catalog works on a request.
// A proxy that closed its connection at each timeout would have put six times as many to work by then.
func checkBoundHolds(term *terminal, shown string) {
	term.t.Helper()
	const seconds = 6
	const log = "kubectl -n shop logs deploy/catalog"
	before := term.read(log)
	harness.Eventually(term.t, "the catalog to stay at its bound", func() error {
		since := strings.TrimPrefix(term.read(log), before)
		if rest := strings.ReplaceAll(since, shown, ""); rest != "" {
			term.t.Fatalf("after %q, the catalog logged:\n%s", shown, since)
		}
		if held := strings.Count(since, shown); held < seconds {
			return fmt.Errorf("it has for %d s", held)
		}
		return nil
	})
}
