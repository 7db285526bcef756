//go:build !linux

package proc

// marked finds nothing without /proc, so only the process group is ended.
func marked(string) []int { return nil }
