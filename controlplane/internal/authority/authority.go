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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/weirmesh/weir/controlplane/internal/leader"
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
func (a *Authority) Register(m manager.Manager, election *leader.Election) error {
	a.api = m.GetClient()
	secret := reconcile.Request{NamespacedName: types.NamespacedName{Namespace: a.config.Namespace, Name: SecretName}}
	again := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{secret}
	})
	err := builder.ControllerManagedBy(m).Named("authority").WithOptions(writes.RetryWithin(longestRetry)).
		Watches(&corev1.Secret{}, again).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, again).
		WatchesRawSource(writes.AtStart(secret)).
		Complete(reconcile.Func(a.reconcile))
	if err != nil {
		return err
	}
	return (&trust{api: a.api, informers: m.GetCache(), secret: secret.NamespacedName}).register(m, election)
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

func (a *Authority) reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	now := time.Now()
	if err := a.sync(ctx, request.NamespacedName, now); err != nil && !writes.LostRace(err) {
		return reconcile.Result{}, err
	}
	var left time.Duration
	if serving := a.serving.Load(); serving != nil {
		left = serving.Leaf.NotAfter.Sub(now)
	}
	return reconcile.Result{RequeueAfter: checkInterval(a.config.Lifetime, left)}, nil
}

// checkInterval is short, because timers stand still while a machine sleeps. It
// heeds what is left of the serving certificate too, whose root may have been
// made with a shorter lifetime.
func checkInterval(lifetime, left time.Duration) time.Duration {
	return max(time.Second, min(time.Minute, lifetime/20, left/4))
}

func (a *Authority) sync(ctx context.Context, secret types.NamespacedName, now time.Time) error {
	current, err := a.syncSecret(ctx, secret, now)
	if err != nil {
		return fmt.Errorf("keep the Secret %s: %w", secret, err)
	}
	signer := current.signer(now)
	if serving := a.serving.Load(); serving == nil || serving.Leaf.CheckSignatureFrom(signer.Leaf) != nil || !serving.Leaf.NotAfter.Equal(signer.Leaf.NotAfter) {
		next, err := issueServing(signer, a.config.Host, now)
		if err != nil {
			return fmt.Errorf("issue the serving certificate: %w", err)
		}
		a.serving.Store(&next)
		a.expiry.WithLabelValues("serving").Set(float64(next.Leaf.NotAfter.Unix()))
		log.FromContext(ctx).Info("issued a serving certificate", "expires", next.Leaf.NotAfter)
	}
	a.expiry.WithLabelValues("root").Set(float64(current[len(current)-1].Leaf.NotAfter.Unix()))
	if err := a.syncWebhooks(ctx, current.bundle()); err != nil {
		return fmt.Errorf("set the caBundle of %s: %w", mesh.Webhook, err)
	}
	a.published.Store(true)
	return nil
}

// syncSecret returns the roots, once they are stored. It never overwrites a
// Secret that it cannot read.
func (a *Authority) syncSecret(ctx context.Context, name types.NamespacedName, now time.Time) (roots, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, Labels: writes.ManagedBy()}}
	if err := a.api.Get(ctx, name, secret); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	stored, err := parseRoots(secret.Data)
	if err != nil {
		return nil, fmt.Errorf("%w; mend it, or delete it to have a new one made", err)
	}
	current, changed, err := stored.renewed(now, a.config.Lifetime)
	if err != nil || !changed {
		return current, err
	}
	if secret.Data, err = current.data(); err != nil {
		return nil, err
	}
	if secret.ResourceVersion == "" {
		return current, a.api.Create(ctx, secret)
	}
	return current, a.api.Update(ctx, secret)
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
