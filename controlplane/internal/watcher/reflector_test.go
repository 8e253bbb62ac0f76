package watcher

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/catalog"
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

func reducePod(pod *corev1.Pod) *backends.Pod { return backends.NewPod(pod, spiffeid.TrustDomain{}) }

func TestPodsReachTheCatalogWhetherListedOrStreamed(t *testing.T) {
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

			c, deleted := catalog.New(catalog.Config{}), make(chan string, 1)
			err := runReflector(t.Context(), source, &corev1.Pod{}, reducePod, func(name types.NamespacedName, pod *backends.Pod) {
				c.SetPod(name, pod)
				if pod == nil {
					deleted <- name.Name
				}
			})
			if name := <-deleted; name != "1" {
				t.Errorf("the pod %s was deleted, want 1", name)
			}

			pods := c.PodsIn("1")
			var got, want []int
			for _, p := range pods {
				n, _ := strconv.Atoi(p.Name.Name)
				got = append(got, n)
			}
			for n := 3; n < podCount; n += 2 {
				want = append(want, n)
			}
			slices.Sort(got)
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("the namespace has the pods %v (%v), want the odd ones from 3 to %d", got, err, podCount-2)
			}
		})
	}
}

func TestRelistAddsWhatIsNewBeforeItRemovesWhatHasGone(t *testing.T) {
	watches, lists := make(chan *watch.FakeWatcher, 1), make(chan []corev1.Pod, 2)
	lists <- []corev1.Pod{*pod(1), *pod(2)}
	lists <- []corev1.Pod{*pod(2), *pod(4)}
	source := &toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &corev1.PodList{Items: <-lists}, nil
		},
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				return nil, apierrors.NewBadRequest("sendInitialEvents is forbidden")
			}
			events := watch.NewFake()
			watches <- events
			return events, nil
		},
	}
	changes := make(chan string, 10)
	err := runReflector(t.Context(), source, &corev1.Pod{}, reducePod, func(name types.NamespacedName, pod *backends.Pod) {
		changes <- fmt.Sprint(name.Name, " ", pod != nil)
	})
	if err != nil || len(changes) != 2 {
		t.Fatalf("the first list gave %d changes and the error %v", len(changes), err)
	}
	events := <-watches
	events.Add(pod(3))
	events.Delete(pod(1))
	events.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	for i, want := range []string{"1 true", "2 true", "3 true", "1 false", "2 true", "4 true", "3 false"} {
		if got := <-changes; got != want {
			t.Fatalf("change %d is %q, want %q", i, got, want)
		}
	}
}
