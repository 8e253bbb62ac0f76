// The test application is the workload of the cluster tests and of config/demo.
// It serves with net/http and knows nothing of the mesh.
//
//	weir-testapp                     do nothing until told to stop
//	weir-testapp serve [flags]       answer requests and datagrams with the pod's name
//	weir-testapp load [flags]        send a bounded load, and print a report as JSON
//	weir-testapp dial [flags]        send text on plain connections, and print their outcomes as JSON
//	weir-testapp sweep [flags]       call port after port of some hosts, and print a report as JSON
//	weir-testapp get [-insecure] URL print the body of one reply
//	weir-testapp job [flags]         make one call and exit; a failed call exits with 70
//	weir-testapp webhook             add init containers to the pods under admission
//	weir-testapp drop                drop packets to the pod's traffic port
//	weir-testapp admit IP:PORT       drop packets from an address, except to one port
//	weir-testapp undrop              stop dropping
//	weir-testapp unredirect          take the pod's sidecar out of its callers' way
//	weir-testapp impersonate ARG...  shake hands as a sidecar would, with given certificates
//	weir-testapp soak-server DIR     echo for the soak, with a journal in a folder
//	weir-testapp soak-caller ARG...  call it: the folder, the host, and the longest time to go on
//	weir-testapp abort               crash the container whose processes this one shares
//
// The server works on after its caller has gone, and closes its listener at once on SIGTERM. With -grpc it takes
// unary calls, and with -every-protocol it adds gRPC, HTTPS and a server that speaks first, each on its own port.
// A request's query changes what it does:
//
//	?work=2s&status=503  be slow, or fail
//	?echo, ?head         return the request's body, or its head
//	?via=a&via=b         call those Services, one through the other, and pass traceparent on
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "weir-testapp:", err)
		code := exitCode(70)
		errors.As(err, &code)
		os.Exit(int(code))
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	switch {
	case len(args) == 0:
		<-ctx.Done()
		return nil
	case args[0] == "serve":
		return serve(ctx, args[1:])
	case args[0] == "dial":
		return runDialogues(ctx, args[1:])
	case args[0] == "sweep":
		return runSweep(ctx, args[1:])
	case args[0] == "job":
		return runJob(ctx, args[1:])
	case args[0] == "webhook" && len(args) == 1:
		return serveWebhook(ctx)
	case args[0] == "abort" && len(args) == 1:
		return abortFirstProcess()
	case args[0] == "soak-server" && len(args) == 2:
		return serveSoak(ctx, args[1])
	case args[0] == "soak-caller" && len(args) == 4:
		return callSoak(ctx, args[1], args[2], args[3])
	case args[0] == "load":
		return runLoad(ctx, args[1:])
	case args[0] == "get" && len(args) > 1:
		return get(ctx, args[len(args)-1], args[1] == "-insecure")
	case args[0] == "drop":
		return dropTraffic()
	case args[0] == "admit" && len(args) == 2:
		return admitOnly(args[1])
	case args[0] == "undrop":
		return stopDropping()
	case args[0] == "unredirect":
		return unredirect()
	case args[0] == "impersonate":
		return impersonate(ctx, args[1:])
	}
	return fmt.Errorf("%q is no command; e2e/testapp/main.go lists them", args)
}

// abortFirstProcess uses SIGABRT, which the Go runtime handles by crashing. The
// first process of a namespace gets no SIGKILL from inside it.
func abortFirstProcess() error {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" || os.Getuid() == 0 {
		return errors.New("this ends process 1, so it runs only in a pod, and not as root")
	}
	first, err := os.FindProcess(1)
	if err != nil {
		return err
	}
	return first.Signal(syscall.SIGABRT)
}

func get(ctx context.Context, url string, insecure bool) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: insecure}}
	reply, err := (&http.Client{Transport: transport, Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err := io.Copy(os.Stdout, reply.Body); err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, reply.Status)
	}
	return nil
}
