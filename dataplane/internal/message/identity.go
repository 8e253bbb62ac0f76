package message

import (
	"slices"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// IdentityField tells an application who has called it.
const IdentityField = "Weir-Caller"

// IdentityNames is whatever a server may take for that field: its own name, and the one that
// grpc-gateway turns into metadata of that name. It must not be changed.
var IdentityNames = &http1.LooseNames{identityName, "grpcmetadata" + identityName}

const identityName http1.LooseName = "weircaller"

var removeIdentity = []Edit{
	{kind: removeAlike, field: http2.Field{Name: string(IdentityNames[0])}},
	{kind: removeAlike, field: http2.Field{Name: string(IdentityNames[1])}},
}

// SetIdentity leaves a request with one [IdentityField], or with none if id is empty. id must have no control byte.
//
// In HTTP/1 the field comes first, or a caller could hide it behind so many others that a server
// drops it, as Node does.
func SetIdentity(id string) []Edit {
	if id == "" {
		return removeIdentity
	}
	e := Add(IdentityField, id)
	e.kind = addFirst
	return slices.Clip(append(slices.Clone(removeIdentity), e))
}

// DropsIdentity reports a request whose Connection field would have a proxy inside the
// pod remove the [IdentityField] (RFC 9110 §7.6.1).
func (h *Head) DropsIdentity() bool {
	for list := range h.Values("connection") {
		for option := range strings.FieldsFuncSeq(list, isNoToken) {
			if identityName.Names(option) {
				return true
			}
		}
	}
	return false
}

func isNoToken(r rune) bool { return r > '~' || !http1.IsToken(byte(r)) }

// ClaimsIdentity reports HTTP/2 trailers that a server which joins them to the head would find an [IdentityField] in.
func ClaimsIdentity(trailers []http2.Field) bool {
	return slices.ContainsFunc(trailers, func(f http2.Field) bool { return IdentityNames.Name(f.Name) })
}
