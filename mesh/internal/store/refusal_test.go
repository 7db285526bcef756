package store

import "testing"

func TestOnlyALastingRefusalByMostServersIsBelieved(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name                      string
		servers, refusing, rounds int
		want                      bool
	}{
		{"one server, briefly", 1, 1, refusalRounds - 1, false},
		{"one server, for good", 1, 1, refusalRounds + 1, true},
		{"one of three, with the others down", 3, 1, 10 * refusalRounds, false},
		{"one of two, with the other down", 2, 1, 10 * refusalRounds, false},
		{"two of three", 3, 2, refusalRounds + 1, true},
	} {
		var r refusals
		believed := false
		for range 3 { // each spell ends with a connection that is taken
			for dial := range c.rounds * c.servers {
				if r.dialed(); dial%c.servers < c.refusing {
					_, lasting := r.add(c.servers)
					believed = believed || lasting
				}
			}
			r.reset()
		}
		if believed != c.want {
			t.Errorf("%s: believed is %v", c.name, believed)
		}
	}
}
