package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/mesh"
)

func tapCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "tap POD",
		Short:             "Show a pod's exchanges as they end",
		Long:              tapHelp,
		Example:           "  weir tap -n shop deploy/web --service cart --slower 200ms\n  weir tap -n shop deploy/web --failed -o json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: o.completeArguments,
	}
	var filter debugapi.Filter
	flags := cmd.Flags()
	flags.StringVar((*string)(&filter.Direction), "direction", "", "Only outbound or only inbound")
	flags.StringVar(&filter.Service, "service", "", "Only calls to this `NAME` or NAMESPACE/NAME")
	flags.StringVar(&filter.Route, "route", "", "Only requests that matched this `ROUTE`, RULE or ROUTE/RULE")
	flags.StringVar(&filter.Caller, "caller", "", "Only calls from this `NAME` or NAMESPACE/NAME of a workload or service account, or this IP")
	flags.StringVar(&filter.Endpoint, "endpoint", "", "Only calls to this `IP` or IP:PORT")
	flags.StringVar(&filter.Method, "method", "", "Only this `METHOD`")
	flags.StringVar(&filter.Path, "path", "", "Only paths with this `PREFIX`")
	flags.StringVar(&filter.Status, "status", "", "Only this `STATUS`, such as 503 or 5xx")
	flags.DurationVar(&filter.Slower, "slower", 0, "Only exchanges that took at least this long")
	flags.BoolVar(&filter.Failed, "failed", false, "Only exchanges that got a 5xx, an error of Weir's, part of a reply or none")
	count := flags.Uint("count", 0, "Stop after `N` exchanges")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("direction", choices(string(debugapi.Outbound), string(debugapi.Inbound))))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := debugapi.ParseFilter(filter.Query()); err != nil {
			return usageError{fmt.Errorf("--%w", err)}
		}
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		client, pod, err := o.meshedPod(ctx, args[0])
		if err != nil {
			return err
		}
		body, err := client.Stream(ctx, pod, mesh.DebugPort, debugapi.TapPath+"?"+filter.Query().Encode())
		if err != nil {
			return fmt.Errorf("pod %s: %w", cluster.Name(pod), err)
		}
		note(cmd, "Tapping %s.", cluster.Name(pod))
		if err := printEvents(o, cmd, body, *count); ctx.Err() == nil {
			return err
		}
		return nil
	}
	return cmd
}

func printEvents(o *options, cmd *cobra.Command, from io.Reader, count uint) error {
	lines := bufio.NewScanner(from)
	for n := uint(0); count == 0 || n < count; n++ {
		var e tapEvent
		lines.Scan() // at the end it leaves no bytes, which are no event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			return fmt.Errorf("the tap broke off, as when the pod stops: %w", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
		}
		if err := show(o, cmd, e); err != nil {
			return err
		}
	}
	return nil
}

type tapEvent struct{ debugapi.Event }

// notable is the least time in a body that a line shows.
const notable = 0.001

// String puts the caller's own text last, where it cannot pass for another field.
func (e tapEvent) String() string {
	service, status := fmt.Sprintf("%s/%s:%d", e.Namespace, e.Name, e.Port), "-"
	if e.Name == "" && e.Port == 0 {
		service = "-"
	} else if e.Name == "" {
		service = fmt.Sprintf(":%d", e.Port)
	}
	if e.Status != 0 {
		status = strconv.Itoa(e.Status)
	}
	fields := []string{e.Time.Local().Format("15:04:05.000"), string(e.Direction), service, status, term.Seconds(e.Took())}
	add := func(wanted bool, field string) {
		if wanted {
			fields = append(fields, field)
		}
	}
	from := &e.Caller
	add(e.Outcome == debugapi.Broken || e.Outcome == debugapi.Abandoned || e.Outcome == debugapi.Opened, e.Outcome)
	add(e.Outcome == debugapi.Completed && e.Closing, "closed")
	add(from.Address.IsValid(), "from="+from.Address.String())
	add(from.Workload != "", "workload="+from.Namespace+"/"+from.Workload)
	add(from.TLS, "account="+from.Namespace+"/"+from.Account)
	add(from.Address.IsValid() && !from.TLS, "plaintext")
	add(e.Route.Rule != "", "route="+e.Route.ShortName()+"/"+e.Route.Rule)
	add(e.Mirror, "mirror")
	add(e.Endpoint.IsValid(), "endpoint="+e.Endpoint.String())
	add(e.TLS || from.TLS, "mtls")
	add(e.QueueWait > 0, "queue="+term.Seconds(e.QueueWait))
	add(e.DialWait > 0, "dial="+term.Seconds(e.DialWait))
	add(e.BodyTime >= notable, "body="+term.Seconds(e.BodyTime))
	add(e.IsTunnel() && e.RequestBytes+e.ReplyBytes > 0, fmt.Sprintf("bytes=%d/%d", e.RequestBytes, e.ReplyBytes))
	add(e.Retries > 0, "retries="+strconv.Itoa(e.Retries))
	add(e.GRPCStatus != "", "grpc="+e.GRPCStatus)
	add(e.Cause != "", "error="+e.Cause)
	add(e.TraceID != "", "trace="+e.TraceID)
	line := term.Text(strings.TrimSpace(strings.Join(append(fields, e.Protocol, e.Method, e.Path), " "))) + "\n"
	if e.Dropped > 0 {
		return fmt.Sprintf("(%d dropped; narrow the filter)\n%s", e.Dropped, line)
	}
	return line
}
