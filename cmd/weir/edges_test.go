package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// forwardTo plays the API server's port-forward, to sidecars that give fixed replies, by their pods' names.
func forwardTo(replies map[string]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, ok := replies[path.Base(path.Dir(r.URL.Path))]
		if !ok || r.Method != http.MethodPost {
			http.NotFound(w, r)
			return
		}
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
			go func() {
				<-accepted
				defer stream.Close()
				if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
					_, _ = http.ReadRequest(bufio.NewReader(stream))
					_, _ = io.WriteString(stream, "HTTP/1.0 "+reply)
				}
			}()
			return nil
		})
		<-conn.CloseChan()
	}
}

func TestEdgesSaysWhatItCouldNotLearn(t *testing.T) {
	pod := func(name, status string) string {
		return fmt.Sprintf(`{"metadata": {"namespace": "shop", "name": %q, "labels": {"app": %[1]q}},
			"spec": {"initContainers": [{"name": "weir-init"}, {"name": "weir-proxy"}]}, "status": {%s}}`, name, status)
	}
	const (
		running = `"phase": "Running"`
		clock   = "200 OK\r\n\r\n" + `{"since": "2026-03-02T11:50:00Z", "now": "2026-03-02T12:00:00Z", `
		seen    = `"connections": 1, "lastSeen": "2026-03-02T11:59:00Z"`
		secured = clock + `"inbound": [{"port": 80, "secured": true, "caller": {"namespace": "ops", "account": "probe"}, ` + seen + `}]}`
		plain   = clock + `"inbound": [{"port": 80, "address": "10.0.0.7", ` + seen + `}]}`
		lossy   = clock + `"unlistedInbound": {"plaintext": {` + seen + `}}}`
		old     = "404 Not Found\r\n\r\n"
	)
	for _, c := range []struct {
		flags, web string
		exitCode   int
		want       string
	}{
		{"--require-mtls", secured, 0, `ops/sa/probe +probe +pod/web +80 +mtls(?s:.*)Read 2 sidecars, watching for 10m(?s:.*)No edge that was seen is plaintext`},
		{"", plain, 0, `10.0.0.7 +- +pod/web +80 +plaintext(?s:.*)if you could list nodes, pods, services`},
		{"--require-mtls", plain, exitProblem, `weir: 10.0.0.7 calls pod/web on port 80 in plaintext`},
		{"--require-mtls --since 30s", plain, 0, `No edge`},
		{"--require-mtls --exclude 10.0.0.7", plain, 0, `No edge`},
		{"--require-mtls", lossy, exitProblem, `could not list: web`},
		{"--require-mtls", old, exitProblem, `shop/web is left out: .* keeps no edges(?s:.*)could not be read: web`},
		{"--require-mtls", "200 OK\r\n\r\n{", exitProblem, `could not be read: web`},
		{"--require-mtls wbe", plain, exitError, `is "wbe"`},
		{"-o json", old, exitProblem, `"unreadable":"its sidecar`},
		{"-o mermaid", secured, 0, `^flowchart LR`},
		{"-o dot", secured, 0, `^digraph`},
		{"-o policies", secured, exitProblem, `^\nRead 2(?s:.*)weir: pod/web gets no policy: it has been watched for only 10m`},
		{"-o policies --min-watch 10m", plain, exitProblem, `weir: pod/web gets no policy: no pod or node that could be found has 10.0.0.7`},
		{"-o policies --min-watch 10m --outside 10.0.0.0/29", plain, 0, `10.0.0.7/32(?s:.*)Warning: You may not list HTTPRoutes`},
		{"-o policies --outside 10.0.0.7", plain, exitUsage, `want a network`},
		{"-o policies --audit --exclude reprot", secured, exitError, `^weir: --exclude "reprot" names no`},
		{"--require-mtls --exclude quiet", secured, 0, `--exclude "quiet" names no`},
		{"-o policies --audit", old, exitProblem, `# WARNING: pod/web gets no policy(?s:.*)name: starting-pod-closed`},
		{"-A", secured, exitForbidden, `forbidden`},
		{"-n plain", secured, exitError, `no running pod with a sidecar in namespace plain`},
		{"-o yaml", secured, exitUsage, `want json, mermaid, dot or policies`},
		{"--audit", secured, exitUsage, `--audit needs -o policies`},
		{"-o policies --denied", secured, exitUsage, `--denied does not go with`},
		{"--require-mtls --denied", secured, exitUsage, `denied require-mtls`},
		{"--since -1h", secured, exitUsage, `not negative`},
		{"deploy/", secured, exitUsage, `want NAME, KIND/NAME`},
	} {
		serveAPI(t, forwardTo(map[string]string{"web": c.web, "starting": secured}), map[string]string{
			"/api/v1/namespaces/shop/pods": `{"items": [` + strings.Join([]string{
				pod("web", running), pod("done", `"phase": "Succeeded"`), pod("waiting", `"phase": "Pending"`),
				pod("starting", `"phase": "Pending", "initContainerStatuses": [{"name": "weir-proxy", "state": {"running": {}}}]`),
			}, ",") + `]}`,
			"/api/v1/namespaces/plain/pods": `{}`, "/apis/weirmesh.io/v1alpha1/namespaces/shop/inboundpolicies": `{}`,
			"/apis/apps/v1/namespaces/shop/deployments": `{}`, "/apis/apps/v1/namespaces/shop/statefulsets": `{}`, "/apis/apps/v1/namespaces/shop/daemonsets": `{}`,
			"/api/v1/pods": forbidden, "/api/v1/nodes": forbidden, "/api/v1/services": forbidden, "/api/v1/namespaces/shop/services": `{}`,
			"/apis/gateway.networking.k8s.io/v1/httproutes": forbidden, "/apis/gateway.networking.k8s.io/v1/namespaces/shop/httproutes": `{}`,
			"/api/v1/namespaces/weir-system/configmaps/weir-config": forbidden,
		})
		got := execute(t, "", strings.Fields("weir edges "+c.flags)...)
		if got.exitCode != c.exitCode || !regexp.MustCompile(c.want).MatchString(got.stdout+got.stderr) {
			t.Errorf("%q: got %d, want %d and %s in:\n%s%s", c.flags, got.exitCode, c.exitCode, c.want, got.stdout, got.stderr)
		}
	}
}
