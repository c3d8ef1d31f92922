// Package manual holds the tests that run the programs of the README and the docs. They are not in
// the root package, which go test starts first: their go commands would compile what it is compiling too.
package manual
