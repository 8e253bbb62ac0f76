//go:build e2e && linux

package tutorial

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/testenv"
)

// registry is in the cluster's network, and the nodes' containerd.toml names it. It stands in for the README's.
const registry = "10.0.0.1:5000"

// readme has the README's blocks of code, in their order.
type readme struct{ try, fromClone, mesh, fromRelease, servicePolicy, inboundPolicy string }

func readReadme(t *testing.T) (r readme) {
	t.Helper()
	page, err := os.ReadFile(root + "/README.md")
	must(t, err)
	blocks := regexp.MustCompile("(?s)```\\w*\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	known := []*string{&r.try, &r.fromClone, &r.mesh, &r.fromRelease, &r.servicePolicy, &r.inboundPolicy}
	if len(blocks) != len(known) {
		t.Fatalf("the README has %d blocks of code, and the test runs %d", len(blocks), len(known))
	}
	for i, block := range blocks {
		*known[i] = strings.ReplaceAll(block[1], "registry.example", registry)
	}
	return r
}

func startRegistry(t *testing.T) {
	t.Helper()
	folder := t.TempDir()
	config := filepath.Join(folder, "registry.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "{version: 0.1, http: {addr: %q}, storage: {filesystem: {rootdirectory: %q}}}", registry, folder), 0o600))
	cmd := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "docker-registry"), "serve", config)
	cmd.Env = []string{} // it takes every REGISTRY_ variable as a setting
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // which reports that it was killed
	harness.Eventually(t, "the registry", func() error {
		conn, err := net.Dial("tcp", registry)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
}

func TestReadmeWorksFromACloneAndFromARelease(t *testing.T) {
	term, r, elsewhere := openTerminal(t), readReadme(t), t.TempDir()
	testenv.NeedProgram(t, "skopeo")
	startRegistry(t)
	clone, release := filepath.Join(elsewhere, "weir"), filepath.Join(elsewhere, "release")
	term.run(`export MAKEFLAGS= CI=; git clone "file://$PWD" ` + clone)

	term.folder = clone
	term.run(r.try)
	term.run(r.fromClone)
	term.run(`make push EXAMPLE=shop TAG=dev ARCHES=$(go env GOARCH)
		sed "s|local.test|$REGISTRY|" examples/shop/shop.yaml >../shop.yaml`)
	r.meshShop(term, "go run ./cmd/weir")

	// Of the clone, only the release is kept. It gets a new home and no Go, and its images have a tag that the nodes have not seen.
	term.run(fmt.Sprintf(`kubectl delete namespace shop
		helm uninstall weir -n weir-system
		kubectl delete namespace weir-system
		kubectl delete crd servicepolicies.weirmesh.io inboundpolicies.weirmesh.io
		make dist VERSION=v1.2.3 ARCHES=amd64 CLI_PLATFORMS=linux-amd64
		mv dist/1.2.3 %s
		export PATH=${PATH//$(go env GOROOT)/} HOME=%s
		mkdir -p ~/.config/containers
		printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' >~/.config/containers/registries.conf`, release, elsewhere, registry))
	must(t, os.RemoveAll(clone))
	term.folder = release
	term.run(r.fromRelease)
	r.meshShop(term, "./weir-1.2.3-linux-amd64")
}

// meshShop starts the tutorial's shop without the mesh, and then follows the README. Its catalog takes the place of search.
func (r readme) meshShop(term *terminal, weir string) {
	term.t.Helper()
	term.run(`kubectl create namespace shop
		kubectl -n shop apply -f ../shop.yaml
		kubectl -n shop rollout status deployment`)
	term.run(r.mesh)
	for _, policy := range []string{r.servicePolicy, r.inboundPolicy} {
		term.run("kubectl apply -f - <<END\n" + strings.ReplaceAll(policy, "search", "catalog") + "END")
	}
	term.run("kubectl -n shop wait --for condition=Accepted servicepolicy/catalog inboundpolicy/catalog")
	repeatUntilShown(term, step{"kubectl -n shop logs deploy/storefront --tail 1", "last 100 calls: v1=100\n"})
	repeatUntilShown(term, step{weir + " edges -n shop 2>&1 | grep -o 'deploy/catalog .* mtls'", "deploy/catalog 8080 mtls\n"})
	term.run(weir + " check")
}
