package main

import (
	"context"
	"flag"
	"fmt"
	"time"
)

// exitCode ends the program with that status.
type exitCode int //nolint:errname // it is a status first

func (c exitCode) Error() string { return fmt.Sprintf("exiting with %d, as asked", int(c)) }

// runJob makes one call, with no second try.
func runJob(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("job", flag.ExitOnError)
	url := flags.String("url", "", "the URL to call")
	afterStop := flags.Duration("after-stop", 0, "wait to be told to stop, and call this long afterwards")
	code := flags.Int("exit", 0, "the status to exit with if the call succeeds")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *afterStop > 0 {
		fmt.Println("waiting")
		<-ctx.Done()
		time.Sleep(*afterStop)
	}
	if err := get(context.WithoutCancel(ctx), *url, false); err != nil || *code == 0 {
		return err
	}
	return exitCode(*code)
}
