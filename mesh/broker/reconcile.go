package broker

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/internal/recovery"
	"github.com/meshmail/meshmail/mesh/internal/wire"
)

// Operate connects as the operator of a space, through dial.
type Operate func(space string, dial func() (net.Conn, error)) (*mesh.Conn, error)

// eachSpace connects to every space of a server. do must close the connection.
func eachSpace(srv *server.Server, operate Operate, do func(account string, conn *mesh.Conn) error) error {
	info, err := srv.Jsz(&server.JSzOptions{Accounts: true, Limit: 1 << 20})
	if err != nil {
		return err
	}
	for _, account := range info.AccountDetails {
		conn, connErr := operate(account.Name, Address{Addr: srv.Addr().String()}.Dial)
		if connErr == nil {
			connErr = do(account.Id, conn)
		}
		err = errors.Join(err, connErr)
	}
	return err
}

// reconcile compares each stream with the sequences that the space's other streams refer to, before any client
// is served. It returns the streams that are shorter, which need repair. If there are none, it tells the
// agents of every incident that they have not been told of.
func (s *store) reconcile(ctx context.Context, srv *server.Server, operate Operate) (short []suspect, err error) {
	incidents, _ := s.Incidents()
	waiting := slices.ContainsFunc(incidents, untold)
	err = eachSpace(srv, operate, func(account string, conn *mesh.Conn) error {
		defer conn.Close()
		var streams []string
		for key := range s.Streams {
			if accountOf(key) == account && stampOf(s.dir(key).meta()) != (stamp{}) {
				streams = append(streams, filepath.Base(key))
			}
		}
		if !slices.ContainsFunc(streams, isMailbox) && !slices.Contains(streams, wire.Positions) {
			return nil // it is still being set up
		}
		given, err := (&recovery.Client{Conn: conn}).Remembered(ctx, streams)
		if err != nil {
			return err
		}
		before := len(short)
		for stream, seq := range given {
			key := streamKey(account, stream)
			c := suspect{key: key, old: s.Streams[key], fault: fault{given: seq}}
			switch {
			case !slices.Contains(streams, stream):
				c.add(causeMissing, true, true)
			case seq > c.old.last():
				c.add(causeShort, true, true)
			default:
				continue
			}
			if c.inspection, err = s.dir(key).inspect(c.old, nil); err != nil {
				return err
			}
			short = append(short, c)
		}
		if len(short) > before {
			return nil
		}
		return s.tell(ctx, conn, account, incidents, streams, given)
	})
	if waiting {
		// A stream that was only suspected, and has lost nothing, is no incident.
		err = errors.Join(err, s.saveIncidents(slices.DeleteFunc(incidents, func(i Incident) bool { return i.Told && i.Causes == nil })))
	}
	return short, err
}

func untold(i Incident) bool { return !i.Told }

// tell reports one space's incidents to its agents, and marks them as Told.
func (s *store) tell(ctx context.Context, conn *mesh.Conn, account string, incidents []Incident, streams []string, given map[string]uint64) error {
	for n := range incidents {
		i := &incidents[n]
		if i.Told || i.Account != account {
			continue
		}
		if seq := given[i.Stream]; seq > i.Given && seq < i.Last && !i.Lost { // it skipped sequences as a precaution, and turns out to have lost some
			i.Lost, i.Causes = true, append(i.Causes, causeShort)
		}
		if i.Given = min(i.Last, max(i.Given, given[i.Stream])); i.Stream == wire.Positions && i.Lost {
			if err := s.markGaps(ctx, conn, account, streams, incidents); err != nil {
				return err
			}
		}
		outcome, err := (&recovery.Client{Conn: conn}).Recover(ctx, i.Damage, streams)
		if err != nil {
			return err
		}
		if outcome != "" && i.Causes == nil {
			i.Causes = []string{causeBlock}
		}
		i.Space, i.Told, i.Outcome, i.Kept = conn.Space(), true, outcome, nil
		if outcome != "" && i.CopiedAt.IsZero() {
			s.log.Error("damage lost data", "space", i.Space, "stream", i.Stream, "cause", strings.Join(i.Causes, "; "), "outcome", outcome)
		}
	}
	return nil
}

// markGaps runs after read positions were lost. It marks each mailbox's sequences that hold no mail, or they would count as unread.
func (s *store) markGaps(ctx context.Context, conn *mesh.Conn, account string, streams []string, incidents []Incident) error {
	for _, stream := range streams {
		key := streamKey(account, stream)
		if !isMailbox(key) || slices.ContainsFunc(incidents, func(i Incident) bool { return !i.Told && i.Account == account && i.Stream == stream }) {
			continue
		}
		files := s.Streams[key]
		found, _, err := s.plan(suspect{key: key, inspection: inspection{streamFiles: files}}, "")
		if err != nil {
			return err
		}
		found.After = found.Given // so that none of them counts as lost
		if _, err := (&recovery.Client{Conn: conn}).Recover(ctx, found.Damage, streams); err != nil {
			return err
		}
	}
	return nil
}
