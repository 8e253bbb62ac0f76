package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// serveWebhook is another product's injector: it puts init containers ahead of
// all others. The environment gives CONTAINERS as JSON, and CERT and KEY as PEM.
func serveWebhook(ctx context.Context) error {
	pair, err := tls.X509KeyPair([]byte(os.Getenv("CERT")), []byte(os.Getenv("KEY")))
	if err != nil {
		return err
	}
	var containers prepender
	if err := json.Unmarshal([]byte(os.Getenv("CONTAINERS")), &containers); err != nil {
		return err
	}
	server := &http.Server{
		Addr:              fmt.Sprintf(":%d", wire.TrafficPort),
		Handler:           containers,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{pair}},
		ReadHeaderTimeout: time.Minute,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServeTLS("", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// prepender is the containers to add.
type prepender []json.RawMessage

func (containers prepender) ServeHTTP(w http.ResponseWriter, r *http.Request) {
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
	all, _ := json.Marshal(slices.Concat(containers, review.Request.Object.Spec.InitContainers)) // each has been decoded
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/spec/initContainers", "value": %s}]`, all)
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
	}{"admission.k8s.io/v1", "AdmissionReview", response{review.Request.UID, true, "JSONPatch", patch}})
}
