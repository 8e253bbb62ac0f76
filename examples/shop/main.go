// Shop is the application of docs/tutorial.md. It knows nothing of Weir.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
)

const usage = `usage:
  shop storefront URL     call the catalog steadily, and log what comes back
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
	commands := map[string]func(string) error{"storefront": runStorefront, "catalog": runCatalog, "delay": setDelay}
	if len(args) != 2 || commands[args[0]] == nil {
		return errors.New(usage)
	}
	return commands[args[0]](args[1])
}
