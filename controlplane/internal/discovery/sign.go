package discovery

import (
	"context"
	"crypto"
	"crypto/x509"
	"net/url"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// maxCertificateRequest fits any usual key, and none that is slow to check.
const maxCertificateRequest = 4096

// Signer is the certificate authority of sidecars. Certificates are in DER.
type Signer interface {
	// Roots returns what to trust, and a channel that is closed when that changes.
	Roots() (roots [][]byte, changed <-chan struct{})
	// Sign returns a certificate and its issuers.
	Sign(id *url.URL, workload endpoints.Workload, key crypto.PublicKey, now time.Time) ([][]byte, error)
}

// Sign implements the protocol's call for a certificate.
func (s *Server) Sign(ctx context.Context, request *discoveryv1.SignRequest) (*discoveryv1.SignResponse, error) {
	chain, err := s.sign(ctx, request.GetCertificateRequest())
	if err != nil {
		return nil, s.refuse(ctx, "certificate", err)
	}
	s.signed.Inc()
	return &discoveryv1.SignResponse{Chain: chain}, nil
}

// sign takes nothing from the request but its key.
func (s *Server) sign(ctx context.Context, der []byte) ([][]byte, error) {
	caller, err := s.identify(ctx, s.signReviews)
	if err != nil {
		return nil, err
	}
	// The API server accepts the token of a pod that has finished, until the pod is deleted.
	pod := s.config.Catalog.Pod(caller.Pod, caller.UID)
	switch {
	case pod == nil:
		return nil, refusalf("unknown_pod", codes.Unavailable, "the controller does not know the pod %s: it is gone, or very new", caller.Pod)
	case pod.Finished:
		return nil, refusalf("finished_pod", codes.PermissionDenied, "the pod %s has finished", caller.Pod)
	}
	if len(der) > maxCertificateRequest {
		return nil, refusalf("bad_request", codes.InvalidArgument, "the certificate request of the pod %s is over %d bytes", caller.Pod, maxCertificateRequest)
	}
	request, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, refusalf("bad_request", codes.InvalidArgument, "the certificate request of the pod %s is not valid: %.200q", caller.Pod, err)
	}
	identity := backends.Identity(s.config.TrustDomain, caller.Pod.Namespace, caller.Account)
	for _, name := range namesIn(request) {
		if name != identity {
			return nil, refusalf("wrong_identity", codes.PermissionDenied, "the pod %s asked to be %.200q, but its token proves %s", caller.Pod, name, identity)
		}
	}
	id, err := url.Parse(identity)
	if err != nil {
		return nil, refusalf("bad_token", codes.Unauthenticated, "the token names no service account: %v", err)
	}
	chain, err := s.config.Signer.Sign(id, pod.Workload(), request.PublicKey, time.Now().Round(0))
	if err != nil {
		return nil, refusalf("no_issuer", codes.Unavailable, "%v", err)
	}
	return chain, nil
}

func namesIn(request *x509.CertificateRequest) (names []string) {
	for _, uri := range request.URIs {
		names = append(names, uri.String())
	}
	for _, ip := range request.IPAddresses {
		names = append(names, ip.String())
	}
	return append(append(names, request.DNSNames...), request.EmailAddresses...)
}
