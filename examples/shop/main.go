// Shop is the application of docs/tutorial.md. It knows nothing of Weir.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
)

const usage = `usage:
  shop storefront         call the catalog steadily, and log what comes back
  shop catalog VERSION    answer with VERSION, and log how many requests are at work
  shop delay DURATION     make the catalog in this pod take that long for each request`

func main() {
	log.SetFlags(0)
	log.SetOutput(os.Stdout)
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "storefront":
		runStorefront()
		return nil
	case len(args) == 2 && args[0] == "catalog":
		return runCatalog(args[1])
	case len(args) == 2 && args[0] == "delay":
		return setDelay(args[1])
	default:
		return errors.New(usage)
	}
}
