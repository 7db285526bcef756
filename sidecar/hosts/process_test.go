package hosts

import (
	"os"
	"testing"
)

func TestProcessIsNotALaterOneWithItsID(t *testing.T) {
	self := processOf(os.Getpid())
	if earlier := (process{self.PID, self.Start - 1}); !self.running() || earlier.running() || (process{}).running() {
		t.Errorf("this process runs: %v; an earlier one with its id: %v", self.running(), earlier.running())
	}
}
