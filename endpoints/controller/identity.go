package controller

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

const (
	// Validity goes by the wall clock, which timers do not follow when a machine
	// sleeps or its clock is set. So no timer is longer than clockCheck.
	clockCheck = 5 * time.Second
	// minRenewal keeps an issuer that is about to expire, or a clock that is far
	// ahead, from causing a flood of requests.
	minRenewal = 500 * time.Millisecond
)

// signFunc trades a certificate request for a chain. All are in DER.
type signFunc func(ctx context.Context, request []byte) ([][]byte, error)

// identity keeps a sidecar's credentials, from one stream to the next.
type identity struct {
	log     *slog.Logger
	now     func() time.Time
	deliver func(endpoints.Credentials)

	current endpoints.Credentials
	renewAt time.Time
}

// keep renews the certificate, and passes on the roots from trust, until ctx
// ends. Only one call may run at a time.
func (i *identity) keep(ctx context.Context, sign signFunc, trust <-chan []*x509.Certificate) {
	var failures backoff
	var pause <-chan time.Time // nil until the stream has brought its roots
	for {
		select {
		case <-ctx.Done():
			return
		case roots := <-trust:
			i.setRoots(roots)
		case <-pause:
		}
		if !i.now().Before(i.renewAt) {
			if err := i.renew(ctx, sign); err != nil {
				if ctx.Err() == nil {
					i.log.Warn("no certificate from the controller; trying again", "error", err)
				}
				pause = failures.pause()
				continue
			}
			failures = backoff{}
		}
		pause = time.After(min(clockCheck, max(minRenewal, i.renewAt.Sub(i.now()))))
	}
}

func (i *identity) setRoots(roots []*x509.Certificate) {
	if slices.EqualFunc(roots, i.current.Roots, (*x509.Certificate).Equal) {
		return
	}
	i.current.Roots = roots
	if i.current.Certificate.Leaf == nil {
		return
	}
	i.deliver(i.current)
	if !i.trusted() { // the authority has been replaced outright
		i.renewAt = time.Time{}
	}
}

// trusted reports whether one of the roots has signed the certificate's chain.
func (i *identity) trusted() bool {
	chain := i.current.Certificate.Certificate
	top, err := x509.ParseCertificate(chain[len(chain)-1])
	return err == nil && slices.ContainsFunc(i.current.Roots, func(root *x509.Certificate) bool { return top.CheckSignatureFrom(root) == nil })
}

// renew makes a new key, which never leaves memory.
func (i *identity) renew(ctx context.Context, sign signFunc) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	if err != nil {
		return err
	}
	request, err := x509.CreateCertificateRequest(cryptorand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return err
	}
	chain, err := sign(ctx, request)
	if err != nil {
		return err
	}
	if len(chain) == 0 {
		return errors.New("the reply holds no certificate")
	}
	leaf, err := x509.ParseCertificate(chain[0])
	if err != nil {
		return err
	}
	// Its life counts from now, since the start is backdated.
	now := i.now()
	life := leaf.NotAfter.Sub(now)
	if life <= 0 {
		return fmt.Errorf("it ended at %s, and this node's clock says %s", leaf.NotAfter.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	// A little early at random, so that pods that started together drift apart.
	i.renewAt = now.Add(life/2 - rand.N(life/20+1))
	i.current.Certificate = tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: leaf}
	i.deliver(i.current)
	i.log.Info("received a certificate", "expires", leaf.NotAfter)
	return nil
}
