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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/internal/leader"
)

// The objects that the chart grants access to by name.
const (
	SecretName  = "weir-controller-ca"
	WebhookName = "weir-injector" // the MutatingWebhookConfiguration
)

// ManagedBy marks the objects that the controller makes.
func ManagedBy() map[string]string {
	return map[string]string{"app.kubernetes.io/managed-by": "weir-controller"}
}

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
	err := builder.ControllerManagedBy(m).Named("authority").WithOptions(retryPromptly()).
		Watches(&corev1.Secret{}, again).
		Watches(&admissionv1.MutatingWebhookConfiguration{}, again).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			queue.Add(secret) // there may be no object to start things off
			return nil
		})).
		Complete(reconcile.Func(a.reconcile))
	if err != nil {
		return err
	}
	return (&trust{api: a.api, informers: m.GetCache(), secret: secret.NamespacedName}).register(m, election)
}

// retryPromptly lowers the default backoff's ceiling of 17 minutes, because
// pods wait for these reconcilers.
func retryPromptly() controller.Options {
	return controller.Options{
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 30*time.Second),
	}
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
	if err := a.sync(ctx, request.NamespacedName, now); err != nil && !LostRace(err) {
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

// LostRace reports whether someone else wrote first. Their write is on its way
// to the cache, and will start another reconcile.
func LostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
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
		return fmt.Errorf("set the caBundle of %s: %w", WebhookName, err)
	}
	a.published.Store(true)
	return nil
}

// syncSecret returns the roots, once they are stored. It never overwrites a
// Secret that it cannot read.
func (a *Authority) syncSecret(ctx context.Context, name types.NamespacedName, now time.Time) (roots, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name, Labels: ManagedBy()}}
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
	if err := a.api.Get(ctx, types.NamespacedName{Name: WebhookName}, &stored); err != nil {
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
