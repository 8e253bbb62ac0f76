// Package standalone holds black-box tests of the weir-proxy program, run from
// a file on loopback. They wait for events and assert nothing about time.
package standalone
