// Package dns follows the addresses of DNS names.
package dns

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options says how names are looked up.
type Options struct {
	Resolver *net.Resolver
	// Refresh is the pause after an answer. It is fixed because the system's
	// resolver, which knows the hosts file and search domains, hides TTLs.
	Refresh time.Duration
	Retry   time.Duration // the pause after a failure
}

// Cache keeps the addresses of a set of DNS names fresh, each on its own
// goroutine, so that a slow name delays no other. Its methods belong to one
// goroutine.
type Cache struct {
	options Options
	log     *slog.Logger
	changed chan struct{}
	names   map[string]*cachedName
	running sync.WaitGroup
}

type cachedName struct {
	addresses atomic.Pointer[[]netip.Addr] // the last good answer, sorted
	tried     chan struct{}                // closed when the first lookup has ended
	stop      context.CancelFunc
}

// NewCache returns a cache that follows no name yet.
func NewCache(options Options, log *slog.Logger) *Cache {
	return &Cache{options: options, log: log, changed: make(chan struct{}, 1), names: make(map[string]*cachedName)}
}

// Changed is ready when some name's addresses have changed.
func (c *Cache) Changed() <-chan struct{} { return c.changed }

// Add starts following the names that are new, and waits up to timeout for
// their first lookups.
func (c *Cache) Add(ctx context.Context, names map[string]bool, timeout time.Duration) {
	var added []*cachedName
	for name := range names {
		if c.names[name] == nil {
			ctx, stop := context.WithCancel(ctx)
			entry := &cachedName{tried: make(chan struct{}), stop: stop}
			entry.addresses.Store(new([]netip.Addr))
			c.names[name], added = entry, append(added, entry)
			c.running.Go(func() { c.follow(ctx, name, entry) })
		}
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, entry := range added {
		select {
		case <-entry.tried:
		case <-waiting.Done():
		}
	}
}

// KeepOnly forgets every other name.
func (c *Cache) KeepOnly(names map[string]bool) {
	for name, entry := range c.names {
		if !names[name] {
			entry.stop()
			delete(c.names, name)
		}
	}
}

// Close forgets every name, and waits for the lookups to end.
func (c *Cache) Close() {
	c.KeepOnly(nil)
	c.running.Wait()
}

// Addresses returns the last good answer for a name that has been added. The
// caller must not change it.
func (c *Cache) Addresses(name string) []netip.Addr {
	return *c.names[name].addresses.Load()
}

// follow logs changes of state, so an outage is one line however long it lasts.
func (c *Cache) follow(ctx context.Context, name string, entry *cachedName) {
	markTried := sync.OnceFunc(func() { close(entry.tried) })
	var last []netip.Addr
	failing := false
	for {
		answer, err := c.lookup(ctx, name, last)
		if ctx.Err() != nil {
			return
		}
		pause := c.options.Refresh
		switch {
		case err != nil:
			if !failing {
				c.log.Warn("name does not resolve; keeping its last addresses and trying again", "name", name, "addresses", last, "error", err)
			}
			pause = c.options.Retry
		case failing || !slices.Equal(answer, last):
			c.log.Info("name resolved", "name", name, "addresses", answer)
			last = answer
			entry.addresses.Store(&answer)
			select {
			case c.changed <- struct{}{}:
			default:
			}
		}
		failing = err != nil
		markTried()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// lookup returns the addresses of name, sorted. There is at least one.
func (c *Cache) lookup(ctx context.Context, name string, last []netip.Addr) ([]netip.Addr, error) {
	answer, err := c.lookupFamily(ctx, "ip", name)
	if err != nil {
		return nil, err
	}
	// The resolver asks for A and AAAA apart, and hides the failure of one if
	// the other succeeds. So a family that has vanished is asked for again, and
	// is dropped only if the server says that it has no such records.
	for family, is := range map[string]func(netip.Addr) bool{"ip4": netip.Addr.Is4, "ip6": netip.Addr.Is6} {
		if !slices.ContainsFunc(last, is) || slices.ContainsFunc(answer, is) {
			continue
		}
		more, err := c.lookupFamily(ctx, family, name)
		if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && !dnsErr.IsNotFound {
			more = slices.DeleteFunc(slices.Clone(last), func(a netip.Addr) bool { return !is(a) })
		}
		answer = append(answer, more...)
	}
	slices.SortFunc(answer, netip.Addr.Compare)
	return slices.Compact(answer), nil
}

func (c *Cache) lookupFamily(ctx context.Context, family, name string) ([]netip.Addr, error) {
	found, err := c.options.Resolver.LookupNetIP(ctx, family, name)
	if err != nil {
		return nil, err
	}
	var usable []netip.Addr
	for _, ip := range found {
		// Blocklists answer 0.0.0.0, which Linux would dial as this machine.
		ip = ip.Unmap()
		if !ip.IsUnspecified() && !ip.IsMulticast() && ip.Zone() == "" {
			usable = append(usable, ip)
		}
	}
	if len(usable) == 0 {
		return nil, &net.DNSError{Err: "no address that can be dialled", Name: name, IsNotFound: true}
	}
	return usable, nil
}
