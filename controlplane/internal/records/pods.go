package records

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// NewInformer is for [cache.Options]. It changes only how Pods are listed.
func (r Reducer) NewInformer(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	if _, isPod := kind.(*corev1.Pod); isPod {
		whole := toolscache.ToListerWatcherWithContext(source)
		source = &toolscache.ListWatch{
			WatchFuncWithContext: whole.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				return r.listByPage(ctx, whole)
			},
		}
	}
	return toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
}

// listByPage is for an API server that cannot stream a list. An informer would
// ask for its cached list, which comes in one piece, and hold every whole Pod
// before it transformed any. The latest list is never too old for an informer.
func (r Reducer) listByPage(ctx context.Context, source toolscache.ListerWithContext) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := source.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		pods, ok := page.(*corev1.PodList)
		if !ok {
			return nil, fmt.Errorf("a list of Pods came as a %T", page)
		}
		records := &internalversion.List{ListMeta: pods.ListMeta}
		for i := range pods.Items {
			records.Items = append(records.Items, r.pod(&pods.Items[i]))
		}
		return records, nil
	})
	pages.FullListIfExpired = false // the informer starts again instead
	list, _, err := pages.List(ctx, metav1.ListOptions{})
	return list, err
}

// PodsIn returns the pods of a namespace, in no order.
func PodsIn(ctx context.Context, informers cache.Informers, namespace string) ([]*backends.Pod, error) {
	informer, err := informers.GetInformer(ctx, &corev1.Pod{})
	if err != nil {
		return nil, err
	}
	indexed, ok := informer.(toolscache.SharedIndexInformer)
	if !ok {
		return nil, fmt.Errorf("the informer of Pods is a %T, which has no index", informer)
	}
	objects, err := indexed.GetIndexer().ByIndex(toolscache.NamespaceIndex, namespace)
	pods := make([]*backends.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*Pod).Value
	}
	return pods, err
}
