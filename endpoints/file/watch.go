package file

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/dns"
)

// watchOptions holds what tests change to run quickly against their own DNS server.
type watchOptions struct {
	// poll is the pause between readings of the file. Reading by path, unlike
	// inotify, sees renames, swapped symlinks and network file systems alike.
	poll time.Duration
	// firstAnswer is how long settings wait for their new names, so that a
	// service does not go without endpoints while DNS is merely in flight.
	firstAnswer time.Duration
	dns         dns.Options
}

// Watch calls apply with every service, and returns the error if that fails.
// It then blocks until ctx ends, and returns nil. Meanwhile it calls apply with
// what has changed whenever a DNS name has new addresses, the file or a
// certificate that it names has been edited, or a signal comes on reload.
//
// Calls come one at a time, on the caller's goroutine. Removals come first in a
// batch, and every other update is a snapshot. One for a service with no listen
// address has its name instead. apply must take all of a batch or none: if it
// fails, or an edit is not valid, that is logged and the old settings stay. Edits
// outside "services" are only logged, as needing a restart.
func (f *Config) Watch(ctx context.Context, log *slog.Logger, reload <-chan os.Signal, apply func([]endpoints.Update) error) error {
	return f.watch(ctx, log, reload, apply, watchOptions{
		poll:        500 * time.Millisecond,
		firstAnswer: 2 * time.Second,
		dns:         dns.Options{Resolver: net.DefaultResolver, Refresh: 5 * time.Second, Retry: time.Second},
	})
}

// watcher is the state of one call of [Config.Watch].
type watcher struct {
	watchOptions
	started *Config
	log     *slog.Logger
	apply   func([]endpoints.Update) error
	names   *dns.Cache
	writers *writerWatch

	services []serviceConfig    // in force
	applied  []endpoints.Update // a snapshot of each, as apply last accepted it
	loops    map[netip.AddrPort]bool

	polled   reading // at the last poll
	loaded   reading // the last that was applied or refused
	heldBack bool    // the last poll found an edit whose writer was still at work
}

// reading is the outcome of reading the file once.
type reading struct {
	text []byte
	err  error
	pems pemFiles // those that the file named when it was last parsed
}

func (r reading) equal(other reading) bool {
	return bytes.Equal(r.text, other.text) && fmt.Sprint(r.err) == fmt.Sprint(other.err) && maps.EqualFunc(r.pems, other.pems, reading.equal)
}

func (f *Config) watch(ctx context.Context, log *slog.Logger, reload <-chan os.Signal, apply func([]endpoints.Update) error, options watchOptions) error {
	w := &watcher{
		watchOptions: options,
		started:      f,
		log:          log,
		apply:        apply,
		names:        dns.NewCache(options.dns, log),
		polled:       reading{text: f.text, pems: f.pems},
		loaded:       reading{text: f.text, pems: f.pems},
	}
	w.writers = newWriterWatch(w.paths())
	defer w.names.Close()
	defer w.writers.close()
	if err := w.adopt(ctx, f.services); err != nil && ctx.Err() == nil {
		return err
	}
	// A timer, unlike a ticker, keeps two readings apart after a slow apply.
	poll := time.NewTimer(w.poll)
	defer poll.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-w.names.Changed():
			if err := w.publish(w.services); err != nil {
				log.Error("new addresses from DNS not applied", "error", err)
			}
		case <-reload:
			w.reload(ctx, w.read())
		case <-poll.C:
			w.pollFile(ctx)
			poll.Reset(w.poll)
		}
	}
	return nil
}

// paths returns the file's, and those of the PEM files that it names.
func (w *watcher) paths() []string {
	return slices.AppendSeq([]string{w.started.path}, maps.Keys(w.loaded.pems))
}

// pollFile waits until two readings agree and their writers have closed the files, since half of a file can be valid.
func (w *watcher) pollFile(ctx context.Context) {
	w.writers.poll(w.paths()) // first, or a writer could finish after half had been read
	now := w.read()
	edited, unfinished := now.equal(w.polled) && !now.equal(w.loaded), w.unfinished(now)
	if edited && unfinished == "" {
		w.reload(ctx, now)
	} else if edited && !w.heldBack {
		w.log.Info("file still being written; it is reloaded when its writer closes it, or on SIGHUP", "file", unfinished)
	}
	w.polled, w.heldBack = now, edited && unfinished != ""
}

// unfinished returns the path of a file whose text is new and whose writer is still at work, or "".
func (w *watcher) unfinished(now reading) string {
	if w.writers.writing(w.started.path) && !bytes.Equal(now.text, w.loaded.text) {
		return w.started.path
	}
	for path, pem := range now.pems {
		if w.writers.writing(path) && !pem.equal(w.loaded.pems[path]) {
			return path
		}
	}
	return ""
}

func (w *watcher) read() reading {
	// A pipe gives its text once, and opening it again could block for ever.
	if info, err := os.Stat(w.started.path); err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		return reading{w.loaded.text, w.loaded.err, w.loaded.pems.again()}
	}
	text, err := readFile(w.started.path)
	return reading{text, err, w.loaded.pems.again()}
}

func (w *watcher) reload(ctx context.Context, r reading) {
	r.pems = pemFiles{}
	w.loaded = r
	log := w.log.With("file", w.started.path)
	var next *Config
	err := r.err
	if err == nil {
		next, err = parseFileWith(w.started.path, r.text, r.pems)
	}
	if err == nil {
		err = w.adopt(ctx, next.services)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		log.Error("file not reloaded; the old settings stay", "error", err)
	default:
		log.Info("file reloaded", "services", len(next.services))
		if keys := needRestart(w.started, next); len(keys) > 0 {
			log.Warn("some changes need a restart", "keys", keys)
		}
	}
}

