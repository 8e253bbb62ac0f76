package certs

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/writes"
)

// Secret holds an authority's roots. Every replica reads it, and only the leader
// writes it. It is for one goroutine.
//
// In an upgrade the leader may have other settings than a follower, such as
// another issuer, and would never store the root that the follower needs to turn
// ready or to go on signing. So a follower takes the Lease over when the leader
// has left a change undone for two checks. That includes making the Secret, which
// a leader cannot do while its own issuer is missing.
//
// That takes up to 20 s for the sidecars' roots, and 2 minutes for the controller's own.
type Secret struct {
	Name     types.NamespacedName
	Cache    client.Reader
	API      client.Writer
	Election *leader.Election
	// Decode and Encode give the layout of the Secret's data, which may be empty.
	Decode func(map[string][]byte) (Roots, error)
	Encode func(Roots) (map[string][]byte, error)
	// Plan returns what the roots should become.
	Plan func(stored Roots, now time.Time) (Roots, error)

	waitingSince time.Time // for the leader to make a change, or zero
}

// Sync is called at every interval, and when the Secret or the leader changes. It
// returns the stored roots, with or without an error. If there are none, the
// caller keeps those it has. A Secret that cannot be read is never overwritten.
func (s *Secret) Sync(ctx context.Context, now time.Time, interval time.Duration) (Roots, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name.Namespace, Name: s.Name.Name, Labels: writes.ManagedBy()}}
	if err := s.Cache.Get(ctx, s.Name, secret); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", s.Name, err)
	}
	stored, err := s.Decode(secret.Data)
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w; restore it, or delete it to have a new one made", s.Name, err)
	}
	wanted, err := s.Plan(stored, now)
	if err != nil {
		return stored, fmt.Errorf("renew the roots in the Secret %s: %w", s.Name, err)
	}
	outdated, leading := len(wanted) > 0 && !wanted.Equal(stored), s.Election.Leading()
	if outdated && !leading {
		return stored, s.awaitLeader(ctx, now, 2*interval)
	}
	s.waitingSince = time.Time{}
	if !outdated || !leading {
		return stored, nil
	}
	switch err := s.write(ctx, secret, wanted); {
	case err == nil:
		return wanted, nil
	case writes.LostRace(err):
		return nil, nil
	default:
		return nil, fmt.Errorf("write the Secret %s: %w", s.Name, err)
	}
}

func (s *Secret) awaitLeader(ctx context.Context, now time.Time, limit time.Duration) error {
	if s.waitingSince.IsZero() {
		s.waitingSince = now
	}
	if now.Sub(s.waitingSince) < limit {
		return nil
	}
	if err := s.Election.TakeOver(ctx); err != nil {
		return fmt.Errorf("take the Lease over to write the Secret %s: %w", s.Name, err)
	}
	return nil
}

func (s *Secret) write(ctx context.Context, secret *corev1.Secret, roots Roots) error {
	data, err := s.Encode(roots)
	if err != nil {
		return err
	}
	secret.Data = data
	if secret.ResourceVersion == "" {
		return s.API.Create(ctx, secret)
	}
	return s.API.Update(ctx, secret)
}
