//go:build linux

package main

import (
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/bench/internal/pattern"
	"github.com/weirmesh/weir/e2e/internal/caller"
)

// serveHTTP has the small reply at "/", and at "/N" that many bytes of the pattern.
// The caller sees any failure.
func serveHTTP(listener net.Listener) error {
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if size, err := strconv.ParseInt(r.URL.Path[1:], 10, 64); err == nil {
			w.Header().Set("Content-Length", r.URL.Path[1:])
			_ = pattern.Write(w, size)
			return
		}
		w.Header()[caller.IDField] = r.Header[caller.IDField]
		_, _ = io.WriteString(w, bench.Reply)
	}))
}
