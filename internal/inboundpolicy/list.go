package inboundpolicy

import (
	"cmp"
	"slices"
)

// List admits a caller that matches any of its entries, and so nobody if it has
// none. The entries are sorted, and none is repeated.
type List struct {
	Accounts   []Account `json:"serviceAccounts,omitempty"`
	Namespaces []string  `json:"namespaces,omitempty"`
	Networks   []string  `json:"cidrs,omitempty"`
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
		allow := p.Spec.Allow
		for _, account := range allow.ServiceAccounts {
			all.Accounts = append(all.Accounts, Account{Namespace: cmp.Or(string(account.Namespace), p.Namespace), Name: account.Name})
		}
		all.Namespaces = append(all.Namespaces, texts(allow.Namespaces)...)
		all.Networks = append(all.Networks, allow.CIDRs...)
	}
	slices.SortFunc(all.Accounts, func(a, b Account) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	slices.Sort(all.Namespaces)
	slices.Sort(all.Networks)
	return &List{Accounts: slices.Compact(all.Accounts), Namespaces: slices.Compact(all.Namespaces), Networks: slices.Compact(all.Networks)}
}
