{{/*
The controller does not start with an address that it cannot parse, and would say so only in its log.
So these take just what its parsers take. A test in internal/mesh compares the two.
*/}}

{{- define "weir.ipv4Pattern" -}}
{{ replace "N" `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)` `(N\.){3}N` }}
{{- end }}

{{/* IPv6address of RFC 3986, section 3.2.2. H is a group of digits, and V an IPv4 address. */}}
{{- define "weir.ipv6Pattern" -}}
{{- $before := `(H:){6}|::(H:){5}|H?::(H:){4}|((H:)?H)?::(H:){3}|((H:){0,2}H)?::(H:){2}|((H:){0,3}H)?::H:|((H:){0,4}H)?::` }}
{{- printf `((%s)(H:H|V)|((H:){0,5}H)?::H|((H:){0,6}H)?::)` $before | replace "H" `([[:xdigit:]]{1,4})` | replace "V" (include "weir.ipv4Pattern" .) }}
{{- end }}

{{/* Takes text, and is empty unless netip.ParsePrefix would take it. */}}
{{- define "weir.isNetwork" -}}
{{- $pattern := printf `^(%s/([12]?\d|3[0-2])|%s/([1-9]?\d|1[01]\d|12[0-8]))$` (include "weir.ipv4Pattern" .) (include "weir.ipv6Pattern" .) }}
{{- if regexMatch $pattern . }}true{{ end }}
{{- end }}

{{/* Takes text, and is empty unless mesh.ParseCollector would take it. */}}
{{- define "weir.isCollector" -}}
{{- $port := `([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])` }}
{{- $address := printf `([\w-]+(\.[\w-]+)*\.?|\[%s\])(:%s)?` (include "weir.ipv6Pattern" .) $port }}
{{- $pattern := printf `^(grpcs?://%s|(https?://)?%s(/[\w.~-]+)*)/?$` $address $address }}
{{- /* Some letters outside ASCII have their lower case inside it. */}}
{{- if and (regexMatch `^[[:ascii:]]*$` (trim .)) (regexMatch $pattern (trim . | lower)) }}true{{ end }}
{{- end }}
