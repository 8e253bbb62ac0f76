// Package cluster reads the Kubernetes API, and reaches sidecars through it.
// It does without the generated clientset, which would double the time to
// build the CLI for each platform.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

const defaultTimeout = 20 * time.Second

// Resource is a kind of object, by its place in the API.
type Resource struct{ root, name string }

// The resources that the CLI uses.
var (
	Pods            = Resource{"/api/v1", "pods"}
	Nodes           = Resource{"/api/v1", "nodes"}
	Services        = Resource{"/api/v1", "services"}
	Namespaces      = Resource{"/api/v1", "namespaces"}
	configMaps      = Resource{"/api/v1", "configmaps"}
	Deployments     = Resource{"/apis/apps/v1", "deployments"}
	DaemonSets      = Resource{"/apis/apps/v1", "daemonsets"}
	StatefulSets    = Resource{"/apis/apps/v1", "statefulsets"}
	ReplicaSets     = Resource{"/apis/apps/v1", "replicasets"}
	Jobs            = Resource{"/apis/batch/v1", "jobs"}
	CronJobs        = Resource{"/apis/batch/v1", "cronjobs"}
	Events          = Resource{"/api/v1", "events"}
	EndpointSlices  = Resource{"/apis/discovery.k8s.io/v1", "endpointslices"}
	Webhooks        = Resource{"/apis/admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations"}
	accessReviews   = Resource{"/apis/authorization.k8s.io/v1", "selfsubjectaccessreviews"}
	ServicePolicies = Resource{"/apis/weirmesh.io/v1alpha1", "servicepolicies"}
	InboundPolicies = Resource{"/apis/weirmesh.io/v1alpha1", "inboundpolicies"}
	HTTPRoutes      = Resource{"/apis/gateway.networking.k8s.io/v1", "httproutes"}
	GRPCRoutes      = Resource{"/apis/gateway.networking.k8s.io/v1", "grpcroutes"}

	ReplicationControllers = Resource{"/api/v1", "replicationcontrollers"}
	// Version is a single object with no name.
	Version = Resource{"/version", ""}
)

func (r Resource) String() string { return r.name }

func (r Resource) path(namespace string, rest ...string) string {
	if namespace != "" {
		r.root = path.Join(r.root, "namespaces", namespace)
	}
	return path.Join(r.root, r.name, path.Join(rest...))
}

// Client is a user's access to a cluster.
type Client struct {
	// System is the namespace that Weir is installed in.
	System string

	config *rest.Config
	api    *rest.RESTClient
}

// New makes no request.
func New(config *rest.Config, system string) (*Client, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1 // callers bound their own concurrency
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	config.WarningHandler = rest.NoWarnings{}
	api, err := rest.UnversionedRESTClientFor(config)
	return &Client{System: system, config: config, api: api}, err
}

func do[T any](ctx context.Context, request *rest.Request) (*T, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	object := new(T)
	if err := json.Unmarshal(body, object); err != nil {
		return nil, fmt.Errorf("read the reply to %s: %w", request.URL(), err)
	}
	return object, nil
}

// Get reads one object.
func Get[T any](ctx context.Context, c *Client, r Resource, namespace, name string) (*T, error) {
	if problems := slices.Concat(rest.IsValidPathSegmentName(namespace), rest.IsValidPathSegmentName(name)); len(problems) > 0 {
		return nil, fmt.Errorf("%q in namespace %q: a name %s", name, namespace, problems[0])
	}
	return do[T](ctx, c.api.Get().AbsPath(r.path(namespace, name)))
}

// List reads the objects that match a label selector, in all namespaces if none is given.
func List[T any](ctx context.Context, c *Client, r Resource, namespace, selector string) (all []T, _ error) {
	type page struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []T             `json:"items"`
	}
	for next := ""; ; {
		p, err := do[page](ctx, c.api.Get().AbsPath(r.path(namespace)).Param("labelSelector", selector).Param("limit", "500").Param("continue", next))
		if err != nil {
			return nil, err
		}
		all, next = append(all, p.Items...), p.Metadata.Continue
		if next == "" {
			return all, nil
		}
	}
}

// ListWidest lists a resource in the whole cluster if the user may, else in the namespace, and else not at all.
func ListWidest[T any](ctx context.Context, c *Client, r Resource, namespace string) (_ []T, all bool, _ error) {
	objects, err := List[T](ctx, c, r, "", "")
	all = err == nil
	if apierrors.IsForbidden(err) && namespace != "" {
		objects, err = List[T](ctx, c, r, namespace, "")
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, false, fmt.Errorf("list %s: %w", r, err)
	}
	return objects, all, nil
}

// DryRun returns an object as the API server would create it. Nothing is stored.
func DryRun[T any](ctx context.Context, c *Client, r Resource, namespace string, object *T) (*T, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return do[T](ctx, c.api.Post().AbsPath(r.path(namespace)).Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", "application/json").Body(body))
}

// MayCreate asks whether the user has that right.
func (c *Client) MayCreate(ctx context.Context, what authorizationv1.ResourceAttributes) (bool, error) {
	what.Verb = "create"
	review, err := DryRun(ctx, c, accessReviews, "",
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &what}})
	return err == nil && review.Status.Allowed, err
}

func (c *Client) portForwardURL(pod *corev1.Pod) *url.URL {
	return c.api.Post().AbsPath(Pods.path(pod.Namespace, pod.Name, "portforward")).Timeout(0).URL()
}

// Settings returns what the installed webhook injects.
func (c *Client) Settings(ctx context.Context) (inject.Config, error) {
	settings, err := Get[corev1.ConfigMap](ctx, c, configMaps, c.System, "weir-config")
	if err != nil {
		return inject.Config{}, fmt.Errorf("read Weir's settings in namespace %s: %w", c.System, err)
	}
	config, err := inject.ParseConfig([]byte(settings.Data["sidecar.yaml"]), mesh.Controller+"."+c.System+".svc:"+mesh.DiscoveryPort)
	if err != nil {
		return config, fmt.Errorf("the ConfigMap %s/weir-config does not suit this release of weir: %w", c.System, err)
	}
	return config, nil
}

// Selects reports whether the chart's webhooks are called for a pod with these labels.
func (c *Client) Selects(namespace *corev1.Namespace, labels map[string]string) bool {
	if namespace.Name == metav1.NamespaceSystem || namespace.Name == c.System {
		return false
	}
	if value, labelled := labels[inject.Label]; labelled {
		return value != inject.Disabled
	}
	return namespace.Labels[inject.Label] == inject.Enabled
}

// MeshedPods returns the pods with a sidecar that are running and not being deleted.
func (c *Client) MeshedPods(ctx context.Context, namespace, selector string) ([]corev1.Pod, error) {
	pods, err := List[corev1.Pod](ctx, c, Pods, namespace, strings.TrimSuffix(inject.InjectedLabel+"=true,"+selector, ","))
	return slices.DeleteFunc(pods, func(p corev1.Pod) bool {
		return p.Status.Phase != corev1.PodRunning || p.DeletionTimestamp != nil || Sidecar(&p) == nil
	}), err
}

// Sidecar returns nil if the pod has none.
func Sidecar(pod *corev1.Pod) *corev1.Container {
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.Name == mesh.ProxyContainer {
			return c
		}
	}
	return nil
}

// Finished reports whether a pod has ended for good. It has then given up its addresses, though its status still shows them.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Name is a pod's namespace and name.
func Name(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }
