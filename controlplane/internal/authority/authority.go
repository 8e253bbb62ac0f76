package authority

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/weirmesh/weir/controlplane/internal/certs"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/watcher"
	"github.com/weirmesh/weir/controlplane/internal/writes"
	"github.com/weirmesh/weir/internal/mesh"
)

// SecretName is that of the roots. The chart grants access to it by name.
const SecretName = "weir-controller-ca"

// longestRetry is short, because pods wait for these reconcilers.
const longestRetry = 30 * time.Second

// Config describes the controller's certificates.
type Config struct {
	Namespace string        // of the Secret
	Host      string        // the name that clients dial
	Lifetime  time.Duration // of a root
}

// Authority keeps the Secret, the serving certificate and the webhooks' caBundle.
type Authority struct {
	config Config
	api    client.Client
	secret *certs.Secret
	expiry *prometheus.GaugeVec

	serving   atomic.Pointer[tls.Certificate]
	published atomic.Bool
}

// New returns an authority that has no certificate until its manager runs. It
// reports to expiry under the labels "serving" and "root".
func New(config Config, expiry *prometheus.GaugeVec) *Authority {
	return &Authority{config: config, expiry: expiry}
}

// Register adds the reconcilers to a manager. Of Secrets, webhook
// configurations and ConfigMaps, its cache must hold only Weir's own.
func (a *Authority) Register(m manager.Manager, election *leader.Election, pods *watcher.Watcher) error {
	a.api = m.GetClient()
	a.secret = &certs.Secret{
		Name:  types.NamespacedName{Namespace: a.config.Namespace, Name: SecretName},
		Cache: a.api, API: a.api, Election: election,
		Decode: decodeRoots, Encode: encodeRoots, Plan: rotation(a.config.Lifetime).Renew,
	}
	err := builder.ControllerManagedBy(m).Named("authority").WithOptions(writes.RetryWithin(longestRetry)).
		Watches(&corev1.Secret{}, writes.Again()).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, writes.Again()).
		WatchesRawSource(writes.AtStart()).
		WatchesRawSource(election.Elected(writes.Again())).
		Complete(reconcile.Func(a.reconcile))
	if err != nil {
		return err
	}
	return (&trust{api: a.api, pods: pods, secret: a.secret.Name}).register(m, election)
}

// GetCertificate returns the current serving certificate, for [tls.Config].
func (a *Authority) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if serving := a.serving.Load(); serving != nil {
		return serving, nil
	}
	return nil, errors.New("the controller has no certificate yet")
}

// Ready fails until there is a certificate that the API server trusts.
func (a *Authority) Ready(*http.Request) error {
	if !a.published.Load() {
		return errors.New("the controller's certificate is not yet published")
	}
	return nil
}

func (a *Authority) reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	now := time.Now().Round(0)
	roots, err := a.secret.Sync(ctx, now, a.interval(now))
	if err := errors.Join(err, a.adopt(ctx, roots, now)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: a.interval(now)}, nil
}

func (a *Authority) interval(now time.Time) time.Duration {
	var left time.Duration
	if serving := a.serving.Load(); serving != nil {
		left = serving.Leaf.NotAfter.Sub(now)
	}
	return checkInterval(a.config.Lifetime, left)
}

// checkInterval is short, because timers stand still while a machine sleeps. It
// heeds what is left of the serving certificate too, whose root may have been
// made with a shorter lifetime.
func checkInterval(lifetime, left time.Duration) time.Duration {
	return max(time.Second, min(time.Minute, lifetime/20, left/4))
}

// adopt serves with roots that are stored, and publishes them. With none that can
// sign, it changes nothing.
func (a *Authority) adopt(ctx context.Context, roots certs.Roots, now time.Time) error {
	signer := roots.Signer(now)
	if signer == nil {
		return nil
	}
	if !a.servesWith(signer) {
		next, err := issueServing(signer, a.config.Host, now)
		if err != nil {
			return fmt.Errorf("issue the serving certificate: %w", err)
		}
		a.serving.Store(&next)
		a.expiry.WithLabelValues("serving").Set(float64(next.Leaf.NotAfter.Unix()))
		log.FromContext(ctx).Info("issued a serving certificate", "expires", next.Leaf.NotAfter)
	}
	a.expiry.WithLabelValues("root").Set(float64(roots[len(roots)-1].Leaf.NotAfter.Unix()))
	switch err := a.syncWebhooks(ctx, roots.Bundle()); {
	case err == nil:
		a.published.Store(true)
	case !writes.LostRace(err):
		return fmt.Errorf("set the caBundle of %s: %w", mesh.Webhook, err)
	}
	return nil
}

// servesWith reports whether the serving certificate is signed by a root, and lasts as long as that.
func (a *Authority) servesWith(root *certs.Root) bool {
	serving := a.serving.Load()
	return serving != nil && serving.Leaf.CheckSignatureFrom(root.Leaf) == nil && serving.Leaf.NotAfter.Equal(root.Leaf.NotAfter)
}

// syncWebhooks writes caBundle alone: every other field is the chart's.
// Without the configuration there is no injection, but discovery goes on.
func (a *Authority) syncWebhooks(ctx context.Context, bundle []byte) error {
	var stored admissionv1.MutatingWebhookConfiguration
	if err := a.api.Get(ctx, types.NamespacedName{Name: mesh.Webhook}, &stored); err != nil {
		return client.IgnoreNotFound(err)
	}
	wanted, changed := stored.DeepCopy(), false
	for i := range wanted.Webhooks {
		config := &wanted.Webhooks[i].ClientConfig
		changed = changed || !bytes.Equal(config.CABundle, bundle)
		config.CABundle = bundle
	}
	if !changed {
		return nil
	}
	return a.api.Patch(ctx, wanted, client.StrategicMergeFrom(&stored, client.MergeFromWithOptimisticLock{}))
}
