package hosts

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// processInfo returns a process's name and parent, or nothing if it has ended.
func processInfo(pid int) (name string, parent int) {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	stat := string(data)
	start, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	if start < 0 || end < start {
		return "", 0
	}
	var state string
	_, _ = fmt.Sscan(stat[end+1:], &state, &parent)
	return stat[start+1 : end], parent
}
