package records

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const podCount = 1201 // over two pages

// pod is in the namespace "0" or "1".
func pod(n int) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint(n % 2), Name: fmt.Sprint(n), ResourceVersion: fmt.Sprint(n + 1)}}
}

// listPage fails the test for a request that the API server would answer in one piece.
func listPage(t *testing.T, options metav1.ListOptions) *corev1.PodList {
	if options.Limit == 0 || options.ResourceVersion == "0" {
		t.Errorf("the list was asked for whole: %+v", options)
	}
	n, _ := strconv.Atoi(options.Continue) // zero for the first page
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(podCount)}}
	for ; n < podCount && len(list.Items) < int(options.Limit); n++ {
		list.Items = append(list.Items, *pod(n))
	}
	if n < podCount {
		list.Continue = fmt.Sprint(n)
	}
	return list
}

type onlyInformer struct {
	cache.Informers
	informer cache.Informer
}

func (o onlyInformer) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return o.informer, nil
}

func TestPodsBecomeRecordsWhetherListedOrStreamed(t *testing.T) {
	for _, streams := range []bool{false, true} {
		t.Run(fmt.Sprint("streams=", streams), func(t *testing.T) {
			events := watch.NewFakeWithOptions(watch.FakeOptions{ChannelSize: podCount + 2})
			source := &toolscache.ListWatch{
				ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
					if streams {
						t.Error("the pods were listed, though the server streams them")
					}
					return listPage(t, options), nil
				},
				WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
					if options.SendInitialEvents != nil && !streams {
						return nil, apierrors.NewBadRequest("sendInitialEvents is forbidden")
					}
					return events, nil
				},
			}
			if streams {
				for n := range podCount {
					events.Add(pod(n))
				}
				events.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
					ResourceVersion: fmt.Sprint(podCount), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
				}})
			}
			events.Delete(pod(1))

			var r Reducer
			informer := r.NewInformer(source, &corev1.Pod{}, 0, toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc})
			deleted := make(chan string, 1)
			_, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(gone any) { deleted <- gone.(client.Object).GetName() }})
			if err != nil || informer.SetTransform(r.Transform) != nil {
				t.Fatal("the informer could not be set up: ", err)
			}
			go informer.RunWithContext(t.Context())
			if name := <-deleted; name != "1" {
				t.Errorf("the pod %s was deleted, want 1", name)
			}

			pods, err := PodsIn(t.Context(), onlyInformer{informer: informer}, "1")
			var got, want []int
			for _, p := range pods {
				n, _ := strconv.Atoi(p.Name.Name)
				got = append(got, n)
			}
			for n := 3; n < podCount; n += 2 {
				want = append(want, n)
			}
			if slices.Sort(got); err != nil || !slices.Equal(got, want) {
				t.Errorf("the namespace has the pods %v (%v), want the odd ones from 3 to %d", got, err, podCount-2)
			}
		})
	}
}
