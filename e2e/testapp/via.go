package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// callOn makes the call that the query "via=a&via=b" asks for: to the Service a in the pod's namespace,
// with the rest of the list. It passes trace context on, as an application with no spans of its own does.
func callOn(r *http.Request) ([]byte, error) {
	via := r.URL.Query()["via"]
	next := url.URL{Scheme: "http", Host: via[0], Path: r.URL.Path, RawQuery: url.Values{"via": via[1:]}.Encode()}
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, next.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"Traceparent", "Tracestate"} {
		request.Header[name] = r.Header[name]
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", via[0], reply.Status)
	}
	return io.ReadAll(io.LimitReader(reply.Body, maxEcho))
}
