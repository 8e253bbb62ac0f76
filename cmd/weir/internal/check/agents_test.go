package check

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
)

func TestAgentsMetricsNameItsNodeAndWhatItLacks(t *testing.T) {
	const types = "# TYPE weir_agent_watching gauge\n# TYPE weir_agent_kernel_module_missing gauge\n"
	agent := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "a"}}
	agent.Name = "agent"
	for text, want := range map[string]string{
		"weir_agent_watching 1\n": "[] [a] []",
		"weir_agent_watching 0\n": "[node a: agent has lost the API server] [] []",
		"weir_agent_watching 1\nweir_agent_kernel_module_missing{module=\"nft_socket\"} 1\n": "[] [a] [node a lacks nft_socket]",
	} {
		metrics, err := cluster.ParseMetrics(types + text)
		var s agentSurvey
		problems := s.readMetrics(agent, metrics)
		if got := fmt.Sprint(problems, s.served, s.degraded); err != nil || got != want {
			t.Errorf("%q gives %s and error %v, want %s", text, got, err, want)
		}
	}
}
