// Weir is the command-line tool of the Weir service mesh.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/internal/version"
)

func main() {
	if err := newRootCommand().Execute(); err != nil {
		os.Exit(1) // cobra has printed the error
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:          "weir",
		Short:        "The command-line tool of the Weir service mesh",
		Version:      version.String(),
		SilenceUsage: true,
	}
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the version of this tool",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "weir version", version.String())
			return err
		},
	})
	return root
}
