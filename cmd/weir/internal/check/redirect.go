package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// longWait is well above what a working agent takes, and the usual error of a clock.
const longWait = 10 * time.Second

// redirect checks whatever installs pods' rules.
func (c *checker) redirect(ctx context.Context) {
	settings, err := c.Settings(ctx)
	if err != nil {
		return // the checks of workloads report it
	}
	first := len(c.results)
	switch settings.RedirectMode {
	case inject.NodeAgent:
		c.agents(ctx)
	case inject.InitContainer:
		c.prerequisites(ctx, Warning, settings.RedirectMode)
	default: // release 0.1, whose upgrade brings the agent
		c.prerequisites(ctx, Warning, inject.NodeAgent)
	}
	// Whoever checks one namespace need have no right to look at nodes.
	if c.namespace != "" {
		c.results = append(c.results[:first], slices.DeleteFunc(c.results[first:], func(r Result) bool { return apierrors.IsForbidden(r.Err) })...)
	}
	c.redirectedPods(ctx, settings.RedirectMode)
}

// redirectedPods checks that no injected pod is left without its rules.
func (c *checker) redirectedPods(ctx context.Context, mode inject.RedirectMode) {
	pods, err := cluster.List[corev1.Pod](ctx, c.Client, cluster.Pods, c.namespace, inject.InjectedLabel+"=true")
	var ofAgent, selfInstalling workloads
	for _, pod := range pods {
		switch {
		case pod.DeletionTimestamp != nil, pod.Status.Reason != "": // stopped from outside, as by an eviction
		case !needsAgent(&pod): // a Job's pod ends with its weir-init, and still tells of its node
			selfInstalling.pods = append(selfInstalling.pods, pod)
		case !cluster.Finished(&pod):
			ofAgent.pods = append(ofAgent.pods, pod)
		}
	}
	if mode == inject.NodeAgent {
		c.run(ctx, "No pod waits for its redirect rules", Failed, found(ofAgent.each(longWaiting), err),
			"Mend that node's agent, or see its log. For a pod in a sandboxed runtime, see docs/reference/platforms.md#sandboxed-runtimes.")
	} else {
		c.run(ctx, "No pod depends on a node agent", Failed, found(ofAgent.each(func(*corev1.Pod) string { return "was injected in the mode NodeAgent" }), err),
			"With no agent, it cannot start, nor start again after a reboot. Set the chart's agent.keep until it is replaced. "+
				"A rollout replaces neither a Job's pod nor a StatefulSet's that waits: delete those.")
	}
	c.run(ctx, "No pod has failed to install its own rules", Failed, found(selfInstalling.each(failedInstall), err),
		"See docs/reference/platforms.md#kernel-modules for what the node's kernel needs.")
}

// failedInstall quotes the termination message of a weir-init of the mode InitContainer, which names what its kernel lacks.
func failedInstall(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		end := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if status.Name == mesh.InitContainer && end != nil && end.ExitCode != 0 {
			return fmt.Sprintf("on node %s: %s", pod.Spec.NodeName, lastLine(end.Message))
		}
	}
	return ""
}

func needsAgent(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == mesh.InitContainer && mesh.NeedsAgent(c.Args) })
}

func lastLine(log string) string {
	log = strings.TrimSpace(log)
	return log[strings.LastIndexByte(log, '\n')+1:]
}

func longWaiting(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		running := status.State.Running
		if status.Name != mesh.InitContainer || running == nil || time.Since(running.StartedAt.Time) < longWait {
			continue
		}
		text := fmt.Sprintf("has waited %s on node %s", time.Since(running.StartedAt.Time).Round(time.Second), pod.Spec.NodeName)
		if class := pod.Spec.RuntimeClassName; class != nil {
			text += ", with the runtime class " + *class
		}
		return text
	}
	return ""
}
