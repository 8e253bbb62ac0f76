package authority

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/watcher"
	"github.com/weirmesh/weir/controlplane/internal/writes"
	"github.com/weirmesh/weir/internal/inject"
)

// trust keeps the roots in a ConfigMap of each namespace that has opted in or
// has a pod with a sidecar. A copy that is no longer needed stays current.
type trust struct {
	api    client.Client
	pods   *watcher.Watcher
	secret types.NamespacedName
}

func (t *trust) register(m manager.Manager, election *leader.Election) error {
	return election.Complete(builder.ControllerManagedBy(m).Named("trust").WithOptions(writes.RetryWithin(longestRetry)).
		For(&corev1.Namespace{}).
		Watches(&corev1.ConfigMap{}, leader.ItsNamespace()).
		WatchesRawSource(t.pods.PodChanges(0, injected)).
		Watches(&corev1.Secret{}, election.EveryNamespace()), t.reconcile)
}

func (t *trust) reconcile(ctx context.Context, namespace string) error {
	err := t.sync(ctx, namespace)
	// The namespace is going or gone, or the Secret's arrival will bring us back.
	moot := apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	if err == nil || moot || writes.LostRace(err) {
		return nil
	}
	return fmt.Errorf("keep the ConfigMap %s/%s: %w", namespace, inject.TrustConfigMap, err)
}

func (t *trust) sync(ctx context.Context, namespace string) error {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: inject.TrustConfigMap, Labels: writes.ManagedBy()}}
	err := t.api.Get(ctx, client.ObjectKeyFromObject(configMap), configMap)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	exists := err == nil
	if !exists {
		if meshed, err := t.meshed(ctx, namespace); !meshed {
			return err
		}
	}

	var secret corev1.Secret
	if err := t.api.Get(ctx, t.secret, &secret); err != nil {
		return err
	}
	current, err := decodeRoots(secret.Data)
	if err != nil {
		return fmt.Errorf("read the Secret %s: %w", t.secret, err)
	}
	bundle := string(current.Bundle())
	if bundle == "" || configMap.Data[inject.TrustKey] == bundle {
		return nil
	}
	configMap.Data = map[string]string{inject.TrustKey: bundle}
	if exists {
		return t.api.Update(ctx, configMap)
	}
	return t.api.Create(ctx, configMap)
}

func (t *trust) meshed(ctx context.Context, name string) (bool, error) {
	var namespace corev1.Namespace
	if err := t.api.Get(ctx, types.NamespacedName{Name: name}, &namespace); err != nil {
		return false, err
	}
	if namespace.Labels[inject.Label] == inject.Enabled {
		return true, nil
	}
	pods, err := t.pods.PodsIn(ctx, name)
	return slices.ContainsFunc(pods, injected), err
}

func injected(pod *backends.Pod) bool {
	return pod != nil && pod.Labels.Get(inject.InjectedLabel) == "true"
}
