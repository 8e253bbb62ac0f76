//go:build e2e && linux

package packaging

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testport"
)

const chart = "weir-" + version + ".tgz"

// A release is the output of `make dist`, in a folder outside the checkout.
type release struct{ dist, folder string }

func (r release) binary(name string) string {
	return filepath.Join(r.folder, name+"-"+version+"-"+platform)
}

func (r release) image(name string) string { return r.binary(name) + "-image.tar" }

func TestReleaseWorksOutsideTheCheckout(t *testing.T) {
	testenv.NeedProgram(t, "helm")
	dist := t.TempDir()
	r := release{dist: dist, folder: filepath.Join(dist, version)}
	output(t, makeCommand(t, "dist", "DIST="+dist, "REGISTRY=registry.example/team"))

	t.Run("binaries give the version", r.binariesGiveTheVersion)
	t.Run("the proxy relays a request", r.proxyRelaysARequest)
	t.Run("images hold the binaries", r.imagesHoldTheBinaries)
	t.Run("the chart names the images", r.chartNamesTheImages)
	t.Run("the chart holds dashboards and alerts", r.chartHoldsDashboardsAndAlerts)
	t.Run("push sends the images", r.pushSendsTheImages)
	t.Run("checksums cover every file", r.checksumsCoverEveryFile)
}

func (r release) binariesGiveTheVersion(t *testing.T) {
	for _, name := range commands {
		wantVersion(t, r.binary(name), version)
	}
}

func (r release) proxyRelaysARequest(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	defer server.Close()
	admin, err := testport.Reserve()
	must(t, err)
	listen, err := testport.Reserve()
	must(t, err)
	group := newGroup(t)
	file, err := group.WriteFile("weir.yaml", fmt.Sprintf(
		"admin: %s\nservices: [{name: web, listen: %q, endpoints: [%q], policy: {timeouts: {connect: %s}}}]",
		admin, listen, server.Listener.Addr(), proc.Patience))
	must(t, err)
	cmd := exec.Command(r.binary("weir-proxy"), "run", "--config", file)
	cmd.Dir = r.folder
	proxy, err := group.Start("weir-proxy", cmd)
	must(t, err)
	must(t, standalone.AwaitReady(t.Context(), proxy, admin))

	client := http.Client{Timeout: proc.Patience}
	reply, err := client.Get("http://" + listen.String())
	must(t, err)
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || string(body) != "hello" {
		t.Errorf("got %s with %q, %v", reply.Status, body, err)
	}
}

// manifest is what an image's tarball says of itself.
type manifest struct {
	Config           string // the digest of its configuration, which covers its files
	RepoTags, Layers []string
}

func (r release) unpack(t *testing.T, image string) (folder string, m manifest) {
	t.Helper()
	folder = t.TempDir()
	output(t, command(t, folder, "tar", "-xf", r.image(image)))
	var manifests [1]manifest
	must(t, json.Unmarshal([]byte(read(t, folder, "manifest.json")), &manifests))
	return folder, manifests[0]
}

func (r release) imagesHoldTheBinaries(t *testing.T) {
	for _, image := range images {
		folder, m := r.unpack(t, image)
		for _, layer := range m.Layers {
			output(t, command(t, folder, "tar", "-xzf", layer))
		}
		if read(t, folder, "usr/local/bin", image) != read(t, r.binary(image)) {
			t.Errorf("the image %s holds another build", image)
		}
	}
}

func (r release) render(t *testing.T, values string) string {
	t.Helper()
	flags := []string{chart, "--kube-version", "1.34.0", "--namespace", "weir-system", "--set", "image.registry=registry.example/team," + values}
	output(t, command(t, r.folder, "helm", append([]string{"lint", "--strict"}, flags...)...))
	return output(t, command(t, r.folder, "helm", append([]string{"template", "weir"}, flags...)...))
}

func (r release) chartNamesTheImages(t *testing.T) {
	var metadata struct{ Version, AppVersion string }
	must(t, yaml.Unmarshal([]byte(output(t, command(t, r.folder, "helm", "show", "chart", chart))), &metadata))
	if metadata.Version != version || metadata.AppVersion != version {
		t.Errorf("the chart has %+v, want %s", metadata, version)
	}
	named := regexp.MustCompile(`registry\.example/[^"\s]+`).FindAllString(r.render(t, ""), -1)
	for _, image := range images {
		if _, m := r.unpack(t, image); len(m.RepoTags) != 1 || !slices.Contains(named, m.RepoTags[0]) {
			t.Errorf("an image is tagged %v, and the chart names %v", m.RepoTags, named)
		}
	}
}

func (r release) chartHoldsDashboardsAndAlerts(t *testing.T) {
	rendered := r.render(t, "metrics.dashboards.enabled=true,metrics.prometheusRule.enabled=true")
	files := map[string]string{}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var object struct{ Data map[string]string }
		must(t, yaml.Unmarshal([]byte(document), &object))
		maps.Copy(files, object.Data)
	}
	dashboards, err := filepath.Glob(checkout + "/charts/weir/dashboards/*.json")
	must(t, err)
	alerts := regexp.MustCompile(`alert: \w+\n`).FindAllString(read(t, checkout, "charts/weir/alerts.yaml"), -1)
	if len(dashboards) == 0 || len(alerts) == 0 {
		t.Fatalf("the checkout has %d dashboards and %d alerts", len(dashboards), len(alerts))
	}
	for _, path := range dashboards {
		if name := filepath.Base(path); strings.TrimSpace(files[name]) != strings.TrimSpace(read(t, path)) {
			t.Errorf("%s is missing or differs", name)
		}
	}
	for _, alert := range alerts {
		if !strings.Contains(rendered, alert) {
			t.Errorf("%q is missing", alert)
		}
	}
}

func (r release) checksumsCoverEveryFile(t *testing.T) {
	verified := output(t, command(t, r.folder, "sha256sum", "--check", "--strict", "SHA256SUMS"))
	files, err := os.ReadDir(r.folder)
	must(t, err)
	for _, file := range files {
		if name := file.Name(); name != "SHA256SUMS" && !strings.Contains(verified, name+": OK\n") {
			t.Errorf("%s has no checksum", name)
		}
	}
}

func TestUnusableSettingsStopARelease(t *testing.T) {
	for setting, cause := range map[string]string{"VERSION=nightly": "must be SemVer", "TAG=v1": "set VERSION, not TAG"} {
		dist := filepath.Join(t.TempDir(), "dist")
		wantRefusal(t, makeCommand(t, "dist", "DIST="+dist, setting), cause)
		if _, err := os.Stat(dist); err == nil {
			t.Errorf("%s was refused only after a build", setting)
		}
	}
}
