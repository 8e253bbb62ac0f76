//go:build e2e

package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
)

func TestPodWaitsAndSaysWhyUntilAnAgentInstallsItsRules(t *testing.T) {
	onNode(t, func(n *node) {
		network := testenv.NewNetns(t)
		pod := n.addPod("web", injected("wait --skip-outbound-ports 2525 --skip-outbound-cidrs 192.0.2.0/24 --skip-inbound-ports 8443"))
		waiter, stopped := n.startWaiter(network, pod, asUser(mesh.ProxyUID)), n.startWaiter(network, pod, asUser(mesh.ProxyUID))
		waiter.awaitLog("Waiting for weir-agent")
		stopped.awaitLog("weir check")
		must(t, stopped.cmd.Process.Signal(syscall.SIGTERM))
		stopped.expectExit(1)

		agent := n.startAgent()
		waiter.expectExit(0)
		rules := network.Run("nft", "list", "ruleset")
		for _, want := range []string{"2525", "192.0.2.0/24", "8443", "skgid", "58213"} {
			if !strings.Contains(rules, want) {
				t.Errorf("the rules lack %s:\n%s", want, rules)
			}
		}
		must(t, agent.cmd.Process.Signal(syscall.SIGTERM))
		agent.expectExit(0)
	})
}

func TestAgentLeavesAloneWhatIsNotAnInjectedPodsOwnNetwork(t *testing.T) {
	onNode(t, func(n *node) {
		ours := func(name string) string { return n.addPod(name, injected("wait")) }
		own := func() *testenv.Netns { return testenv.NewNetns(t) }
		const ignored = ""
		cases := []struct {
			name, cgroup string
			network      *testenv.Netns
			complaint    string
		}{
			{"only the label", n.addPod("labelled", `"containers": []`), own(), ignored},
			{"the other mode", n.addPod("released", injected("init")), own(), ignored},
			{"no sidecar", n.addPod("half", `"initContainers": [{"name": "weir-init", "args": ["wait"]}]`), own(), ignored},
			{"hostNetwork", n.addPod("host", `"hostNetwork": true, `+injected("wait")), own(), ignored},
			{"another node's", "pod" + otherUID, own(), ignored},
			{"no pod's", "system", own(), ignored},
			{"a cgroup named for another pod", n.addPod("plain", "") + "/" + ours("named"), own(), ignored},
			{"the node's network", ours("in-node"), nil, `in-node error="its process is in the node's network`},
			{"the agent's network", ours("in-agent"), n.agentNet, `in-agent error="its process is in the agent's network`},
			{"an unknown flag", n.addPod("later", injected("wait --later 1")), own(), "may be older than the controller"},
			{"a bad list", n.addPod("bad", injected("wait --skip-inbound-ports http")), own(), "is not a port"},
			{"a long list", n.addPod("long", injected("wait --skip-outbound-ports "+strings.Repeat("1,", mesh.MaxSkipEntries+1))), own(), "more than 128"},
		}
		var waiters []*process
		for _, c := range cases {
			waiters = append(waiters, n.startWaiter(c.network, c.cgroup, asUser(mesh.ProxyUID)))
		}
		application := own()
		n.startWaiter(application, ours("other-user"), asUser(1000)).awaitLog("Waiting")
		agent := n.startAgent()
		agent.awaitLog("Watching")
		for i, c := range cases {
			waiters[i].awaitLog("Waiting")
			agent.awaitLog(c.complaint)
		}

		// None of them holds up another pod, and each of these takes a search that meets them all.
		n.expectStart(ours("first"))
		n.expectStart(ours("second"))
		agent.awaitLog("pod=shop/second")
		rules := output(t, "nft", "list", "ruleset") + application.Run("nft", "list", "ruleset")
		if installs := strings.Count(agent.logged(), "Installed"); installs != 2 || rules != "" {
			t.Errorf("there were %d installs, and the node or another user's process has:\n%s", installs, rules)
		}
		for i, c := range cases {
			if !waiters[i].running() || c.network != nil && c.network.Run("nft", "list", "ruleset") != "" {
				t.Errorf("%s: it has rules, or its process has ended", c.name)
			}
		}
	})
}

