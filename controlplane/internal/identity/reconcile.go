package identity

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/internal/certs"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/writes"
)

// secretName is that of the roots. The chart grants access to it by name.
const secretName = "weir-workload-ca"

// Register adds the authority's reconciler to a manager.
func (a *Authority) Register(m manager.Manager, election *leader.Election) error {
	// Timers stand still while a machine sleeps, so the wall clock is read often.
	interval := min(10*time.Second, a.config.Lifetime/16)
	b := builder.ControllerManagedBy(m).Named("identity").WithOptions(writes.RetryWithin(interval)).
		WatchesRawSource(writes.AtStart()).
		WatchesRawSource(election.Elected(writes.Again()))
	caches := map[string]client.Reader{}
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
		caches[name] = one.GetCache()
		b = b.WatchesRawSource(source.Kind[client.Object](one.GetCache(), &corev1.Secret{}, writes.Again()))
	}
	secret := &certs.Secret{
		Name:  types.NamespacedName{Namespace: a.config.Namespace, Name: secretName},
		Cache: caches[secretName], API: m.GetClient(), Election: election,
		Decode: decodeRoots, Encode: encodeRoots, Plan: a.plan,
	}
	return b.Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		now := time.Now().Round(0)
		// A fault in the operator's Secret must not let the last good roots lapse.
		suppliedErr := a.readSupplied(ctx, caches[a.config.IssuerSecret], now)
		roots, err := secret.Sync(ctx, now, interval)
		if len(roots) > 0 {
			err = errors.Join(err, a.adopt(roots, now))
		}
		if err := errors.Join(suppliedErr, err); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{RequeueAfter: interval}, nil
	}))
}

func (a *Authority) readSupplied(ctx context.Context, from client.Reader, now time.Time) error {
	if a.config.IssuerSecret == "" {
		return nil
	}
	name := types.NamespacedName{Namespace: a.config.Namespace, Name: a.config.IssuerSecret}
	var secret corev1.Secret
	var next *supplied
	err := from.Get(ctx, name, &secret)
	if err == nil {
		next, err = parseSupplied(secret.Data, now, &a.config)
	}
	if err != nil {
		return fmt.Errorf("read the issuer in the Secret %s: %w", name, err)
	}
	a.supplied = next
	return nil
}
