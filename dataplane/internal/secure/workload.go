package secure

import (
	"crypto/x509"

	"github.com/weirmesh/weir/endpoints"
)

// WorkloadOf is the zero value if the controller that signed a certificate named no workload. An
// operator's root may have other issuers, whose subjects can be any text.
func WorkloadOf(c *x509.Certificate) endpoints.Workload {
	if len(c.Subject.OrganizationalUnit) != 1 {
		return endpoints.Workload{}
	}
	if w := (endpoints.Workload{Kind: c.Subject.OrganizationalUnit[0], Name: c.Subject.CommonName}); w.Valid() {
		return w
	}
	return endpoints.Workload{}
}

// Self is what the sidecar's certificate says of it, or zero values if it has none.
func (i *Identity) Self() (endpoints.Account, endpoints.Workload) {
	c := i.current.Load()
	if c == nil {
		return endpoints.Account{}, endpoints.Workload{}
	}
	return accountOf(c.certificate.Leaf), WorkloadOf(c.certificate.Leaf)
}
