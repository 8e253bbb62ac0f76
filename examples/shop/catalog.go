package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const catalogPort = ":8080"

type catalog struct {
	version string

	mu           sync.Mutex
	delay        time.Duration
	atWork, peak int
}

func runCatalog(version string) error {
	c := &catalog{version: version}
	go func() {
		for range time.Tick(time.Second) {
			log.Printf("requests at work: %d", c.takePeak())
		}
	}()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", c.serveItems)
	mux.HandleFunc("POST /delay", c.serveDelay)
	server := http.Server{Addr: catalogPort, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	return server.ListenAndServe()
}

// serveItems finishes its work even if the caller has left, as most servers do.
func (c *catalog) serveItems(w http.ResponseWriter, _ *http.Request) {
	time.Sleep(c.begin())
	c.end()
	fmt.Fprint(w, c.version)
}

func (c *catalog) begin() (delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.atWork++
	c.peak = max(c.peak, c.atWork)
	return c.delay
}

func (c *catalog) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.atWork--
}

// takePeak returns the most requests that were at work at once since the last call.
func (c *catalog) takePeak() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	peak := c.peak
	c.peak = c.atWork
	return peak
}

func (c *catalog) serveDelay(w http.ResponseWriter, r *http.Request) {
	delay, err := time.ParseDuration(r.FormValue("to"))
	if err != nil || delay < 0 || delay > time.Minute {
		http.Error(w, "want a duration from 0s to 1m, such as 3s", http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delay = delay
}

func setDelay(delay string) error {
	reply, err := client.PostForm("http://localhost"+catalogPort+"/delay", url.Values{"to": {delay}})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(reply.Body)
		return fmt.Errorf("the catalog refused %q: %s", delay, reason)
	}
	return nil
}
