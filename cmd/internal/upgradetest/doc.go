// Package upgradetest stores one of everything with each released meshmail, replaces the binary with
// today's, and checks that all of it is still there. `make test-upgrade` builds the releases and runs it.
//
// Start at upgrade_test.go. A new kind of state gets a function in the list in stored_test.go.
package upgradetest
