package agent

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/mesh"
)

const someList = `{"kind": "PodList", "metadata": {"resourceVersion": "7"}, "items": [
	{"metadata": {"uid": "a"}, "spec": {"initContainers": [{"name": "weir-init", "args": ["wait", "--skip-inbound-ports", "80"]}, {"name": "weir-proxy"}]},
	 "status": {"initContainerStatuses": [{"name": "weir-init", "state": {"terminated": {"exitCode": 0}}}]}},
	{"metadata": {"uid": "b"}, "spec": {"containers": [{"name": "weir-init", "args": ["wait"]}, {"name": "weir-proxy"}]}}]}`

func read(text string) (pods []*podObject, version string, err error) {
	version, err = readList(json.NewDecoder(strings.NewReader(text)), func(p *podObject) { pods = append(pods, p) })
	return pods, version, err
}

func TestListGivesItsPodsAndVersion(t *testing.T) {
	pods, version, err := read(someList)
	if err != nil || version != "7" || len(pods) != 2 {
		t.Fatalf("got %v, %q, %v", pods, version, err)
	}
	if args, ours := pods[0].agentArgs(); !ours || !slices.Equal(args, []string{mesh.SkipInboundFlag, "80"}) || !pods[0].initSucceeded() {
		t.Errorf("the injected pod is read as %+v", pods[0])
	}
	if _, ours := pods[1].agentArgs(); ours || pods[1].initSucceeded() {
		t.Errorf("the other is read as %+v", pods[1])
	}
	if _, _, err := read(`{"items": null, "metadata": {"resourceVersion": "1"}}`); err != nil {
		t.Errorf("a list of nothing gives %v", err)
	}
}

// The agent would forget the pods that it had not reached.
func TestListThatIsCutShortIsAnError(t *testing.T) {
	for length := range len(someList) {
		if _, _, err := read(someList[:length]); err == nil {
			t.Fatalf("no error for %s", someList[:length])
		}
	}
}

func FuzzReadList(f *testing.F) {
	f.Add(someList)
	f.Add(`{"items": {"a": 1}, "metadata": null}`)
	f.Fuzz(func(t *testing.T, text string) {
		pods, version, err := read(text)
		if (version == "") != (err != nil) {
			t.Errorf("got the version %q and error %v", version, err)
		}
		for _, pod := range pods {
			if _, ours := pod.agentArgs(); ours && pod.Spec.HostNetwork {
				t.Errorf("a pod on the host's network is taken: %+v", pod)
			}
		}
	})
}

//go:generate go test -vet=off -run ^TestReference$ . -update

func describeMetrics() (all []golden.Metric) {
	for _, m := range (&agent{degraded: []string{"nft_socket"}}).metrics() {
		described := golden.Metric{Name: m.name, Type: m.kind, Help: m.help}
		for labels := range m.series {
			name, _, _ := strings.Cut(strings.TrimPrefix(labels, "{"), "=")
			described.Labels = strings.Fields(name)
		}
		all = append(all, described)
	}
	return all
}

func TestMetricsMatchTheGoldenFile(t *testing.T) {
	golden.Check(t, "testdata/metrics.golden", golden.MetricLines(describeMetrics()))
}

func TestReference(t *testing.T) {
	golden.Section(t, "../../../../docs/reference/metrics.md", "agent", golden.MetricTable(describeMetrics()))
}
