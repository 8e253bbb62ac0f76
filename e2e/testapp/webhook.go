package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// serveWebhook is another product's injector: it puts an init container ahead of
// all others. The environment gives CONTAINER as JSON, and CERT and KEY as PEM.
func serveWebhook(ctx context.Context) error {
	pair, err := tls.X509KeyPair([]byte(os.Getenv("CERT")), []byte(os.Getenv("KEY")))
	if err != nil {
		return err
	}
	server := &http.Server{
		Addr:              fmt.Sprintf(":%d", wire.TrafficPort),
		Handler:           prepender(os.Getenv("CONTAINER")),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{pair}},
		ReadHeaderTimeout: time.Minute,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServeTLS("", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// prepender is the container to add.
type prepender string

func (container prepender) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID    string `json:"uid"`
			Object struct {
				Spec struct {
					InitContainers []json.RawMessage `json:"initContainers"`
				} `json:"spec"`
			} `json:"object"`
		} `json:"request"`
	}
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	form := `[{"op": "add", "path": "/spec/initContainers/0", "value": %s}]`
	if len(review.Request.Object.Spec.InitContainers) == 0 {
		form = `[{"op": "add", "path": "/spec/initContainers", "value": [%s]}]`
	}
	type response struct {
		UID       string `json:"uid"`
		Allowed   bool   `json:"allowed"`
		PatchType string `json:"patchType"`
		Patch     []byte `json:"patch"`
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(struct {
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Response   response `json:"response"`
	}{"admission.k8s.io/v1", "AdmissionReview", response{review.Request.UID, true, "JSONPatch", fmt.Appendf(nil, form, container)}})
}
