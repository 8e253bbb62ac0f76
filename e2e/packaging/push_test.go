//go:build e2e && linux

package packaging

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"runtime"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testport"
)

const (
	user, password = "weir", "secret"
	passwordHash   = "$2y$04$weirpackagingtestsalteNaqoYBhhNs3107Cv5fi1AVT1h1GOypG"

	manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	listType     = "application/vnd.docker.distribution.manifest.list.v2+json"
)

// startRegistry runs the reference registry on loopback, behind a password, and returns its address.
func startRegistry(t *testing.T, group *proc.Group) string {
	t.Helper()
	program := testenv.NeedProgram(t, "docker-registry")
	address, err := testport.Reserve()
	must(t, err)
	users, err := group.WriteFile("htpasswd", user+":"+passwordHash+"\n")
	must(t, err)
	config, err := group.WriteFile("registry.yaml", fmt.Sprintf(`
version: 0.1
http: {addr: %q}
auth: {htpasswd: {realm: test, path: %q}}
storage: {filesystem: {rootdirectory: %q}}
`, address, users, group.Path("storage")))
	must(t, err)
	cmd := exec.Command(program, "serve", config)
	cmd.Env = []string{} // it takes every REGISTRY_ variable as a setting
	registry, err := group.Start("registry", cmd)
	must(t, err)
	must(t, registry.AwaitListening(t.Context(), address))
	return address.String()
}

func pull(t *testing.T, url, mediaType string, into any) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	request.SetBasicAuth(user, password)
	request.Header.Set("Accept", mediaType)
	reply, err := http.DefaultClient.Do(request)
	must(t, err)
	defer reply.Body.Close()
	if got := reply.Header.Get("Content-Type"); reply.StatusCode != http.StatusOK || got != mediaType {
		t.Fatalf("%s: %s, with %s", url, reply.Status, got)
	}
	must(t, json.NewDecoder(reply.Body).Decode(into))
}

func (r release) pushSendsTheImages(t *testing.T) {
	group := newGroup(t)
	host := startRegistry(t, group)
	t.Setenv("DOCKER_CONFIG", group.Path("."))
	pushWith := func(password string) *exec.Cmd {
		auth := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
		_, err := group.WriteFile("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, host, auth))
		must(t, err)
		return makeCommand(t, "push", "DIST="+r.dist, "REGISTRY="+host+"/team/")
	}
	wantRefusal(t, pushWith("wrong"), "401 Unauthorized")
	output(t, pushWith(password))

	for _, image := range images {
		url := "http://" + host + "/v2/team/" + image + "/manifests/"
		var list struct {
			Manifests []struct {
				Digest   string
				Platform struct{ OS, Architecture string }
			}
		}
		pull(t, url+version, listType, &list)
		if m := list.Manifests; len(m) != 1 || m[0].Platform.OS != "linux" || m[0].Platform.Architecture != runtime.GOARCH {
			t.Fatalf("%s lists %+v", image, m)
		}
		var pushed struct{ Config struct{ Digest string } }
		pull(t, url+list.Manifests[0].Digest, manifestType, &pushed)
		if _, released := r.unpack(t, image); pushed.Config.Digest != released.Config {
			t.Errorf("%s is %s in the registry and %s in the release", image, pushed.Config.Digest, released.Config)
		}
	}
}

// These are dry runs, so nothing would be sent if one were not refused.
func TestPushNeedsARegistry(t *testing.T) {
	for _, settings := range [][]string{nil, {"REGISTRY="}, {"REGISTRY=local.test/team"}} {
		wantRefusal(t, makeCommand(t, append(settings, "--dry-run", "push")...), "Set REGISTRY")
	}
}