func TestAgentKeepsRulesThatAreThere(t *testing.T) {
	onNode(t, func(n *node) {
		agent, pod := n.startAgent(), n.addPod("web", injected("wait"))
		network := n.expectStart(pod)
		agent.kill()

		// With its loopback down, the namespace fails weir-init's trial.
		network.Run("nft", "add", "element", "inet", "weir", "served", "{ 4242 }")
		network.Run("ip", "link", "set", "lo", "down")
		waiter := n.startWaiter(network, pod, asUser(mesh.ProxyUID))
		n.startAgent().awaitLog("has its rules already")
		network.Run("ip", "link", "set", "lo", "up")
		waiter.expectExit(0)
		if set := network.Run("nft", "list", "set", "inet", "weir", "served"); !strings.Contains(set, "4242") {
			t.Errorf("the rules have lost their state:\n%s", set)
		}
	})
}

func TestAgentOutlastsTheAPIServerAndItsToken(t *testing.T) {
	onNode(t, func(n *node) {
		agent, pod := n.startAgent(), n.addPod("web", injected("wait"))
		n.expectStart(pod)
		n.accept("second")
		agent.awaitLog("answered 401")
		n.expectStart(pod) // a new sandbox, of which there is no news
		later := n.addPod("later", injected("wait"))
		n.issue("second")
		n.expectStart(later)
	})
}

func TestPodInAUserNamespaceGetsItsRules(t *testing.T) {
	onNode(t, func(n *node) {
		attributes, users := asUser(mesh.ProxyUID), []syscall.SysProcIDMap{{HostID: 3 * userRange, Size: userRange}}
		attributes.Cloneflags, attributes.UidMappings, attributes.GidMappings = unix.CLONE_NEWUSER|unix.CLONE_NEWNET, users, users
		attributes.GidMappingsEnableSetgroups = true
		waiter := n.startWaiter(nil, n.addPod("web", injected("wait")), attributes)
		output(t, testenv.NeedProgram(t, "nsenter"), fmt.Sprintf("-n/proc/%d/ns/net", waiter.cmd.Process.Pid), testenv.NeedProgram(t, "ip"), "link", "set", "lo", "up")
		n.startAgent()
		waiter.expectExit(0)
	})
}

func TestAgentHoldsNoNamespaceOfAPodThatItHasServed(t *testing.T) {
	onNode(t, func(n *node) {
		agent := n.startAgent()
		namespace, err := os.Stat(n.expectStart(n.addPod("web", injected("wait"))).Path())
		must(t, err)
		await(t, "the agent to let go", func() bool { return !holds(t, agent.cmd.Process.Pid, namespace) })
	})
}

func TestAgentNeedsEachOfItsPrivilegesAndNamesIt(t *testing.T) {
	onNode(t, func(n *node) {
		for capability := range chartCapabilities {
			agent := n.startAgent(capability)
			agent.expectExit(1)
			agent.awaitLog(capability)
		}
		// Without hostPID too, process 1 is in the agent's network.
		agent := n.start(nil, n.agentCommand(), nil)
		agent.expectExit(1)
		agent.awaitLog("needs hostPID, and not hostNetwork")
	})
}

func TestAgentNamesWhatItsKernelLacks(t *testing.T) {
	onNode(t, func(n *node) {
		agent := n.startAgent()
		if *required != "" {
			agent.expectExit(1)
			agent.awaitLog("the kernel lacks modules that the rules need: " + *required + "\n")
			return
		}
		n.expectStart(n.addPod("web", injected("wait")))
		var got []string
		for _, series := range regexp.MustCompile(`weir_agent_kernel_module_missing\{module="(\w+)"\} 1\n`).FindAllStringSubmatch(n.metrics(), -1) {
			got = append(got, series[1])
		}
		slices.Sort(got)
		if want := slices.Sorted(strings.SplitSeq(*optional, ",")); strings.Join(got, ",") != strings.Join(want, ",") {
			t.Errorf("the metrics name %q, want %q", got, want)
		}
	})
}

// holds reports whether a process has a thread in a namespace, or a descriptor of it.
func holds(t *testing.T, pid int, namespace os.FileInfo) bool {
	threads, threadsErr := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/ns/net", pid))
	descriptors, descriptorsErr := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must(t, errors.Join(threadsErr, descriptorsErr))
	if len(threads) == 0 {
		t.Fatal("the process has ended")
	}
	return slices.ContainsFunc(append(threads, descriptors...), func(path string) bool {
		file, err := os.Stat(path)
		return err == nil && os.SameFile(file, namespace)
	})
}
