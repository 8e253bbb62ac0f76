// Package check finds what keeps a cluster from running Weir well, and says what to do.
package check

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/mesh"
)

// Status is how a check came out.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	Unknown Status = "unknown" // it could not be made
)

// Result is the outcome of one check.
type Result struct {
	Name     string   `json:"name"`
	Status   Status   `json:"status"`
	Problems []string `json:"problems,omitempty"`
	Remedy   string   `json:"remedy,omitempty"`
	// Passed names the nodes that passed a check of each.
	Passed []string `json:"passed,omitempty"`
	// Err is why the status is Unknown.
	Err error `json:"-"`
}

// A finder returns the problems that it found, and why it could not look for more.
type finder func(context.Context) ([]string, error)

type checker struct {
	*cluster.Client
	namespace string // empty for all
	results   []Result
}

// run records a check, and returns its status.
func (c *checker) run(ctx context.Context, name string, severity Status, find finder, remedy string) Status {
	problems, err := find(ctx)
	r := Result{Name: name, Status: OK}
	switch {
	case len(problems) > 0:
		r = Result{Name: name, Status: severity, Problems: problems, Remedy: remedy}
	case apierrors.IsForbidden(err):
		r = Result{Name: name, Status: Unknown, Problems: []string{err.Error()}, Remedy: "Run this as a user who has that right.", Err: err}
	case err != nil:
		r = Result{Name: name, Status: Unknown, Problems: []string{err.Error()}, Remedy: "Put that right, and run this again.", Err: err}
	}
	c.results = append(c.results, r)
	return r.Status
}

// found is a finder for what is known already.
func found(problems []string, err error) finder {
	return func(context.Context) ([]string, error) { return problems, err }
}

func problem(format string, args ...any) ([]string, error) {
	return []string{fmt.Sprintf(format, args...)}, nil
}

// Before checks that Weir can be installed.
func Before(ctx context.Context, client *cluster.Client) []Result {
	c := &checker{Client: client}
	reachable := c.kubernetes(ctx)
	if reachable {
		c.run(ctx, "A Linux node is ready", Failed, c.linuxNode, "Add one: Weir runs only on Linux.")
		c.run(ctx, "You may install the chart", Failed, c.rights, "Install as a cluster administrator.")
		c.run(ctx, "No other namespace has Weir", Failed, c.otherInstallation, "A cluster takes one installation: upgrade that one, or uninstall it.")
		settings, _ := c.Settings(ctx) // there are none before the first installation
		c.prerequisites(ctx, Failed, settings.RedirectMode)
		c.platform(ctx)
	}
	return c.results
}

// After checks the installation, and the workloads of a namespace, or of all if none is given.
func After(ctx context.Context, client *cluster.Client, namespace string) []Result {
	c := &checker{Client: client, namespace: namespace}
	reachable := c.kubernetes(ctx)
	if !reachable {
		return c.results
	}
	status := c.run(ctx, "Weir is installed", Failed, c.installed,
		"Install the chart, or name its namespace with --weir-namespace. Before installing, run: weir check --pre")
	if status == Failed {
		return c.results
	}
	logs := fmt.Sprintf("kubectl -n %s logs deployment/%s", c.System, mesh.Controller)
	c.run(ctx, "The controller is ready", Failed, c.controller, fmt.Sprintf("See why with: kubectl -n %s describe pods; %s", c.System, logs))
	c.run(ctx, "The webhook is registered", Failed, c.webhook, "Run helm upgrade to restore it. The controller fills in caBundle; see: "+logs)
	c.redirect(ctx)
	if namespace == "" { // it looks in all namespaces
		c.platform(ctx)
	}
	c.workloads(ctx)
	return c.results
}

// kubernetes is a check itself, and reports whether the API server answers.
func (c *checker) kubernetes(ctx context.Context) bool {
	return c.run(ctx, "Kubernetes is 1.33 or later", Failed, func(ctx context.Context) ([]string, error) {
		info, err := cluster.Get[version.Info](ctx, c.Client, cluster.Version, "", "")
		if err != nil {
			return nil, err
		}
		v, err := utilversion.ParseGeneric(info.GitVersion)
		if err != nil || v.AtLeast(utilversion.MajorMinor(1, 33)) {
			return nil, err
		}
		return problem("the API server is %s", info.GitVersion)
	}, "Upgrade the cluster: Weir needs native sidecars.") != Unknown
}

func (c *checker) rights(ctx context.Context) (problems []string, _ error) {
	for _, need := range []authorizationv1.ResourceAttributes{
		{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"},
		{Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations"},
		{Group: "rbac.authorization.k8s.io", Resource: "clusterroles"},
		{Group: "rbac.authorization.k8s.io", Resource: "clusterrolebindings"},
		{Group: "scheduling.k8s.io", Resource: "priorityclasses"},
		{Group: "apps", Resource: "deployments", Namespace: c.System},
		{Group: "apps", Resource: "daemonsets", Namespace: c.System},
		{Resource: "secrets", Namespace: c.System},
	} {
		if allowed, err := c.MayCreate(ctx, need); err != nil {
			return nil, err
		} else if !allowed {
			problems = append(problems, "you may not create "+need.Resource)
		}
	}
	return problems, nil
}

func (c *checker) registration(ctx context.Context) (*admissionv1.MutatingWebhookConfiguration, error) {
	return cluster.Get[admissionv1.MutatingWebhookConfiguration](ctx, c.Client, cluster.Webhooks, "", mesh.Webhook)
}

func (c *checker) otherInstallation(ctx context.Context) ([]string, error) {
	registration, err := c.registration(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, hook := range registration.Webhooks {
		if service := hook.ClientConfig.Service; service != nil && service.Namespace != c.System {
			return problem("Weir is installed in %s", service.Namespace)
		}
	}
	return nil, nil
}

func (c *checker) installed(ctx context.Context) ([]string, error) {
	_, err := cluster.Get[metav1.PartialObjectMetadata](ctx, c.Client, cluster.Deployments, c.System, mesh.Controller)
	if !apierrors.IsNotFound(err) {
		return nil, err
	}
	elsewhere, _ := c.otherInstallation(ctx) // only a hint
	return append([]string{fmt.Sprintf("namespace %s has no Deployment %s", c.System, mesh.Controller)}, elsewhere...), nil
}

func (c *checker) controller(ctx context.Context) ([]string, error) {
	d, err := cluster.Get[appsv1.Deployment](ctx, c.Client, cluster.Deployments, c.System, mesh.Controller)
	if err != nil {
		return nil, err
	}
	if want := *d.Spec.Replicas; want == 0 {
		return problem("it is scaled to zero; first run: kubectl -n %s scale deployment/%s --replicas 2", c.System, mesh.Controller)
	} else if d.Status.ReadyReplicas < want {
		return problem("%d of %d replicas are ready", d.Status.ReadyReplicas, want)
	}
	return nil, nil
}

func (c *checker) webhook(ctx context.Context) (problems []string, _ error) {
	registration, err := c.registration(ctx)
	if apierrors.IsNotFound(err) {
		return problem("there is no MutatingWebhookConfiguration %s", mesh.Webhook)
	} else if err != nil {
		return nil, err
	}
	for _, hook := range registration.Webhooks {
		if len(hook.ClientConfig.CABundle) == 0 {
			problems = append(problems, hook.Name+" has no caBundle")
		}
	}
	return problems, nil
}
