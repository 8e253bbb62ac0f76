// Package webhook answers the API server's admission requests for new pods.
package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/weirmesh/weir/internal/inject"
)

// Path is where the chart's webhooks point.
const Path = "/inject"

// refused labels the pods that have no [inject.Outcome].
const refused = "refused"

type injector struct {
	config     inject.Config
	namespaces client.Reader
	results    *prometheus.CounterVec
}

// New returns the handler of [Path]. The webhooks' selectors decide which pods
// have opted in.
func New(config inject.Config, namespaces client.Reader, metrics prometheus.Registerer) http.Handler {
	in := &injector{
		config:     config,
		namespaces: namespaces,
		results: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "weir_controller_injections_total",
			Help: "Pod admissions: injected, present, skipped or refused.",
		}, []string{"result"}),
	}
	// A rate needs a sample from before the first request.
	for _, result := range []inject.Outcome{inject.Injected, inject.Present, inject.Skipped, refused} {
		in.results.WithLabelValues(string(result))
	}
	hook := &admission.Webhook{Handler: in}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The API server would keep its connection to a replica that is stopping,
		// and does not send a review again when that closes under it.
		w.Header().Set("Connection", "close")
		hook.ServeHTTP(w, r)
	})
}

func (in *injector) Handle(ctx context.Context, request admission.Request) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("decode the pod: %w", err))
	}
	// The namespace only improves a message, so one too new for the cache is no obstacle.
	var namespace corev1.Namespace
	if err := in.namespaces.Get(ctx, types.NamespacedName{Name: request.Namespace}, &namespace); client.IgnoreNotFound(err) != nil {
		return admission.Errored(http.StatusServiceUnavailable, fmt.Errorf("read the namespace: %w", err))
	}
	result, err := inject.Pod(&pod, &namespace, in.config)
	if err != nil {
		in.results.WithLabelValues(refused).Inc()
		return admission.Denied(err.Error())
	}
	in.results.WithLabelValues(string(result.Outcome)).Inc()
	return admission.Patched("", result.Patch...).WithWarnings(result.Warnings...)
}
