package redirect

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/endpoints"
)

const (
	// RenewPeriod is how often [Sets.Renew] must be called.
	RenewPeriod = 5 * time.Second
	// maxBlocks keeps the networks to about 2 MB of the kernel's memory. A usual cluster's take under 500.
	maxBlocks = 16384
)

// A generation tells one run of the sidecar's elements from those of the runs before,
// which it can neither list nor flush.
type generation = tag

// Sets keeps the sets by which the rules let an application's connect() fail as it would
// without the mesh. Whatever goes wrong with them, a call goes to the sidecar.
// Any goroutine may use it.
type Sets struct {
	editor     editor
	generation generation

	mu        sync.Mutex
	networks  endpoints.Networks      // nil until they are known
	bypassing bool                    // the set has them all
	unserved  map[netip.AddrPort]bool // false for one that has yet to be deleted
	refusing  bool                    // the set has just those
	refreshed time.Time               // when all of unserved was last written
}

// OpenSets is for the calling thread's network namespace.
func OpenSets() (*Sets, error) {
	fd, err := openMarkedUDP()
	if err != nil {
		return nil, fmt.Errorf("open a socket to edit the redirect's sets: %w", err)
	}
	return &Sets{editor: editor(fd), generation: generation(rand.Uint32()), unserved: map[netip.AddrPort]bool{}}, nil
}

// Close must not be called while the sets are in use. Their leases then run out.
func (s *Sets) Close() { _ = unix.Close(int(s.editor)) }

// BypassOutside lets the application call directly every address that is not, and has never
// been, in these networks. After an error it calls none directly until [Sets.Renew] has succeeded.
func (s *Sets) BypassOutside(networks endpoints.Networks) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.networks = networks
	return s.writeNetworks()
}

func (s *Sets) writeNetworks() error {
	err := s.addBlocks()
	if err == nil {
		err = s.editor.edit(holdBypassing, 0, noAddress)
	}
	s.bypassing = err == nil
	if !s.bypassing {
		_ = s.editor.edit(endBypassing, 0, noAddress) // or else it runs out
	}
	return err
}

func (s *Sets) addBlocks() error {
	count := 0
	for range blocksOf(s.networks) {
		count++
		if count > maxBlocks {
			return fmt.Errorf("the mesh's networks come to more than %d blocks of addresses and ports", maxBlocks)
		}
	}
	if err := s.editor.edit(beginNetworks, 0, noAddress); err != nil {
		return err
	}
	for b := range blocksOf(s.networks) {
		if err := s.editor.edit(addKnown, b.tag(), netip.AddrPortFrom(b.prefix.Addr(), b.port)); err != nil {
			return err
		}
	}
	return nil
}

// Sever resets each of the application's direct connections to an address that has
// come into the networks, when that next sends anything.
func (s *Sets) Sever(address netip.AddrPort) error {
	return s.editor.edit(addKnown, severedAddress, address)
}

// Refuse has the kernel refuse calls to the addresses of Services with no endpoints. It
// keeps [endpoints.MaxUnserved] of them. After an error it refuses none until [Sets.Renew] has succeeded.
func (s *Sets) Refuse(news endpoints.Unserved) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if news.Snapshot {
		for address := range s.unserved {
			s.unserved[address] = false
		}
	}
	for _, address := range news.Removed {
		if s.unserved[address] {
			s.unserved[address] = false
		}
	}
	wanted := 0
	for _, isUnserved := range s.unserved {
		if isUnserved {
			wanted++
		}
	}
	for _, address := range news.Added[:min(len(news.Added), endpoints.MaxUnserved-wanted)] {
		s.unserved[address] = true
	}
	if news.Snapshot || !s.refusing {
		return s.writeUnserved()
	}
	return s.renewRefusing(s.write(slices.Values(slices.Concat(news.Removed, news.Added))))
}

func (s *Sets) writeUnserved() error {
	s.refreshed = time.Now()
	err := s.write(maps.Keys(s.unserved))
	if err == nil && !s.refusing { // a lease that is held keeps its value
		err = s.editor.edit(endRefusing, 0, noAddress)
	}
	return s.renewRefusing(err)
}

func (s *Sets) write(addresses iter.Seq[netip.AddrPort]) error {
	for address := range addresses {
		op := deleteUnserved
		if s.unserved[address] {
			op = addUnserved
		}
		if err := s.editor.edit(op, s.generation, address); err != nil {
			return err
		}
		if op == deleteUnserved {
			delete(s.unserved, address)
		}
	}
	return nil
}

// renewRefusing renews that lease, or gives it up if a write has failed.
func (s *Sets) renewRefusing(written error) error {
	err := written
	if err == nil {
		err = s.editor.edit(holdRefusing, s.generation, noAddress)
	}
	s.refusing = err == nil
	if !s.refusing {
		_ = s.editor.edit(endRefusing, 0, noAddress) // or else it runs out
	}
	return err
}

// RefuseCallers has the pod's callers refused for the next three times [RenewPeriod] if the sidecar does
// not listen for them. Otherwise they wait, as for a sidecar that is restarting.
func (s *Sets) RefuseCallers() error { return s.editor.edit(holdClosed, 0, noAddress) }

// Renew keeps the leases, and mends what has failed or been lost with a new installation of the rules.
func (s *Sets) Renew() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lost := false
	if s.bypassing {
		lost = s.editor.edit(holdBypassing, 0, noAddress) != nil
	}
	if s.networks != nil && (lost || !s.bypassing) {
		err = s.writeNetworks()
	}
	switch {
	case s.refreshed.IsZero():
		return err
	case lost || !s.refusing || time.Since(s.refreshed) > unservedLife/3:
		return cmp.Or(err, s.writeUnserved())
	}
	return cmp.Or(err, s.renewRefusing(nil))
}
