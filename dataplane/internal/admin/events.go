package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/internal/debugapi"
)

func (s *Server) serveTap(w http.ResponseWriter, r *http.Request) {
	query, queryErr := url.ParseQuery(r.URL.RawQuery)
	filter, filterErr := debugapi.ParseFilter(query)
	if err := cmp.Or(queryErr, filterErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	t, err := s.proxy.Taps().Open(filter)
	if err != nil {
		http.Error(w, err.Error(), http.StatusTooManyRequests)
		return
	}
	defer t.Close()
	w.Header().Set("Content-Type", "application/x-ndjson")
	_ = writeEvents(r.Context(), t, w, http.NewResponseController(w).Flush) // the client has left
}

// writeEvents flushes whenever it has caught up. When ctx ends it writes what is queued.
func writeEvents(ctx context.Context, t *tap.Tap, to io.Writer, flush func() error) error {
	lines := json.NewEncoder(to)
	for {
		if err := flush(); err != nil {
			return err
		}
		select {
		case e := <-t.Events:
			if err := lines.Encode(e); err != nil {
				return err
			}
		case <-ctx.Done():
		}
		for range len(t.Events) {
			if err := lines.Encode(<-t.Events); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // that is how a tap ends
		}
	}
}
