package discovery

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weirmesh/weir/controlplane/internal/catalog"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

func TestReviewsAreLimitedAndCertificatesDoNotWaitBehindStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		answer := make(chan struct{})
		s := NewServer(Config{
			Catalog: catalog.New(catalog.Config{}), Log: slog.New(slog.DiscardHandler),
			Authenticate: func(context.Context, string) (catalog.Caller, error) {
				started.Add(1)
				<-answer
				return caller, nil
			},
		}, prometheus.NewRegistry())
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "Bearer good"))
		var calls sync.WaitGroup
		defer calls.Wait()
		defer close(answer)
		for range maxReviews {
			calls.Go(func() { _, _ = s.identify(ctx, s.streamReviews) })
		}
		synctest.Wait()
		if _, err := s.identify(ctx, s.streamReviews); status.Code(err) != codes.Unavailable || started.Load() != maxReviews {
			t.Errorf("one stream too many got %v, with %d reviews started", err, started.Load())
		}
		calls.Go(func() { _, _ = s.Sign(ctx, &discoveryv1.SignRequest{}) })
		synctest.Wait()
		if started.Load() != maxReviews+1 {
			t.Error("the review for a certificate has not started")
		}
	})
}
