package agent

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/weirmesh/weir/internal/mesh"
)

// podObject is what the agent reads of a Pod. Nothing in Spec can change once the pod
// is on a node, whereas labels and annotations can.
type podObject struct {
	Metadata struct{ UID, Namespace, Name string }
	Spec     struct {
		HostNetwork    bool
		InitContainers []container
	}
	Status struct {
		InitContainerStatuses []containerStatus
	}
}

type container struct {
	Name            string
	Args            []string
	SecurityContext struct{ RunAsGroup int }
}

type containerStatus struct {
	Name  string
	State struct{ Terminated *struct{ ExitCode int } }
}

// agentArgs returns weir-init's flags, if the pod was injected for the agent.
func (p *podObject) agentArgs() (_ []string, ours bool) {
	containers := p.Spec.InitContainers
	i := slices.IndexFunc(containers, func(c container) bool { return c.Name == mesh.InitContainer && mesh.NeedsAgent(c.Args) })
	hasSidecar := slices.ContainsFunc(containers, func(c container) bool { return c.Name == mesh.ProxyContainer })
	if i < 0 || !hasSidecar || p.Spec.HostNetwork || p.Metadata.UID == "" {
		return nil, false
	}
	return containers[i].Args[1:], true
}

func (p *podObject) sidecarGroup() int {
	for _, c := range p.Spec.InitContainers {
		if c.Name == mesh.ProxyContainer {
			return c.SecurityContext.RunAsGroup
		}
	}
	return 0
}

func (p *podObject) initSucceeded() bool {
	return slices.ContainsFunc(p.Status.InitContainerStatuses, func(s containerStatus) bool {
		return s.Name == mesh.InitContainer && s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
	})
}

// readList reads a PodList and returns its version. It holds one pod at a time.
func readList(in *json.Decoder, use func(*podObject)) (version string, _ error) {
	if _, err := in.Token(); err != nil {
		return "", err
	}
	for in.More() {
		key, err := in.Token()
		if err != nil {
			return "", err
		}
		switch key {
		case "items":
			err = readItems(in, use)
		case "metadata":
			err = in.Decode(&struct{ ResourceVersion *string }{&version})
		default:
			err = in.Decode(new(json.RawMessage))
		}
		if err != nil {
			return "", err
		}
	}
	if _, err := in.Token(); err != nil {
		return "", err
	}
	if version == "" {
		return "", errors.New("the list has no resourceVersion")
	}
	return version, nil
}

func readItems(in *json.Decoder, use func(*podObject)) error {
	if start, err := in.Token(); err != nil || start == nil {
		return err
	}
	for in.More() {
		var object podObject
		if err := in.Decode(&object); err != nil {
			return err
		}
		use(&object)
	}
	_, err := in.Token()
	return err
}
