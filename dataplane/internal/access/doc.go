// Package access judges a request by the methods and paths that an InboundPolicy allows.
//
// The request is forwarded as it came, and servers differ on what it then means: they decode a
// path or not, resolve its dot segments or not, and may take a method or a path from a header.
// So nothing is normalised here. A request is allowed only if each such reading of it is:
//
//   - The segments that a rule names must be spelt as the rule spells them.
//   - What follows a prefix may be anything that no reading takes out of that prefix.
//   - A method or a path in an override header must be allowed too.
//
// The package does no I/O, and judging allocates nothing.
package access
