package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// callTimeout is for all the calls of one run.
const callTimeout = 25 * time.Second

type reply struct {
	status int
	fields map[string][]string
	body   string
}

// call prints each reply, with an empty line after it. Its calls share one connection.
// It follows no redirect and repeats nothing: the first call with no reply ends it.
func call(ctx context.Context, out io.Writer, url string, args []string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	flags := flag.NewFlagSet("client", flag.ContinueOnError)
	count := flags.Int("count", 1, "how many calls to make")
	flags.StringVar(&request.Method, "method", http.MethodGet, "the HTTP method")
	flags.Func("H", "a header field, as NAME:VALUE", func(field string) error {
		name, value, found := strings.Cut(field, ":")
		switch {
		case !found:
			return errors.New("want NAME:VALUE")
		case strings.EqualFold(name, "Host"):
			request.Host = value
		default:
			request.Header[name] = append(request.Header[name], value) // the suite tests the case of names
		}
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}

	c, err := connect(request)
	if err != nil {
		return err
	}
	defer c.Close()
	for i := range *count {
		r, err := c.send(request)
		if err != nil {
			return fmt.Errorf("call %d: %w", i, err)
		}
		fmt.Fprintf(out, "StatusCode=%d\n%s", r.status, fieldLines("ResponseHeader", r.fields))
		for line := range strings.Lines(r.body) {
			fmt.Fprintf(out, "[%d body] %s\n", i, strings.TrimSuffix(line, "\n"))
		}
		fmt.Fprintln(out)
	}
	return nil
}

type connection interface {
	io.Closer
	send(*http.Request) (reply, error)
}

func connect(request *http.Request) (connection, error) {
	address := net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80"))
	switch request.URL.Scheme {
	case "http":
		conn, err := (&http.Transport{DisableCompression: true}).NewClientConn(request.Context(), "http", address)
		return httpConnection{conn}, err
	case "grpc":
		conn, err := grpc.NewClient("passthrough:///"+address,
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority(request.Host), grpc.WithDisableRetry())
		return grpcConnection{conn}, err
	default:
		return nil, fmt.Errorf("%s is neither an http nor a grpc URL", request.URL)
	}
}

type httpConnection struct{ *http.ClientConn }

func (c httpConnection) send(request *http.Request) (reply, error) {
	response, err := c.RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(body)}, err
}

type grpcConnection struct{ *grpc.ClientConn }

// send has a reply only for a call that ended with OK, which the suite takes as 200.
func (c grpcConnection) send(request *http.Request) (reply, error) {
	sent := metadata.MD{}
	for name, values := range request.Header {
		sent.Append(name, values...)
	}
	var received metadata.MD
	var body wrapperspb.StringValue
	err := c.Invoke(metadata.NewOutgoingContext(request.Context(), sent), cmp.Or(request.URL.Path, "/echo.Echo/Echo"), &emptypb.Empty{}, &body, grpc.Header(&received))
	return reply{http.StatusOK, received, body.GetValue()}, err
}
