//go:build e2e

package agent

import (
	"context"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
)

// The test program runs itself in each of these roles.
const (
	roleVariable = "WEIR_TEST_ROLE"
	nodeRole     = "node"
	agentRole    = "agent"
	waiterRole   = "waiter"
)

const adminAddress = "127.0.0.1:16020"

// e2e/kernel sets these where it withholds modules.
var (
	required = flag.String("required", "", "the required modules that this kernel lacks, with commas")
	optional = flag.String("optional", "", "the same for optional ones")
)

// The main thread's network is what /proc shows as the node's, so nothing else may use that thread.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role != agentRole && role != waiterRole {
		os.Exit(m.Run())
	}
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	if role == waiterRole {
		err = dataplane.AwaitRedirect(ctx, log)
	} else if admin, listenErr := net.Listen("tcp", adminAddress); listenErr != nil {
		err = listenErr
	} else {
		err = Run(ctx, Config{Node: "here", API: API{Address: os.Args[1], Folder: os.Args[2]}, Admin: admin, Log: log})
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}

func command(role string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

// A node is new PID, network, mount and cgroup namespaces, with the test as process 1.
// So an agent sees none of the machine's processes, and nothing can leave.
type node struct {
	t           *testing.T
	cgroups     string
	agentNet    *testenv.Netns
	api         *httptest.Server
	credentials string

	mu      sync.Mutex
	token   string
	pods    []string
	changed chan struct{}
}

// onNode runs the calling test again, as a node's first process.
func onNode(t *testing.T, test func(*node)) {
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "nft")
	testenv.NeedProgram(t, "ip")
	if os.Getenv(roleVariable) != nodeRole {
		t.Parallel()
		cmd := command(nodeRole, "-test.run", "^"+t.Name()+"$", "-test.timeout", "5m", "-required", *required, "-optional", *optional)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWCGROUP, Unshareflags: unix.CLONE_NEWNS}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	must(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	n := &node{t: t, agentNet: testenv.NewNetns(t), credentials: t.TempDir(), changed: make(chan struct{})}
	output(t, "ip", "link", "set", "lo", "up")
	n.makeCgroups()
	n.serveAPI()
	test(n)
}

func output(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	must(t, err)
	return string(out)
}

func (n *node) makeCgroups() {
	mount := n.t.TempDir()
	must(n.t, unix.Mount("cgroup2", mount, "cgroup2", 0, ""))
	n.t.Cleanup(func() { must(n.t, unix.Unmount(mount, unix.MNT_DETACH)) })
	var err error
	n.cgroups, err = os.MkdirTemp(mount, "weir-test-")
	must(n.t, err)
	n.t.Cleanup(func() {
		var folders []string
		must(n.t, filepath.WalkDir(n.cgroups, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				folders = append(folders, path)
			}
			return err
		}))
		for _, folder := range slices.Backward(folders) {
			must(n.t, os.Remove(folder))
		}
	})
}

