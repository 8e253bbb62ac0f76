package discovery

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/internal/inject"
)

const (
	// maxReviews in flight for each kind of call keeps a restart, when every sidecar
	// returns, from flooding the API server. The others wait, for at most reviewTimeout.
	maxReviews    = 16
	reviewTimeout = 10 * time.Second

	// What the API server reports of a token that is bound to a pod.
	extraPodUID  = "authentication.kubernetes.io/pod-uid"
	extraPodName = "authentication.kubernetes.io/pod-name"
	extraNode    = "authentication.kubernetes.io/node-name"
)

// turns holds a value for each review in flight.
type turns chan struct{}

// identify has a call's token reviewed when its turn comes.
func (s *Server) identify(ctx context.Context, queue turns) (caller catalog.Caller, _ error) {
	token, ok := bearerToken(ctx)
	if !ok {
		return caller, refusalf("bad_token", codes.Unauthenticated, "the call has no bearer token")
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	select {
	case queue <- struct{}{}:
		defer func() { <-queue }()
	case <-ctx.Done():
		return caller, refusalf("no_review", codes.Unavailable, "the controller is busy reviewing other tokens")
	}
	// A review runs deep, and a stream's own goroutine would keep the stack that it grew.
	var review errgroup.Group
	review.Go(func() (err error) {
		caller, err = s.config.Authenticate(ctx, token)
		return err
	})
	err := review.Wait()
	return caller, err
}

func bearerToken(ctx context.Context) (string, bool) {
	values := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(values) != 1 {
		return "", false
	}
	token, ok := strings.CutPrefix(values[0], "Bearer ")
	return token, ok && token != ""
}

// ReviewTokens authenticates with the API server. It accepts a token that is
// bound to a live pod and meant for the controller.
func ReviewTokens(api client.Writer, log *slog.Logger) Authenticate {
	return func(ctx context.Context, token string) (catalog.Caller, error) {
		review := &authenticationv1.TokenReview{
			Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{inject.TokenAudience}},
		}
		if err := api.Create(ctx, review); err != nil {
			log.Warn("could not review a sidecar's token", "error", err)
			return catalog.Caller{}, refusalf("no_review", codes.Unavailable, "the controller could not have the API server review the token")
		}
		return callerOf(&review.Status)
	}
}

func callerOf(review *authenticationv1.TokenReviewStatus) (caller catalog.Caller, _ error) {
	if !review.Authenticated {
		return caller, refusalf("bad_token", codes.Unauthenticated, "the API server refused the token: %.500s", review.Error)
	}
	// An authenticator that knows nothing of audiences passes any valid token.
	if !slices.Contains(review.Audiences, inject.TokenAudience) {
		return caller, refusalf("bad_token", codes.Unauthenticated, "the token is not for the audience %s", inject.TokenAudience)
	}
	uid, name := review.User.Extra[extraPodUID], review.User.Extra[extraPodName]
	account, isAccount := strings.CutPrefix(review.User.Username, "system:serviceaccount:")
	if len(uid) != 1 || len(name) != 1 || !isAccount {
		return caller, refusalf("bad_token", codes.Unauthenticated, "the token is not bound to a pod")
	}
	caller.Pod.Namespace, caller.Account, _ = strings.Cut(account, ":")
	caller.Pod.Name, caller.UID = name[0], uid[0]
	if node := review.User.Extra[extraNode]; len(node) == 1 {
		caller.Node = node[0]
	}
	return caller, nil
}
