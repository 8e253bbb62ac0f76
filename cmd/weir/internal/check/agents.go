package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/mesh"
)

const agentSelector = "app.kubernetes.io/name=weir,app.kubernetes.io/component=agent"

// agentSurvey is what one look at the nodes finds besides agents that do not work.
type agentSurvey struct {
	*checker
	served                       []string // nodes
	excluded, degraded, outdated []string // problems
}

func (c *checker) agents(ctx context.Context) {
	s := &agentSurvey{checker: c}
	status := c.run(ctx, "Each node's agent is ready", Failed, s.survey,
		fmt.Sprintf("Meshed pods wait on such a node. See docs/reference/platforms.md#the-node-agent, and: kubectl -n %s describe daemonset/%s; kubectl -n %[1]s logs POD", c.System, mesh.Agent))
	c.results[len(c.results)-1].Passed = s.served
	if status == Unknown {
		return
	}
	c.run(ctx, "No Linux node is left without an agent", Warning, found(s.excluded, nil),
		"Keep meshed pods off such a node, or change the chart's agent.nodeSelector and agent.tolerations.")
	c.run(ctx, "No ready agent lacks a kernel module", Warning, found(s.degraded, nil),
		"The rules work, but tell an application less: see docs/reference/platforms.md#kernel-modules. Install the modules, and delete that node's agent pod.")
	c.run(ctx, "Each ready agent is of the installed release", Warning, found(s.outdated, nil),
		"Nodes that are down hold up the DaemonSet's rollout. Raise the chart's agent.maxUnavailable above their number.")
}

// survey leaves out nodes that are not ready, where no pod would start anyway.
func (s *agentSurvey) survey(ctx context.Context) (problems []string, _ error) {
	nodes, err := s.linuxNodes(ctx)
	if err != nil {
		return nil, err
	}
	set, err := cluster.Get[appsv1.DaemonSet](ctx, s.Client, cluster.DaemonSets, s.System, mesh.Agent)
	if apierrors.IsNotFound(err) {
		return problem("namespace %s has no DaemonSet %s: run helm upgrade to restore it", s.System, mesh.Agent)
	} else if err != nil {
		return nil, err
	}
	pods, err := cluster.List[corev1.Pod](ctx, s.Client, cluster.Pods, s.System, agentSelector)
	if err != nil {
		return nil, err
	}
	agents := map[string]*corev1.Pod{}
	for i := range pods {
		if pods[i].DeletionTimestamp == nil {
			agents[nodeOf(&pods[i])] = &pods[i]
		}
	}
	var ready []corev1.Pod
	absent := false
	for _, node := range nodes {
		switch agent, why := agents[node.Name], exclusion(&node, &set.Spec.Template.Spec); {
		case !nodeIsReady(node):
		case agent == nil && why != "":
			s.excluded = append(s.excluded, "node "+node.Name+" "+why)
		case agent == nil:
			problems, absent = append(problems, "node "+node.Name+" has no agent"), true
		case whyUnready(agent) != "":
			problems = append(problems, agentName(agent)+" "+whyUnready(agent))
		default:
			ready = append(ready, *agent)
			if image := imageOf(&agent.Spec); image != imageOf(&set.Spec.Template.Spec) {
				s.outdated = append(s.outdated, agentName(agent)+" runs "+image)
			}
		}
	}
	if absent {
		problems = append(s.refusal(ctx, set), problems...)
	}
	unhealthy, err := s.scrapeAgents(ctx, ready)
	return append(problems, unhealthy...), err
}

func imageOf(agent *corev1.PodSpec) string {
	if i := slices.IndexFunc(agent.Containers, func(c corev1.Container) bool { return c.Name == mesh.Agent }); i >= 0 {
		return agent.Containers[i].Image
	}
	return ""
}

func agentName(agent *corev1.Pod) string { return "node " + nodeOf(agent) + ": " + agent.Name }

