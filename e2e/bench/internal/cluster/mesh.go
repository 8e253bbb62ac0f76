//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/inject"
)

const (
	weirNamespace     = "weir-system"
	controllerAddress = controllerHost + ":16010"
	// Where a pod finds its credentials for the API server.
	accountFolder = "/var/run/secrets/kubernetes.io/serviceaccount"
	// The sidecars' files, which their user can read.
	credentialsFolder = "/run/credentials"
	trustFile         = credentialsFolder + "/ca.crt"
)

var (
	controllerMetrics = netip.MustParseAddrPort("127.0.0.1:8080")
	controllerProbes  = netip.MustParseAddrPort("127.0.0.1:8081")
)

func writeFile(path, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}

func (c *cluster) controllerFiles(ctx context.Context) (map[string]string, error) {
	config, err := c.api.CoreV1().ConfigMaps(weirNamespace).Get(ctx, "weir-config", metav1.GetOptions{})
	return config.Data, err
}

func (c *cluster) token(ctx context.Context, namespace, account string, spec authenticationv1.TokenRequestSpec) (string, error) {
	granted, err := c.api.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	return granted.Status.Token, err
}

// startController runs weir-controller with the chart's settings and permissions,
// and returns once it is ready and trustFile holds its root.
func (c *cluster) startController(ctx context.Context) (*proc.Process, error) {
	files, err1 := c.controllerFiles(ctx)
	token, err2 := c.token(ctx, weirNamespace, "weir-controller", authenticationv1.TokenRequestSpec{})
	ca, err3 := os.ReadFile(c.caFile)
	sidecarFile, err4 := c.group.WriteFile("sidecar.yaml", files["sidecar.yaml"])
	policyFile, err5 := c.group.WriteFile("policy.yaml", files["policy.yaml"])
	err := errors.Join(err1, err2, err3, err4, err5, writeFile(accountFolder+"/token", token), writeFile(accountFolder+"/ca.crt", string(ca)))
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(bench.Built(controllerPackage), "--sidecar-config", sidecarFile, "--policy-config", policyFile)
	cmd.Env = append(os.Environ(), "KUBERNETES_SERVICE_HOST="+nodeIP, "KUBERNETES_SERVICE_PORT="+apiPort)
	controller, err := c.group.Start("weir-controller", cmd)
	if err != nil {
		return nil, err
	}
	err = await(ctx, "the controller to be ready", func() (bool, error) {
		status, _, _ := standalone.Get(ctx, controllerProbes, "/ready") // refused at first
		return status == http.StatusOK, controller.Err()
	})
	if err != nil {
		return nil, err
	}
	secret, err := c.api.CoreV1().Secrets(weirNamespace).Get(ctx, "weir-controller-ca", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	// Sidecars may be reading it.
	return controller, errors.Join(writeFile(trustFile+".new", string(secret.Data[inject.TrustKey])), os.Rename(trustFile+".new", trustFile))
}

// podToken writes the token that the kubelet would give an endpoint's sidecar,
// and returns its path.
func (c *cluster) podToken(ctx context.Context, endpoint int) (string, error) {
	service, path := endpoint/endpointsPerService, fmt.Sprint(credentialsFolder, "/token-", endpoint)
	token, err := c.token(ctx, namespaceOf(service), serviceName(service), authenticationv1.TokenRequestSpec{
		Audiences:      []string{inject.TokenAudience},
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: podName(endpoint), UID: podUID(endpoint)},
	})
	return path, errors.Join(err, writeFile(path, token))
}

// meshedPod is a network namespace with the redirect and a real sidecar.
type meshedPod struct {
	network podNetwork
	sidecar *proc.Process
}

// startSidecar runs weir-proxy as the injector would for a pod of addPods.
func (c *cluster) startSidecar(ctx context.Context, pod int) (p meshedPod, err error) {
	if p.network, err = newPodNetwork(); err != nil {
		return p, err
	}
	p.sidecar, err = c.runInjected(ctx, build{program: proxyPath}, p.network, pod)
	return p, err
}

// kubeProxyConfig has the quickest mode, and all but no pause between syncs: the
// default is a second, and zero means the default. The other zeros leave the
// machine's settings alone.
const kubeProxyConfig = `apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: %q}
hostnameOverride: node
mode: nftables
nftables: {minSyncPeriod: 1us}
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpCloseWaitTimeout: 0s, tcpEstablishedTimeout: 0s}
`

// startKubeProxy returns once it has written its rules.
func (c *cluster) startKubeProxy(ctx context.Context) error {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node"},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeIP}}},
	}
	_, err1 := c.api.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	config, err2 := c.group.WriteFile("kube-proxy.yaml", fmt.Sprintf(kubeProxyConfig, c.kubeconfig))
	if err := errors.Join(err1, err2, execute(exec.Command("nft", "flush", "ruleset"))); err != nil { // an earlier cluster's
		return err
	}
	kubeProxy, err := c.group.Start("kube-proxy", exec.Command("kube-proxy", "--config", config))
	if err != nil {
		return err
	}
	defer progress("kube-proxy has written its rules")
	return await(ctx, "kube-proxy's first sync", func() (bool, error) {
		synced, _ := standalone.Metric(ctx, netip.MustParseAddrPort("127.0.0.1:10249"), "kubeproxy_sync_proxy_rules_last_timestamp_seconds", nil) // refused at first
		return synced > 0, kubeProxy.Err()
	})
}
