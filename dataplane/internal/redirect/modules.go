package redirect

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The kernel modules that the rules can do without.
const (
	// fibModule tells them exactly which addresses are the pod's own. Without it, a pod's new address answers
	// its first caller a second late, or not at all if the pod's own NAT changes it, and one that has left the pod is not forwarded.
	fibModule = "nft_fib_inet"
	// socketModule lets them refuse a caller of a port on which nothing listens.
	socketModule = "nft_socket"
	// rejectModule lets them reset a connection, and so let outside hosts be called directly.
	rejectModule = "nft_reject_inet"
)

// features are what a kernel may not offer, and the rules can do without.
type features struct {
	fib, socket, reject bool // those of the optional modules
	headerEdits         bool // which Linux may forbid in a user namespace; see demux.go
}

func featuresOf(modules []string) features {
	return features{
		fib:    slices.Contains(modules, fibModule),
		socket: slices.Contains(modules, socketModule),
		reject: slices.Contains(modules, rejectModule),
	}
}

// module is a part of the kernel, with the least that shows it to be there.
type module struct {
	name     string
	needs    string // a module without which it cannot be tried
	optional bool
	trial    chain
}

func modules() []module {
	const core, natChains = "nf_tables", "nft_chain_nat"
	in := func(kind nftables.ChainType, rules ...rule) chain {
		return chain{"trial", kind, nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest, rules}
	}
	const nat, filter = nftables.ChainTypeNAT, nftables.ChainTypeFilter
	toPort := rule{
		&expr.Immediate{Register: register, Data: portBytes(closedPort)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegProtoMin: register},
	}
	return []module{
		{name: core, trial: in(filter)},
		{name: "nft_ct", needs: core, trial: in(filter, rule(isInvalid()))},
		{name: natChains, needs: core, trial: in(nat)},
		{name: "nft_nat", needs: natChains, trial: in(nat, toPort)},
		{name: "nft_redir", needs: natChains, trial: in(nat, redirect(isTCP(), closedPort))},
		{name: fibModule, needs: core, optional: true, trial: in(filter, rule(toThePod()))},
		{name: socketModule, needs: core, optional: true, trial: in(filter, rule(hasSocket()))},
		{name: rejectModule, needs: core, optional: true, trial: chain{name: "trial", rules: []rule{reset(isTCP())}}},
	}
}

// MissingModules names the kernel modules that the rules need and cannot have, and
// those that they would be better for. It tries each in the calling thread's network
// namespace, which takes CAP_NET_ADMIN, and leaves nothing there.
func MissingModules() (required, optional []string, err error) {
	var present []string
	for _, m := range modules() {
		if m.needs != "" && !slices.Contains(present, m.needs) {
			continue
		}
		err := transact(func(conn *nftables.Conn) error {
			table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "weir_trial"})
			m.trial.addTo(conn, table)
			conn.DelTable(table)
			return nil
		})
		switch {
		case err == nil:
			present = append(present, m.name)
		case !isUnsupported(err):
			return nil, nil, fmt.Errorf("try the kernel module %s: %w", m.name, err)
		case m.optional:
			optional = append(optional, m.name)
		default:
			required = append(required, m.name)
		}
	}
	return required, optional, nil
}

// isUnsupported knows how Linux says that it lacks a netlink family, one of its
// subsystems, a table's family, and a type of chain or an expression.
func isUnsupported(err error) bool {
	kinds := []error{unix.EPROTONOSUPPORT, unix.EOPNOTSUPP, unix.EAFNOSUPPORT, os.ErrNotExist}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}
