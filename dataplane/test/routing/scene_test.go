package routing

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const ms = time.Millisecond

// scene is a service that has no endpoints of its own, and two backends for its rules.
type scene struct {
	*rig.Rig
	web    *rig.Listener
	v1, v2 backend
}

type backend struct {
	*rig.Listener
	pod *rig.Endpoint
}

// newScene gives both backends the policy.
func newScene(t *testing.T, policy string) *scene { return sceneOf(rig.New(t, rig.Config{}), policy) }

func sceneOf(r *rig.Rig, policy string) *scene {
	newBackend := func() backend {
		pod := r.Endpoint()
		return backend{r.Service(endpoints.ProtocolAuto, policy, pod), pod}
	}
	return &scene{Rig: r, web: r.Service(endpoints.ProtocolAuto, ""), v1: newBackend(), v2: newBackend()}
}

func under(prefix string) []endpoints.Match {
	return []endpoints.Match{{Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: prefix}}}
}

func setting(name, value string) *endpoints.HeaderChanges {
	return &endpoints.HeaderChanges{Set: []endpoints.Header{{Name: name, Value: value}}}
}

// head is that of an HTTP/2 request with more to come.
func head(id int, method, path string) string {
	return fmt.Sprintf("headers %d :method=%s :scheme=http :path=%s :authority=test", id, method, path)
}

func get(id int, path string) string { return head(id, "GET", path) + " end" }

func rpc(id int, path string) string {
	return head(id, "POST", path) + " content-type=application/grpc te=trailers"
}

func ok(id int) string { return fmt.Sprintf("headers %d :status=200 end", id) }

// hear accepts an HTTP/2 connection, and expects its first frames.
func (b backend) hear(frames ...string) *rig.H2 {
	server := b.pod.Accept().Server()
	server.Hear(frames...)
	return server
}
