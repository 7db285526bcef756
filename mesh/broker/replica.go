package broker

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// waitingGreeting is what a node says on its route port while it waits for its peers.
const waitingGreeting = "WAITING\r\n"

// aloneFile is created by a person, in a node's folder, to end its wait for peers that are gone for good.
const aloneFile = "start-without-peers"

// replaceReplicas sets a damaged node's whole store aside, so that nats-server takes it from the peers. With gaps in its streams
// or votes that it has forgotten, the node could serve or lead with less than the cluster has acknowledged.
//
// That is safe only if the peers have the data. So the node waits until each is either running or waiting as it is, and keeps
// its own store unless all are running: a cluster that was moved as a whole looks like a copy on every node.
func (s *store) replaceReplicas(ctx context.Context, opts *server.Options, suspects []suspect) error {
	// A power failure leaves streams that lack only their end. That is no reason to wait, since the peers may never come back.
	var causes []string
	wait := false
	for _, c := range suspects {
		if c.badBlocks != nil && !s.writeFailed {
			c.add("a record is damaged", true, false)
		}
		if causes = append(causes, c.causes...); c.causes != nil && !slices.Contains(c.causes, causeCopied) {
			s.log.Warn("a stream is damaged", "stream", filepath.Base(c.key), "cause", strings.Join(c.causes, "; "))
		}
		wait = wait || c.badMeta || slices.Contains(c.causes, causeCopied) || s.Clean && c.causes != nil || s.damagedWithin(c)
	}
	slices.Sort(causes)
	if causes = slices.Compact(causes); causes == nil {
		return nil
	}
	s.log.Warn("this node's store is damaged", "cause", strings.Join(causes, "; "))
	running, err := s.awaitPeers(ctx, opts, wait)
	if err != nil {
		return err
	}
	incidents, _ := s.Incidents()
	now := time.Now().UTC()
	incident := Incident{Time: now, Causes: causes, Told: true}
	if running {
		aside := s.asideDir(now, filepath.Base(s.root))
		s.log.Warn("this node takes its streams from its peers", "old", aside)
		s.Streams = map[string]streamFiles{}
		return cmp.Or(s.saveIncidents(append(incidents, incident)), os.MkdirAll(filepath.Dir(aside), 0o700), os.Rename(s.root, aside))
	}
	incident.Outcome = "not all of its peers were running with sound stores, so it kept what could be saved of its own"
	s.log.Error("this node keeps its own store", "outcome", incident.Outcome)
	err = s.saveIncidents(append(incidents, incident))
	for _, c := range suspects {
		delete(s.Streams, c.key)
		if len(c.Blocks) == 0 || c.badBlocks == nil && !c.badMeta {
			continue
		}
		// Unlike repair, this skips no sequences, which the cluster gives. A Raft log cannot have gaps, so one that would is left as it is.
		files, dir := map[string][]byte{}, s.dir(c.key)
		for _, n := range c.badBlocks {
			data, readErr := os.ReadFile(dir.block(n))
			if saved := dir.blockSums(n).salvage(data); !saved.dropped || !isRaftLog(c.key) {
				data = saved.data
			}
			files[dir.block(n)], err = data, cmp.Or(err, readErr)
		}
		if c.badMeta && c.Meta != "" {
			files[dir.meta()], files[dir.metaSum()] = []byte(c.Meta), []byte(dir.sumOfMeta([]byte(c.Meta)))
		}
		if err == nil {
			err = dir.replace(files, s.asideDir(now, c.key))
		}
	}
	return err
}

// damagedWithin reports whether a stream has a bad record before the end of its last block.
func (s *store) damagedWithin(c suspect) bool {
	return slices.ContainsFunc(c.badBlocks, func(n int) bool {
		data, _ := os.ReadFile(s.dir(c.key).block(n))
		saved := s.dir(c.key).blockSums(n).salvage(data)
		return !saved.droppedEnd || c.Blocks[n+1].Size > 0
	})
}

// awaitPeers reports whether every other node is running. With wait, it first waits until none is down.
func (s *store) awaitPeers(ctx context.Context, opts *server.Options, wait bool) (running bool, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(opts.Cluster.Host, strconv.Itoa(opts.Cluster.Port)))
	if err != nil {
		return false, err
	}
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				// Closing with unread input could reset the connection before the greeting is read.
				_ = conn.SetDeadline(time.Now().Add(time.Second))
				_, _ = io.WriteString(conn, waitingGreeting)
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}()
		}
	}()
	for logged := false; ; logged = true {
		var down []string
		waiting := 0
		for _, route := range opts.Routes {
			switch greeting, err := greetingOf(ctx, route.Host); {
			case err != nil:
				down = append(down, route.Host)
			case greeting == waitingGreeting:
				waiting++
			}
		}
		if down == nil || !wait || s.has(aloneFile) {
			s.remove(aloneFile)
			// The routes include this node's own.
			return down == nil && waiting == 1 && len(opts.Routes) > 2, nil
		}
		if !logged {
			s.log.Error("this node waits for its peers, to take its streams from them; if they are gone for good, create the file "+s.path(aloneFile), "down", down)
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// greetingOf returns what a route port says first. A running node says nothing there until TLS has begun.
func greetingOf(ctx context.Context, address string) (string, error) {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	// This is no TLS, so a running node hangs up at once. One that is suspended lets the time run out.
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = io.WriteString(conn, "PING\r\n")
	greeting := make([]byte, len(waitingGreeting))
	n, err := io.ReadFull(conn, greeting)
	if os.IsTimeout(err) {
		return "", err
	}
	return string(greeting[:n]), nil
}
