// Weir is the command-line tool of the Weir service mesh.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/version"
)

// The exit codes, which scripts depend on.
const (
	exitError     = 1
	exitUsage     = 2
	exitProblem   = 3
	exitForbidden = 4
)

// usageError is a mistake on the command line.
type usageError struct{ error }

// problemError says that a command did its work, and found something wrong.
type problemError struct{ error }

func main() {
	klog.SetLogger(logr.Discard()) // client-go returns the errors that matter
	// After the first signal the default action is back, so a second one ends the process at once.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (exitCode int) {
	root := newRootCommand()
	program, args := strings.TrimSuffix(filepath.Base(args[0]), ".exe"), args[1:]
	switch program { // the names under which kubectl looks for a plugin and its completion
	case "kubectl-weir":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl weir"}
	case "kubectl_complete-weir":
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	understood := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateFlagGroups() // cobra would do it only after this hook
		understood = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case !understood || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "weir: %s\nSee '%s --help'.\n", strings.TrimSpace(err.Error()), cmd.CommandPath())
		return exitUsage
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(stderr, "weir:", term.Text(line))
	}
	switch {
	case errors.As(err, new(problemError)):
		return exitProblem
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		return exitForbidden
	default:
		return exitError
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "weir",
		Short:         "See what the Weir service mesh is doing",
		Long:          weirHelp,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	o := newOptions(root)
	root.AddCommand(checkCommand(o), statCommand(o), routesCommand(o), edgesCommand(o), endpointsCommand(o), inboundCommand(o), tapCommand(o), injectCommand(o), versionCommand(o))
	return root
}

// note tells the user something that is no part of the output.
func note(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln(term.Text(fmt.Sprintf(format, args...)))
}