// needRestart returns the keys that differ and that a running proxy cannot change.
func needRestart(running, next *Config) (keys []string) {
	for key, differs := range map[string]bool{
		"admin":                 running.Admin != next.Admin,
		"workers":               running.Workers != next.Workers,
		"limits.maxHeadBytes":   running.MaxHeadBytes != next.MaxHeadBytes,
		"limits.headTimeout":    running.HeadTimeout != next.HeadTimeout,
		"limits.maxConnections": running.MaxConnections != next.MaxConnections,
		"limits.maxBufferBytes": running.MaxBufferBytes != next.MaxBufferBytes,
	} {
		if differs {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// adopt puts services in force, or changes nothing.
func (w *watcher) adopt(ctx context.Context, services []serviceConfig) error {
	defer func() { w.names.KeepOnly(namesIn(w.services)) }()
	w.names.Add(ctx, namesIn(services), w.firstAnswer)
	if err := ctx.Err(); err != nil {
		return err
	}
	keepUnchangedRoutes(w.services, services)
	if err := w.publish(services); err != nil {
		return err
	}
	if names := unreachable(services); len(names) > 0 {
		w.log.Warn("some services have no listen address, and no rule names them", "services", names)
	}
	return nil
}

// keepUnchangedRoutes spares the proxy from compiling a service's rules again: it goes by the pointer.
func keepUnchangedRoutes(from, to []serviceConfig) {
	old := make(map[endpoints.ServiceID]*endpoints.Routes, len(from))
	for _, s := range from {
		old[s.ID] = s.Routes
	}
	for i, s := range to {
		if s.Routes != nil && reflect.DeepEqual(s.Routes, old[s.ID]) {
			to[i].Routes = old[s.ID]
		}
	}
}

// unreachable names the services that can get no request. That is no fault, since
// taking a backend out of a rule must not need a second edit.
func unreachable(services []serviceConfig) (names []string) {
	named := make(map[endpoints.ServiceID]bool)
	for _, s := range services {
		for id := range s.Routes.Services {
			named[id] = true
		}
	}
	for _, s := range services {
		if !s.listen.IsValid() && !named[s.ID] {
			names = append(names, s.ID.Name)
		}
	}
	return names
}

func namesIn(services []serviceConfig) map[string]bool {
	names := make(map[string]bool)
	for _, s := range services {
		for _, e := range s.endpoints {
			if e.name != "" {
				names[e.name] = true
			}
		}
	}
	return names
}

// publish applies whatever sets services, with today's addresses, apart from
// what is in force.
func (w *watcher) publish(services []serviceConfig) error {
	next := w.snapshots(services)
	if updates := changes(w.applied, next); len(updates) > 0 {
		if err := w.apply(updates); err != nil {
			return err
		}
	}
	w.services, w.applied = services, next
	return nil
}

// snapshots returns the whole state of each service, with names resolved.
func (w *watcher) snapshots(services []serviceConfig) []endpoints.Update {
	own := newOwnListeners(services)
	loops := make(map[netip.AddrPort]bool)
	updates := make([]endpoints.Update, len(services))
	for i, s := range services {
		var set []endpoints.Endpoint
		for _, e := range s.endpoints {
			if e.name == "" {
				set = append(set, endpoints.Endpoint{Address: e.addrPort(), UID: s.tls.digest})
				continue
			}
			for _, ip := range w.names.Addresses(e.name) {
				address := netip.AddrPortFrom(ip, e.port)
				if _, isOwn := own.find(address); !isOwn {
					set = append(set, endpoints.Endpoint{Address: address, UID: s.tls.digest})
					continue
				}
				if !w.loops[address] && !loops[address] {
					w.log.Warn("name leads back to this proxy; that address is not used", "name", e.name, "address", address)
				}
				loops[address] = true
			}
		}
		slices.SortFunc(set, func(a, b endpoints.Endpoint) int { return a.Address.Compare(b.Address) })
		updates[i] = endpoints.Update{Address: s.listen, Service: &s.Service, Snapshot: true, Added: slices.Compact(set)}
		if !s.listen.IsValid() {
			updates[i].Name = s.ID
		}
	}
	w.loops = loops
	return updates
}

// changes returns the updates that lead from one list of snapshots to another.
// Removals come first, because a new listener may need an old one's port. The
// updates are copies, which the receiver may keep and change, but for their routes.
func changes(from, to []endpoints.Update) []endpoints.Update {
	type subject struct {
		address netip.AddrPort
		name    endpoints.ServiceID
	}
	old := make(map[subject]endpoints.Update, len(from))
	for _, u := range from {
		old[subject{u.Address, u.Name}] = u
	}
	var removed, changed []endpoints.Update
	for _, u := range to {
		if !reflect.DeepEqual(withoutTLS(u), withoutTLS(old[subject{u.Address, u.Name}])) {
			service := *u.Service
			service.Policy.Retries.OnStatus = slices.Clone(service.Policy.Retries.OnStatus)
			u.Service, u.Added = &service, slices.Clone(u.Added)
			changed = append(changed, u)
		}
		delete(old, subject{u.Address, u.Name})
	}
	for _, u := range from {
		if _, gone := old[subject{u.Address, u.Name}]; gone {
			removed = append(removed, endpoints.Update{Address: u.Address, Name: u.Name})
		}
	}
	return append(removed, changed...)
}

// withoutTLS keeps a comparison out of settings that handshakes are using. A
// change to them shows in the endpoints' UIDs.
func withoutTLS(u endpoints.Update) endpoints.Update {
	if u.Service != nil {
		service := *u.Service
		service.TLS, u.Service = nil, &service
	}
	return u
}
