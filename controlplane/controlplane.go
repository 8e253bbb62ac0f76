// Package controlplane is Weir's controller. It injects sidecars into pods,
// pushes them the endpoints, routes and policies of the Services that they call and
// the rules for their own callers, and is their certificate authority.
// docs/internals/control-plane.md describes it.
package controlplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	webhookserver "sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/authority"
	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/controlplane/internal/discovery"
	"github.com/weirmesh/weir/controlplane/internal/identity"
	"github.com/weirmesh/weir/controlplane/internal/inbound"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/routes"
	"github.com/weirmesh/weir/controlplane/internal/watcher"
	"github.com/weirmesh/weir/controlplane/internal/webhook"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// minRootLifetime gives a new root a quarter of it, at least, to reach pods.
const minRootLifetime = time.Minute

// Config is what a controller needs to run.
type Config struct {
	Cluster *rest.Config
	// Namespace is where the chart is installed.
	Namespace string
	// SidecarFile holds the defaults of injected sidecars, as the chart writes them.
	SidecarFile string
	// PolicyFile holds the mesh-wide policy, as the chart writes it.
	PolicyFile string
	// RootLifetime is how long each root of the controller's own certificate lasts.
	RootLifetime time.Duration
	Identity     Identity
	Ports        Ports
	Log          *slog.Logger
}

// Ports are where a controller listens. Sidecars dial its Service, whose ports are fixed.
type Ports struct{ Webhook, Discovery, Metrics, Probes uint16 }

func (p Ports) validate() error {
	all := []uint16{p.Webhook, p.Discovery, p.Metrics, p.Probes}
	if sorted := slices.Sorted(slices.Values(all)); sorted[0] == 0 || len(slices.Compact(sorted)) < len(all) {
		return fmt.Errorf("the ports %+v are not valid: want four different ones above 0", p)
	}
	return nil
}

func listenAddress(port uint16) string { return fmt.Sprintf(":%d", port) }

// Identity describes sidecars' certificates.
type Identity struct {
	TrustDomain string
	// Lifetime is how long a sidecar's certificate lasts, and RootLifetime each
	// root that the controller makes for them.
	Lifetime, RootLifetime time.Duration
	// IssuerSecret, if set, names a Secret with the issuer to sign them with.
	IssuerSecret string
}

// Run serves until ctx ends. A process may call it once, because
// controller-runtime's metrics are global.
func Run(ctx context.Context, config Config) error {
	if config.RootLifetime < minRootLifetime {
		return fmt.Errorf("a root lifetime of %s is too short: want at least %s", config.RootLifetime, minRootLifetime)
	}
	if err := config.Ports.validate(); err != nil {
		return err
	}
	// The form that the API server expects of a webhook's certificate. Pods
	// complete it from their search path, whatever the cluster's domain.
	host := mesh.Controller + "." + config.Namespace + ".svc"
	sidecar, err := inject.LoadConfig(config.SidecarFile, net.JoinHostPort(host, mesh.DiscoveryPort))
	if err != nil {
		return err
	}
	meshWide, err := policy.LoadMeshWide(config.PolicyFile)
	if err != nil {
		return err
	}
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), v1alpha1.AddToScheme(kinds)); err != nil {
		return err
	}
	domain, err := spiffeid.TrustDomainFromString(config.Identity.TrustDomain)
	if err != nil {
		return fmt.Errorf("the trust domain %q is not valid: %w", config.Identity.TrustDomain, err)
	}
	expiry := newExpiryGauge(metrics.Registry)
	certificates := authority.New(authority.Config{Namespace: config.Namespace, Host: host, Lifetime: config.RootLifetime}, expiry)
	identities, err := identity.New(identity.Config{
		Namespace: config.Namespace, TrustDomain: domain, IssuerSecret: config.Identity.IssuerSecret,
		Lifetime: config.Identity.Lifetime, RootLifetime: config.Identity.RootLifetime,
	}, expiry)
	if err != nil {
		return err
	}

	m, err := manager.New(config.Cluster, manager.Options{
		Scheme:                 kinds,
		Logger:                 logr.FromSlogHandler(config.Log.Handler()),
		Cache:                  cacheOptions(config.Namespace),
		Client:                 client.Options{FieldOwner: mesh.Controller},
		Metrics:                metricsserver.Options{BindAddress: listenAddress(config.Ports.Metrics)},
		HealthProbeBindAddress: listenAddress(config.Ports.Probes),
		LivenessEndpointName:   "/live",
		ReadinessEndpointName:  "/ready",
		WebhookServer: webhookserver.NewServer(webhookserver.Options{
			Port:    int(config.Ports.Webhook),
			TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = certificates.GetCertificate }},
		}),
	})
	if err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	election, err := leader.Join(m, config.Namespace)
	if err != nil {
		return fmt.Errorf("join the leader election: %w", err)
	}
	m.GetWebhookServer().Register(webhook.Path, webhook.New(sidecar, m.GetClient(), metrics.Registry))
	addresses := catalog.New(catalog.Config{Policy: meshWide, Strict: sidecar.Strict, ClusterNetworks: sidecar.ClusterNetworks})
	objects := watcher.New(m, addresses, domain)
	err = errors.Join(
		certificates.Register(m, election, objects),
		identities.Register(m, election),
		addDiscovery(m, config.Ports.Discovery, objects, certificates, discovery.Config{
			Catalog:      addresses,
			Authenticate: discovery.ReviewTokens(m.GetClient(), config.Log),
			Signer:       identities,
			TrustDomain:  domain,
			Log:          config.Log,
		}),
		policy.KeepStatus(m, election, objects),
		inbound.KeepStatus(m, election, objects),
		routes.KeepStatus(m, election, objects),
		m.AddHealthzCheck("process", healthz.Ping),
		m.AddReadyzCheck("certificate", certificates.Ready),
		m.AddReadyzCheck("issuer", identities.Ready),
	)
	if err != nil {
		return err
	}
	return m.Start(ctx)
}

// collectSooner lets the heap grow by an eighth between collections, and not
// double, unless GOGC is set. Once the cluster is loaded the heap is large and
// makes little garbage, so that costs little CPU.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(12)
	}
}

// addDiscovery listens only once the catalog has synced, so that no sidecar is
// ever told that a Service is missing or empty because it is not loaded yet.
func addDiscovery(m manager.Manager, port uint16, objects *watcher.Watcher, certificates *authority.Authority, config discovery.Config) error {
	server := discovery.NewServer(config, metrics.Registry)
	var serving atomic.Bool
	run := func(ctx context.Context) error {
		if err := objects.Start(ctx); err != nil {
			return err
		}
		collectSooner()
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listenAddress(port))
		if err != nil {
			return err
		}
		serving.Store(true)
		config.Log.Info("serving discovery", "address", listener.Addr().String())
		return server.Serve(ctx, listener, certificates.GetCertificate)
	}
	ready := func(*http.Request) error {
		if !serving.Load() {
			return errors.New("the caches have not synced")
		}
		return nil
	}
	return errors.Join(m.Add(manager.RunnableFunc(run)), m.AddReadyzCheck("discovery", ready))
}

func newExpiryGauge(registry prometheus.Registerer) *prometheus.GaugeVec {
	return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "weir_controller_certificate_expiration_timestamp_seconds",
		Help: "When each certificate expires: the controller's serving and root, and the sidecars' workload_issuer and workload_root.",
	}, []string{"certificate"})
}