// nodeOf also knows where a DaemonSet's pod is to go before it is scheduled.
func nodeOf(pod *corev1.Pod) string {
	if a := pod.Spec.Affinity; pod.Spec.NodeName == "" && a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				return strings.Join(field.Values, ",")
			}
		}
	}
	return pod.Spec.NodeName
}

// exclusion says why the DaemonSet is not for a node, or returns "".
func exclusion(node *corev1.Node, agent *corev1.PodSpec) string {
	if node.Labels["eks.amazonaws.com/compute-type"] == "fargate" || node.Labels["type"] == "virtual-kubelet" {
		return "cannot run a DaemonSet"
	}
	if !labels.SelectorFromSet(agent.NodeSelector).Matches(labels.Set(node.Labels)) {
		return "does not match agent.nodeSelector"
	}
	for _, taint := range node.Spec.Taints {
		tolerated := slices.ContainsFunc(agent.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, true) })
		// Kubernetes has every DaemonSet tolerate the taints of a node's state.
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			return "has the taint " + taint.ToString()
		}
	}
	return ""
}

// whyUnready quotes the termination message of an agent that has exited, which names what its kernel lacks.
func whyUnready(agent *corev1.Pod) string {
	if i := slices.IndexFunc(agent.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == mesh.Agent }); i >= 0 {
		status := agent.Status.ContainerStatuses[i]
		end, wait := status.State.Terminated, status.State.Waiting
		if wait != nil && wait.Reason == "CrashLoopBackOff" || status.State.Running != nil {
			end = status.LastTerminationState.Terminated
		}
		switch {
		case status.Ready:
			return ""
		case end != nil:
			return fmt.Sprintf("has exited (%s): %s", end.Reason, lastLine(end.Message))
		case wait != nil:
			return strings.TrimSuffix("is in "+wait.Reason+": "+wait.Message, ": ")
		}
		return "has not heard from the API server"
	}
	for _, condition := range agent.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "is not scheduled: " + condition.Message
		}
	}
	return strings.TrimSpace("has not started " + agent.Status.Message)
}

// refusal gives the latest reason that the DaemonSet could not make a pod, if events can be read.
func (s *agentSurvey) refusal(ctx context.Context, set *appsv1.DaemonSet) []string {
	events, _ := cluster.List[corev1.Event](ctx, s.Client, cluster.Events, s.System, "") // only a hint
	events = slices.DeleteFunc(events, func(e corev1.Event) bool { return e.InvolvedObject.UID != set.UID || e.Reason != "FailedCreate" })
	if len(events) == 0 {
		return nil
	}
	latest := slices.MaxFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return []string{"the DaemonSet's pod was refused: " + latest.Message}
}

// scrapeAgents reads what only a running agent knows.
func (s *agentSurvey) scrapeAgents(ctx context.Context, agents []corev1.Pod) (problems []string, unknown error) {
	metrics := make([]cluster.Metrics, len(agents))
	errs := s.Scrape(ctx, agents, func(i int, m cluster.Metrics) { metrics[i] = m })
	for i, err := range errs {
		switch agent := &agents[i]; {
		case apierrors.IsForbidden(err):
			unknown = err
		case err != nil:
			problems = append(problems, fmt.Sprintf("%s cannot be reached: %v", agentName(agent), err))
		default:
			problems = append(problems, s.readMetrics(agent, metrics[i])...)
		}
	}
	return problems, unknown
}

func (s *agentSurvey) readMetrics(agent *corev1.Pod, metrics cluster.Metrics) (problems []string) {
	for _, series := range metrics["weir_agent_kernel_module_missing"].GetMetric() {
		for _, module := range series.GetLabel() {
			s.degraded = append(s.degraded, fmt.Sprintf("node %s lacks %s", agent.Spec.NodeName, module.GetValue()))
		}
	}
	if metrics.Gauge("weir_agent_watching") == 0 {
		return []string{agentName(agent) + " has lost the API server"}
	}
	s.served = append(s.served, agent.Spec.NodeName)
	return nil
}
