// Package routing has the tests of what rules do to traffic, as dialogues with the real proxy.
package routing
