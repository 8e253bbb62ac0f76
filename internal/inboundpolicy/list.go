package inboundpolicy

import (
	"cmp"
	"slices"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/sorted"
)

// List admits a caller that matches any of its entries, and so nobody if it has none.
type List struct {
	// Callers may send anything.
	Callers
	// Rules are in the order of their policies' names, and then as written.
	Rules []AllowRule `json:"rules,omitempty"`
}

// Callers are sorted, and none is repeated.
type Callers struct {
	Accounts   []Account `json:"serviceAccounts,omitempty"`
	Namespaces []string  `json:"namespaces,omitempty"`
	Networks   []string  `json:"cidrs,omitempty"`
}

// Entries has each caller as the CLI shows it: NAMESPACE/ACCOUNT, NAMESPACE/* or a network.
func (c *Callers) Entries() (entries []string) {
	for _, account := range c.Accounts {
		entries = append(entries, account.Namespace+"/"+account.Name)
	}
	for _, namespace := range c.Namespaces {
		entries = append(entries, namespace+"/*")
	}
	return append(entries, c.Networks...)
}

// Account is a Kubernetes service account.
type Account struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// union adds up the lists of policies. With no policy there is no list.
func union(policies []*Policy) *List {
	if len(policies) == 0 {
		return nil
	}
	var all List
	for _, p := range policies {
		all.add(p.Spec.Allow.Callers, p.Namespace)
		all.Rules = append(all.Rules, p.rules...)
	}
	return &all
}

// add takes the callers of a policy in a namespace.
func (c *Callers) add(more v1alpha1.Callers, namespace string) {
	for _, account := range more.ServiceAccounts {
		c.Accounts = append(c.Accounts, Account{Namespace: cmp.Or(string(account.Namespace), namespace), Name: account.Name})
	}
	slices.SortFunc(c.Accounts, func(a, b Account) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	c.Accounts = slices.Compact(c.Accounts)
	c.Namespaces = sorted.Set(append(c.Namespaces, texts(more.Namespaces)...))
	c.Networks = sorted.Set(append(c.Networks, more.CIDRs...))
}
