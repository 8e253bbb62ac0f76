// Command weir-proxy is Weir's data plane: a pod's sidecar, or a standalone proxy.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/dataplane"
	"github.com/weirmesh/weir/endpoints/file"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/version"
)

func main() {
	// After the first signal the default action is back, so a second one ends the process at once.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop)
	if err := newCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "weir-proxy:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "weir-proxy",
		Short:             "Weir's data plane: a pod's sidecar, or a standalone proxy",
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	level := new(logLevel)
	root.PersistentFlags().Var(level, "log-level", "debug, info, warn or error")
	log := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	root.AddCommand(runCommand(log), checkCommand(), sidecarCommand(log), initCommand(), waitCommand(log))
	return root
}

// logLevel makes a level a flag.
type logLevel struct{ slog.LevelVar }

func (l *logLevel) Set(text string) error { return l.UnmarshalText([]byte(text)) }
func (l *logLevel) String() string        { return l.Level().String() }
func (*logLevel) Type() string            { return "level" }

// fileCommand is a command that acts on the file named by --config.
func fileCommand(name, short string, act func(*cobra.Command, *file.Config) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " --config FILE", Short: short, Args: cobra.NoArgs}
	path := cmd.Flags().String("config", "", "the YAML or JSON `FILE` that lists the services")
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := file.Load(*path)
		if err != nil {
			return err
		}
		return act(cmd, config)
	}
	return cmd
}

func runCommand(log *slog.Logger) *cobra.Command {
	var o observation
	var tracing tracingText
	cmd := fileCommand("run", "Serve the services of a file, with no cluster", func(cmd *cobra.Command, config *file.Config) (err error) {
		if o.Tracing, err = tracing.parse(); err != nil {
			return err
		}
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		return dataplane.RunStandalone(cmd.Context(), config, reload, o.get(), log)
	})
	o.addFlags(cmd)
	tracing.addFlags(cmd)
	cmd.Flags().TextVar(&o.Debug, "debug", netip.AddrPort{}, "a loopback `ADDRESS` for the debug routes and pprof")
	return cmd
}

// observation is the flags that both ways of running have.
type observation struct {
	dataplane.Observation
	accessLog bool
}

func (o *observation) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.accessLog, "access-log", false, "write a line of JSON for each exchange to standard output")
	cmd.Flags().BoolVar(&o.EndpointMetrics, "endpoint-metrics", false, "export series for each endpoint")
}

func (o *observation) get() dataplane.Observation {
	if o.accessLog {
		o.AccessLog = os.Stdout
	}
	return o.Observation
}

func checkCommand() *cobra.Command {
	return fileCommand("check", "Validate a file and print the settings in force", func(cmd *cobra.Command, config *file.Config) error {
		_, err := fmt.Fprint(cmd.OutOrStdout(), config)
		return err
	})
}

const (
	memoryLimitVariable = "WEIR_MEMORY_LIMIT"
	// memoryFileVariable is not a flag, so that an image of release 0.1 ignores it.
	memoryFileVariable = "WEIR_MEMORY_LIMIT_FILE"
)

func sidecarCommand(log *slog.Logger) *cobra.Command {
	var config dataplane.Sidecar
	var clusterNetworks []string
	var o observation
	o.Debug = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), mesh.DebugPort)
	cmd := &cobra.Command{
		Use:   "sidecar",
		Short: "Serve a pod's redirected connections (the injector sets this up)",
		Long: "Serve a pod's redirected connections. " + memoryLimitVariable + " gives the container's memory limit in bytes, " +
			memoryFileVariable + " a file that has the limit as it changes, and " +
			mesh.ProbesVariable + " the probes to relay. " + mesh.TracingEndpointVariable + " turns spans on.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if text := os.Getenv(memoryLimitVariable); text != "" {
				limit, err := strconv.ParseUint(text, 10, 63)
				if err != nil {
					return fmt.Errorf("%s: %q is not a number of bytes", memoryLimitVariable, text)
				}
				config.MemoryLimit = int(limit)
			}
			for _, text := range clusterNetworks {
				network, err := netip.ParsePrefix(text)
				if err != nil {
					return fmt.Errorf("--cluster-networks: %w", err)
				}
				config.ClusterNetworks = append(config.ClusterNetworks, network)
			}
			config.MemoryLimitFile = os.Getenv(memoryFileVariable)
			config.Probes = os.Getenv(mesh.ProbesVariable)
			var err error
			if o.Tracing, err = sidecarTracing(); err != nil { // which is no reason to take the pod's traffic down
				log.Error("Tracing is off", "error", err)
			}
			return dataplane.RunSidecar(cmd.Context(), config, o.get(), log)
		},
	}
	o.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&config.Controller, "controller", "", "`HOST:PORT` of the controller's discovery server")
	flags.StringVar(&config.TrustFile, "trust-file", "", "`FILE` with the certificates that vouch for the controller")
	flags.StringVar(&config.TokenFile, "token-file", "", "`FILE` with the pod's service-account token")
	flags.IntVar(&config.Workers, "workers", 1, "number of event loops")
	flags.IntVar(&config.MaxHeadBytes, "max-head-bytes", 128<<10, "the largest head of a request or a reply")
	flags.DurationVar(&config.HeadTimeout, "head-timeout", 30*time.Second, "how long a request's head may take; 0s for no limit")
	flags.Bool("strict", false, "has no effect; the injector passes it for images of release 0.1")
	flags.StringSliceVar(&clusterNetworks, "cluster-networks", nil, "`CIDRs` that hold all pods and Services; without them, any address may until the controller has been heard")
	for _, name := range []string{"controller", "trust-file", "token-file"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	return cmd
}

func initCommand() *cobra.Command {
	redirect := dataplane.Redirect{SidecarGroup: os.Getegid()} // the injector gives both containers the same
	cmd := &cobra.Command{
		Use:   mesh.InstallCommand,
		Short: "Redirect this network namespace's TCP to the sidecar (the injector sets this up)",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return redirect.Install() },
	}
	addSkipFlags(cmd, &redirect)
	return cmd
}

func waitCommand(log *slog.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:   mesh.WaitCommand,
		Short: "Wait until the node agent has redirected this pod's TCP (the injector sets this up)",
		Long:  "Wait until the node agent has redirected this pod's TCP. The agent reads the flags from the pod's spec.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return dataplane.AwaitRedirect(cmd.Context(), log) },
	}
	addSkipFlags(cmd, new(dataplane.Redirect))
	return cmd
}

func addSkipFlags(cmd *cobra.Command, redirect *dataplane.Redirect) {
	cmd.Flags().StringVar(&redirect.SkipOutboundPorts, "skip-outbound-ports", "", "destination ports to leave alone, such as 25,8000-8100")
	cmd.Flags().StringVar(&redirect.SkipOutboundCIDRs, "skip-outbound-cidrs", "", "destination networks to leave alone, such as 10.0.0.0/8")
	cmd.Flags().StringVar(&redirect.SkipInboundPorts, "skip-inbound-ports", "", "the pod's own ports to leave alone, such as 80,443")
}