// serveAPI stands in for the API server, which the cluster tests have for real. A version is a count of pods.
func (n *node) serveAPI() {
	must(n.t, n.agentNet.Do(func() error {
		n.api = httptest.NewUnstartedServer(http.HandlerFunc(n.servePods))
		return nil
	}))
	n.api.EnableHTTP2 = true
	n.api.StartTLS()
	n.t.Cleanup(n.api.Close)
	must(n.t, os.WriteFile(filepath.Join(n.credentials, "ca.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: n.api.Certificate().Raw}), 0o600))
	n.accept("first")
	n.issue("first")
}

func (n *node) servePods(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if r.Header.Get("Authorization") != "Bearer "+n.token || !strings.HasPrefix(r.FormValue("fieldSelector"), "spec.nodeName=here,") {
		http.Error(w, "refused", http.StatusUnauthorized)
		return
	}
	if r.FormValue("watch") == "" {
		fmt.Fprintf(w, `{"metadata": {"resourceVersion": "%d"}, "items": [%s]}`, len(n.pods), strings.Join(n.pods, ","))
		return
	}
	var sent int
	_, _ = fmt.Sscan(r.FormValue("resourceVersion"), &sent)
	for r.Context().Err() == nil {
		for ; sent < len(n.pods); sent++ {
			fmt.Fprintf(w, `{"type": "ADDED", "object": %s}`, n.pods[sent])
		}
		w.(http.Flusher).Flush()
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
		n.mu.Lock()
	}
}

// accept ends any watch, and has the API server take only this token.
func (n *node) accept(token string) {
	n.mu.Lock()
	n.token = token
	n.mu.Unlock()
	n.api.CloseClientConnections()
}

func (n *node) issue(token string) {
	must(n.t, os.WriteFile(filepath.Join(n.credentials, "token"), []byte(token), 0o600))
}

// injected is the spec of a pod whose weir-init has these arguments.
func injected(args string) string {
	return `"initContainers": [{"name": "weir-init", "args": ["` + strings.ReplaceAll(args, " ", `", "`) + `"]}, {"name": "weir-proxy", "securityContext": {"runAsGroup": 58213}}]`
}

// addPod tells the agent of a pod, and returns its cgroup.
func (n *node) addPod(name, spec string) (cgroup string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	uid := fmt.Sprintf("%08d-1111-4222-8333-444455556666", len(n.pods))
	n.pods = append(n.pods, fmt.Sprintf(`{"metadata": {"namespace": "shop", "name": %q, "uid": %q, "labels": {"weirmesh.io/injected": "true"}}, "spec": {%s}}`, name, uid, spec))
	close(n.changed)
	n.changed = make(chan struct{})
	return "pod" + uid
}

type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

// start runs cmd in a network namespace, or in the node's if that is nil.
func (n *node) start(network *testenv.Netns, cmd *exec.Cmd, before func() error) *process {
	n.t.Helper()
	log, err := os.CreateTemp(n.t.TempDir(), "")
	must(n.t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if network == nil {
		must(n.t, cmd.Start())
	} else {
		must(n.t, network.Do(func() error { return errors.Join(before(), cmd.Start()) }))
	}
	p := &process{n.t, cmd, log.Name(), make(chan struct{})}
	go func() {
		_ = cmd.Wait() // exitCode tells
		close(p.ended)
	}()
	n.t.Cleanup(func() {
		p.kill()
		if n.t.Failed() {
			n.t.Logf("process %d logged:\n%s", cmd.Process.Pid, p.logged())
		}
	})
	return p
}

// chartCapabilities are those that the DaemonSet has.
var chartCapabilities = map[string]uintptr{"NET_ADMIN": unix.CAP_NET_ADMIN, "SYS_ADMIN": unix.CAP_SYS_ADMIN, "SYS_PTRACE": unix.CAP_SYS_PTRACE}

func (n *node) agentCommand() *exec.Cmd {
	return command(agentRole, n.api.Listener.Addr().String(), n.credentials)
}

// startAgent gives the agent the chart's capabilities, less any that are named.
func (n *node) startAgent(without ...string) *process {
	return n.start(n.agentNet, n.agentCommand(), func() (err error) {
		kept := map[uintptr]bool{}
		for name, capability := range chartCapabilities {
			kept[capability] = !slices.Contains(without, name)
		}
		for capability := uintptr(0); err == nil; capability++ {
			if !kept[capability] {
				err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
			}
		}
		if errors.Is(err, unix.EINVAL) { // there are no more
			return nil
		}
		return err
	})
}

// metrics scrapes the running agent.
func (n *node) metrics() string {
	var conn net.Conn
	must(n.t, n.agentNet.Do(func() (err error) {
		conn, err = net.Dial("tcp", adminAddress)
		return err
	}))
	defer conn.Close()
	fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	reply, err := io.ReadAll(conn)
	must(n.t, err)
	return string(reply)
}

func asUser(uid uint32) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
}

// startWaiter runs weir-init's code in a cgroup.
func (n *node) startWaiter(network *testenv.Netns, cgroup string, attributes *syscall.SysProcAttr) *process {
	n.t.Helper()
	path := filepath.Join(n.cgroups, "kubepods", cgroup, "container")
	must(n.t, os.MkdirAll(path, 0o755))
	cmd := command(waiterRole)
	cmd.SysProcAttr = attributes
	p := n.start(network, cmd, func() error { return nil })
	if err := os.WriteFile(filepath.Join(path, "cgroup.procs"), fmt.Append(nil, cmd.Process.Pid), 0); !errors.Is(err, unix.ESRCH) {
		must(n.t, err)
	}
	return p
}

// expectStart makes a sandbox for a pod, and returns it once the pod's weir-init has succeeded.
func (n *node) expectStart(cgroup string) *testenv.Netns {
	n.t.Helper()
	network := testenv.NewNetns(n.t)
	n.startWaiter(network, cgroup, asUser(mesh.ProxyUID)).expectExit(0)
	return network
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) expectExit(code int) {
	p.t.Helper()
	await(p.t, "a process to end", func() bool { return !p.running() })
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("it exited with %d, want %d", got, code)
	}
}

func (p *process) logged() string {
	text, err := os.ReadFile(p.log)
	must(p.t, err)
	return string(text)
}

func (p *process) awaitLog(text string) {
	p.t.Helper()
	await(p.t, "a log of "+text, func() bool { return strings.Contains(p.logged(), text) })
}
