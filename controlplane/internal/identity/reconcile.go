package identity

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/internal/writes"
)

// secretName is the ledger's. The chart grants access to it by name.
const secretName = "weir-workload-ca"

// keeper keeps an authority in step with its Secrets.
type keeper struct {
	*Authority
	api     client.Writer
	secrets map[string]client.Reader // by name
}

// Register adds the authority's reconciler to a manager.
func (a *Authority) Register(m manager.Manager) error {
	k := &keeper{Authority: a, api: m.GetClient(), secrets: map[string]client.Reader{}}
	// Timers stand still while a machine sleeps, so the wall clock is read often.
	interval := min(10*time.Second, a.config.Lifetime/16)
	again := handler.TypedEnqueueRequestsFromMapFunc(func(context.Context, *corev1.Secret) []reconcile.Request {
		return []reconcile.Request{{}}
	})
	b := builder.ControllerManagedBy(m).Named("identity").
		WithOptions(writes.RetryWithin(interval)).WatchesRawSource(writes.AtStart(reconcile.Request{}))
	for _, name := range []string{secretName, a.config.IssuerSecret} {
		if name == "" {
			continue
		}
		// RBAC allows only a watch that selects by name, and a cache has one selector for a kind.
		one, err := cluster.New(m.GetConfig(), func(o *cluster.Options) {
			o.HTTPClient = m.GetHTTPClient()
			o.Cache.DefaultNamespaces = map[string]cache.Config{a.config.Namespace: {}}
			o.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("metadata.name", name)
		})
		if err == nil {
			err = m.Add(one)
		}
		if err != nil {
			return fmt.Errorf("watch the Secret %s: %w", name, err)
		}
		k.secrets[name] = one.GetCache()
		b = b.WatchesRawSource(source.Kind(one.GetCache(), &corev1.Secret{}, again))
	}
	return b.Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		now := time.Now().Round(0)
		// A fault in the operator's Secret must not let the last good roots lapse.
		if err := errors.Join(k.readSupplied(ctx, now), k.syncLedger(ctx, now)); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: interval}, nil
	}))
}

func (k *keeper) get(ctx context.Context, name string, into *corev1.Secret) error {
	return k.secrets[name].Get(ctx, types.NamespacedName{Namespace: k.config.Namespace, Name: name}, into)
}

func (k *keeper) readSupplied(ctx context.Context, now time.Time) error {
	if k.config.IssuerSecret == "" {
		return nil
	}
	var secret corev1.Secret
	var next *supplied
	err := k.get(ctx, k.config.IssuerSecret, &secret)
	if err == nil {
		next, err = parseSupplied(secret.Data, now, &k.config)
	}
	if err != nil {
		return fmt.Errorf("read the issuer in the Secret %s/%s: %w", k.config.Namespace, k.config.IssuerSecret, err)
	}
	k.supplied = next
	return nil
}

// syncLedger never overwrites a Secret that it cannot read.
func (k *keeper) syncLedger(ctx context.Context, now time.Time) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: k.config.Namespace, Name: secretName, Labels: writes.ManagedBy()}}
	if err := k.get(ctx, secretName, secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	stored, err := parseLedger(secret.Data)
	if err != nil {
		return fmt.Errorf("read the Secret %s/%s: %w; restore it, or delete it to have a new one made", secret.Namespace, secret.Name, err)
	}
	wanted, err := k.plan(stored, now)
	if err == nil {
		err = k.store(ctx, secret, wanted)
	}
	switch {
	case err == nil:
		return k.adopt(wanted, now)
	case writes.LostRace(err):
		return nil
	default:
		return fmt.Errorf("keep the Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
}

func (k *keeper) store(ctx context.Context, secret *corev1.Secret, roots ledger) error {
	data, err := roots.data()
	if err != nil || len(roots) == 0 || maps.EqualFunc(data, secret.Data, bytes.Equal) {
		return err
	}
	secret.Data = data
	if secret.ResourceVersion == "" {
		return k.api.Create(ctx, secret)
	}
	return k.api.Update(ctx, secret)
}
