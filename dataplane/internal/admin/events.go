package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/url"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/internal/debugapi"
)

func (s *Server) serveTap(ctx context.Context, c *fasthttp.RequestCtx) {
	query, err := url.ParseQuery(string(c.URI().QueryString()))
	if err != nil {
		fail(c, fasthttp.StatusBadRequest, err.Error())
		return
	}
	filter, err := debugapi.ParseFilter(query)
	if err != nil {
		fail(c, fasthttp.StatusBadRequest, err.Error())
		return
	}
	t, err := s.proxy.Taps().Open(filter)
	if err != nil {
		fail(c, fasthttp.StatusTooManyRequests, err.Error())
		return
	}
	s.stream(c, "application/x-ndjson", func(w *bufio.Writer) error {
		defer t.Close()
		return writeEvents(ctx, t, w, w.Flush)
	})
}

// LogAccess writes a line of JSON for each exchange until ctx ends. started is
// called once none can be missed.
func (s *Server) LogAccess(ctx context.Context, to io.Writer, started func()) error {
	t, err := s.proxy.Taps().Open(debugapi.Filter{})
	started()
	if err != nil {
		return err
	}
	defer t.Close()
	if err := writeEvents(ctx, t, to, func() error { return nil }); err != nil {
		s.log.Error("The access log has stopped", "error", err)
	}
	return nil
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
