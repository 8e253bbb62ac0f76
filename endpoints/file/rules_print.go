package file

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// writeRoutes prints a line for each match, filter and backend. Throughout this file, an
// empty text is a value that is left out.
func writeRoutes(b *strings.Builder, routes *endpoints.Routes) {
	if routes == nil {
		return
	}
	b.WriteString("    rules:\n")
	block := func(key string, items []string) {
		if len(items) > 0 {
			fmt.Fprintf(b, "        %s:\n          - %s\n", key, strings.Join(items, "\n          - "))
		}
	}
	for _, r := range routes.Rules {
		fmt.Fprintf(b, "      - name: %q\n", r.Name)
		block("matches", each(r.Matches, matchText))
		block("filters", each(r.Filters, filterText))
		block("backendRefs", each(r.Backends, backendText))
		if t := r.Timeouts; t != (endpoints.RuleTimeouts{}) {
			fmt.Fprintf(b, "        timeouts: %s\n", flow("request", optional(t.Request, time.Duration.String), "backendRequest", optional(t.BackendRequest, time.Duration.String)))
		}
		if retry := r.Retry; retry != nil {
			fmt.Fprintf(b, "        retry: %s\n", flow("codes", flowList(retry.Codes, strconv.Itoa), "attempts", optional(retry.Attempts, strconv.Itoa), "backoff", retry.Backoff.String()))
		}
	}
}

func matchText(m endpoints.Match) string {
	path, method := "", m.Method
	if m.Path.Type != "" {
		path = flow("type", string(m.Path.Type), "value", quoted(m.Path.Value))
	}
	if how := cmp.Or(m.GRPCService.Type, m.GRPCMethod.Type); how != "" {
		method = flow("type", string(how), "service", quoted(m.GRPCService.Value), "method", quoted(m.GRPCMethod.Value))
	}
	named := func(m endpoints.NamedMatch) string {
		return flow("type", string(m.Type), "name", quoted(m.Name), "value", quoted(m.Value))
	}
	return flow("path", path, "method", method, "headers", flowList(m.Headers, named), "queryParams", flowList(m.Query, named))
}

func backendText(b endpoints.RuleBackend) string {
	return flow("name", quoted(b.Service.Name), "weight", strconv.Itoa(b.Weight), "filters", flowList(b.Filters, filterText))
}

func filterText(f endpoints.Filter) string {
	switch {
	case f.RequestHeaders != nil:
		return flow("type", "RequestHeaderModifier", "requestHeaderModifier", headerChangesText(f.RequestHeaders))
	case f.ReplyHeaders != nil:
		return flow("type", "ResponseHeaderModifier", "responseHeaderModifier", headerChangesText(f.ReplyHeaders))
	case f.Redirect != nil:
		r, port := f.Redirect, ""
		if r.Port != 0 {
			port = strconv.Itoa(int(r.Port))
		}
		return flow("type", "RequestRedirect", "requestRedirect",
			flow("scheme", r.Scheme, "hostname", quoted(r.Hostname), "port", port, "path", optional(r.Path, pathChangeText), "statusCode", strconv.Itoa(r.Status)))
	case f.Rewrite != nil:
		return flow("type", "URLRewrite", "urlRewrite", flow("hostname", quoted(f.Rewrite.Hostname), "path", optional(f.Rewrite.Path, pathChangeText)))
	default:
		fraction := flow("numerator", strconv.Itoa(f.Mirror.Numerator), "denominator", strconv.Itoa(f.Mirror.Denominator))
		return flow("type", "RequestMirror", "requestMirror", flow("backendRef", flow("name", quoted(f.Mirror.Service.Name)), "fraction", fraction))
	}
}

func headerChangesText(c *endpoints.HeaderChanges) string {
	header := func(h endpoints.Header) string { return flow("name", quoted(h.Name), "value", quoted(h.Value)) }
	return flow("set", flowList(c.Set, header), "add", flowList(c.Add, header), "remove", flowList(c.Remove, quoted))
}

func pathChangeText(c endpoints.PathChange) string {
	if c.Prefix {
		return flow("type", "ReplacePrefixMatch", "replacePrefixMatch", strconv.Quote(c.Value))
	}
	return flow("type", "ReplaceFullPath", "replaceFullPath", strconv.Quote(c.Value))
}

// flow is a mapping on one line. It takes keys and values in turn.
func flow(pairs ...string) string {
	var entries []string
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			entries = append(entries, strings.Join(pair, ": "))
		}
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

func flowList[T any](items []T, text func(T) string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(each(items, text), ", ") + "]"
}

func each[T any](items []T, text func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return texts
}

func optional[T any](value *T, text func(T) string) string {
	if value == nil {
		return ""
	}
	return text(*value)
}

func quoted(text string) string {
	if text == "" {
		return ""
	}
	return strconv.Quote(text)
}
