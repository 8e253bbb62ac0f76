package admin

import (
	"context"
	"io"
	"sync"

	"github.com/valyala/fasthttp"
)

// scrape answers in the text format, which every scraper reads. The other formats
// would be resident in every pod, and a gzip writer takes most of a megabyte.
func (s *Server) scrape(c *fasthttp.RequestCtx) {
	select {
	case s.scrapes <- struct{}{}:
	default:
		fail(c, fasthttp.StatusServiceUnavailable, "too many scrapes are in progress")
		return
	}
	body := &scrapeBody{release: sync.OnceFunc(func() { <-s.scrapes })}
	// From here the server closes the body, whether it is sent, replaced or given up.
	c.SetBodyStream(body, 0)
	var err error
	if body.text.sections, err = s.gather(); err != nil {
		fail(c, fasthttp.StatusInternalServerError, err.Error())
		return
	}
	body.left = body.text.size()
	c.Response.Header.SetContentLength(body.left)
	c.SetContentType(expositionType)
}

// gather copies every figure, so a slow scraper holds up no loop, and the text's length is known.
func (s *Server) gather() ([]section, error) {
	ctx, cancel := context.WithTimeout(context.Background(), loopTimeout)
	defer cancel()
	snapshot, err := s.proxy.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	sections := []section{
		single(runtimeMetrics, readRuntime()), single(proxyMetrics, s.proxyFigures(snapshot)), trafficSection(snapshot),
		routeSection(snapshot),
	}
	sections = append(sections, callerSection(snapshot.Callers), workloadSection(s.proxy.Identity().Self()))
	// Where there is no /proc, the rest is still of use.
	if process, err := readProcess(); err == nil {
		sections = append(sections, single(processMetrics, process))
	} else {
		s.log.Debug("The process's metrics are left out", "error", err)
	}
	if d := s.discovery.Load(); d != nil {
		sections = append(sections, single(discoveryMetrics, d.figures()))
	}
	if queue := s.spans.Load(); queue != nil {
		sections = append(sections, single(spanMetrics, queue.Counts()))
	}
	if s.exportsEndpoints.Load() {
		services, err := s.proxy.DescribeEndpoints(ctx)
		if err != nil {
			return nil, err
		}
		sections = append(sections, endpointSection(services))
	}
	return sections, nil
}

// scrapeBody holds one of the places for scrapes for as long as it needs its figures.
type scrapeBody struct {
	text    exposition
	left    int
	release func()
}

// Read gives up the place before the last bytes are sent, so a scraper that has them finds it free.
func (b *scrapeBody) Read(p []byte) (int, error) {
	n, err := b.text.Read(p)
	b.left -= n
	if b.left == 0 {
		b.release()
	}
	return n, err
}

// WriteTo spares the 32 KiB that a socket's ReadFrom would allocate. The server's writer has a buffer.
func (b *scrapeBody) WriteTo(w io.Writer) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w}, struct{ io.Reader }{b}, make([]byte, 512))
}

func (b *scrapeBody) Close() error {
	b.release()
	return nil
}
