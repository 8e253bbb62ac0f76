package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

const (
	maxScrapes   = 16 // at once
	maxReply     = 64 << 20
	maxComplaint = 1 << 10
)

// dial does as kubectl does: WebSocket first, and SPDY if that is turned down.
func (c *Client) dial(pod *corev1.Pod) (httpstream.Connection, error) {
	target := c.portForwardURL(pod)
	modern, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, c.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	legacy := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
	conn, _, err := portforward.NewFallbackDialerForStreaming(modern, legacy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	return conn, err
}

// explain tells a refusal from other failures to dial, whose status the dialers turn into text.
func (c *Client) explain(ctx context.Context, pod *corev1.Pod, failure error) error {
	need := authorizationv1.ResourceAttributes{Namespace: pod.Namespace, Name: pod.Name, Resource: "pods", Subresource: "portforward"}
	if allowed, err := c.MayCreate(ctx, need); err == nil && !allowed {
		return apierrors.NewForbidden(corev1.Resource("pods"), pod.Name,
			fmt.Errorf("looking inside a sidecar takes the right to create pods/portforward in namespace %s", pod.Namespace))
	}
	return failure
}

// get asks a port on the pod's loopback. It opens no local port, which the
// machine's other users could use. The connection lasts until ctx ends.
func (c *Client) get(ctx context.Context, pod *corev1.Pod, port int, target string) (io.Reader, error) {
	conn, err := c.dial(pod)
	if err != nil {
		return nil, c.explain(ctx, pod, err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(headers)
	}
	complaints, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	complaints.Close() // for writing
	complaint := make(chan string, 1)
	go func() { complaint <- excerpt(complaints) }()
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(data, "GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n", target); err != nil {
		return nil, err
	}
	reply, err := http.ReadResponse(bufio.NewReader(data), nil) //nolint:bodyclose // it goes with conn
	if err != nil {
		return nil, fmt.Errorf("no answer on port %d, as when the sidecar is down or older than this tool: %w: %s", port, err, <-complaint)
	}
	if reply.StatusCode != http.StatusOK {
		return nil, &StatusError{reply.StatusCode, excerpt(reply.Body)}
	}
	return reply.Body, nil
}

// StatusError is a sidecar's answer other than 200.
type StatusError struct {
	Status int
	Text   string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the sidecar answered %d: %s", e.Status, e.Text)
}

func excerpt(from io.Reader) string {
	text, _ := io.ReadAll(io.LimitReader(from, maxComplaint)) // a part will do
	return strings.TrimSpace(string(text))
}

// Stream returns the body of a sidecar's reply, which can be read until ctx
// ends. The caller must end it. Only the wait for the reply's head has a limit.
func (c *Client) Stream(ctx context.Context, pod *corev1.Pod, port int, target string) (io.Reader, error) {
	var body io.Reader
	done := make(chan error, 1)
	go func() { // the dialers take no context
		var err error
		body, err = c.get(ctx, pod, port, target)
		done <- err
	}()
	select {
	case err := <-done:
		return body, err
	case <-time.After(c.config.Timeout):
		return nil, fmt.Errorf("no answer within %s", c.config.Timeout)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Read returns the whole body of a sidecar's reply.
func (c *Client) Read(ctx context.Context, pod *corev1.Pod, port int, target string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.config.Timeout, fmt.Errorf("no answer within %s", c.config.Timeout))
	defer cancel()
	body, err := c.Stream(ctx, pod, port, target)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(body, maxReply+1))
	if len(text) > maxReply {
		return nil, errors.New("the sidecar's reply is over 64 MiB")
	}
	return text, err
}

// Metrics is one scrape, by the metrics' names.
type Metrics map[string]*dto.MetricFamily

// ParseMetrics reads Prometheus's text format.
func ParseMetrics(text string) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(strings.NewReader(text))
}

// Gauge returns the value of a gauge with no labels, or zero if it is absent.
func (m Metrics) Gauge(name string) float64 {
	for _, series := range m[name].GetMetric() {
		return series.GetGauge().GetValue()
	}
	return 0
}

// HasCapability reports whether the sidecar states one. Those of earlier releases show none.
func (m Metrics) HasCapability(name string) bool {
	return slices.ContainsFunc(m["weir_capability"].GetMetric(), func(series *dto.Metric) bool {
		return slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == "name" && l.GetValue() == name })
	})
}
