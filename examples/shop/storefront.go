package main

import (
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	callsPerSecond = 50
	callsPerLine   = 100
)

// The timeout also bounds the calls in flight. Like any client's, it closes the connection.
var client = http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: callsPerSecond}}

// runStorefront calls at a steady rate however slow the replies are, as a shop's customers do.
func runStorefront() {
	outcomes := make(chan string)
	go func() {
		for range time.Tick(time.Second / callsPerSecond) {
			go func() { outcomes <- call() }()
		}
	}()
	for {
		counts := map[string]int{}
		for range callsPerLine {
			counts[<-outcomes]++
		}
		var parts []string
		for _, outcome := range slices.Sorted(maps.Keys(counts)) {
			parts = append(parts, fmt.Sprintf("%s=%d", outcome, counts[outcome]))
		}
		log.Printf("last %d calls: %s", callsPerLine, strings.Join(parts, " "))
	}
}

// call returns the version that answered, or else how the call failed.
func call() string {
	reply, err := client.Get("http://catalog/")
	if err != nil {
		return failure(err)
	}
	defer reply.Body.Close()
	version, err := io.ReadAll(io.LimitReader(reply.Body, 1<<10))
	switch {
	case err != nil:
		return failure(err)
	case reply.StatusCode != http.StatusOK:
		return strconv.Itoa(reply.StatusCode/100) + "xx"
	default:
		return string(version)
	}
}

func failure(err error) string {
	if os.IsTimeout(err) {
		return "timeout"
	}
	return "error"
}
