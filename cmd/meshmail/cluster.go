package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/message"
)

func clusterCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "cluster", Short: "Put this home's mesh on a NATS cluster", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("say init, use or undo") },
	}
	cmd.AddCommand(clusterInitCommand(s), clusterUseCommand(s), clusterUndoCommand(s))
	return cmd
}

var nodeAddress = regexp.MustCompile(`^(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):(\d{1,5})(?::(\d{1,5}))?$`)

const leftBehind = "This home's own broker is stopped, and its mail stays there: backup before, and restore after, to move it.\n" +
	"To go back: meshmail cluster undo"

// moveMesh runs move, which points the home at another mesh and says what it did.
// It then stops the home's broker, or running agents would go on writing to that.
func (s *settings) moveMesh(cmd *cobra.Command, move func(*admin.Keys) (string, error)) error {
	keys, err := s.Home.Keys()
	if err != nil {
		return err
	}
	done, err := move(keys)
	if err != nil {
		return err
	}
	if _, err := s.Home.Broker(s.Program).Stop(cmd.Context()); err != nil {
		return err
	}
	return s.print(cmd, done+"\n"+leftBehind, nil)
}

func clusterInitCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "init HOST:PORT HOST:PORT HOST:PORT...", Short: "Write a folder for each node of a new cluster", Args: takes(3, 9),
		Long: "Write a folder for each node of a new cluster, and use that cluster from now on.\n" +
			"Nodes talk to each other on PORT+2000, or on the port given as HOST:PORT:PORT.\n" + leftBehind,
		Example: "  meshmail cluster init a.example.com:4222 b.example.com:4222 c.example.com:4222",
	}
	out := cmd.Flags().String("out", "meshmail-cluster", "write the folders in `DIR`")
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) error {
		var nodes []admin.Node
		taken := map[string]bool{}
		for _, arg := range args {
			var node admin.Node
			if parts := nodeAddress.FindStringSubmatch(arg); parts != nil {
				node.Host = parts[1] + parts[2]
				node.Port, _ = strconv.Atoi(parts[3])
				node.RoutePort, _ = strconv.Atoi(cmp.Or(parts[4], strconv.Itoa(node.Port+2000)))
			}
			for _, port := range []int{node.Port, node.RoutePort} {
				address := net.JoinHostPort(node.Host, strconv.Itoa(port))
				switch {
				case node.Host == "":
					return usage{fmt.Errorf("%s is not a HOST:PORT", message.Quote(arg))}
				case port < 1 || port > 65535 || taken[address]:
					return usage{fmt.Errorf("%s needs port %d, which is out of range or another node's; HOST:PORT:PORT names both of a node's ports", arg, port)}
				}
				taken[address] = true
			}
			nodes = append(nodes, node)
		}
		return s.moveMesh(cmd, func(keys *admin.Keys) (string, error) {
			folders, err := keys.WriteCluster(*out, nodes)
			return "Wrote " + strings.Join(folders, ", ") + ".\nCopy each to its machine, and there run: meshmail up --node FOLDER", err
		})
	})
	return cmd
}

func clusterUseCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "use HOST:PORT...", Short: "Keep one space in an account of a NATS cluster that you already run", Args: takes(1, 99),
		Long:    "Keep one space in a JetStream account of a NATS cluster that you already run, in operator mode and with TLS.\n" + leftBehind,
		Example: "  meshmail cluster use nats.example.com:4222 --space team --account-key team.nk",
	}
	f, account := cmd.Flags(), new(admin.Account)
	keyFile := f.String("account-key", "", "the `FILE` with the account's seed, or a signing key's")
	f.StringVar(&account.ID, "account", "", "the account's public `KEY`, if the seed is a signing key's")
	caFile := f.String("ca", "", "trust the authorities in `FILE` (default: the system's)")
	replicas := f.Int("replicas", 3, "keep `N` copies of every stream")
	_ = cmd.MarkFlagRequired("account-key")
	cmd.RunE = s.action(func(cmd *cobra.Command, servers []string) (err error) {
		if account.Space = s.Space; *replicas < 1 || *replicas > 5 {
			return usage{errors.New("--replicas is from 1 to 5")}
		}
		if account.Seed, err = admin.ReadAccountKey(*keyFile); err == nil && *caFile != "" {
			account.CA, err = admin.ReadAuthorities(*caFile)
		}
		if err != nil {
			return err
		}
		return s.moveMesh(cmd, func(keys *admin.Keys) (string, error) {
			network := admin.Network{Servers: servers, Replicas: *replicas, Account: account}
			if err := keys.TryAccount(cmd.Context(), network); err != nil {
				return "", fmt.Errorf("this home stays as it was: %w", err)
			}
			return "Space " + s.Space + " is now in that account.", keys.Move(network)
		})
	})
	return cmd
}

func clusterUndoCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use: "undo", Short: "Return to the mesh that this home had before the last init or use", Args: takes(0, 0),
		Example: "  meshmail cluster undo",
		RunE: s.action(func(cmd *cobra.Command, _ []string) error {
			keys, err := s.Home.Keys()
			if err != nil {
				return err
			}
			left := strings.Join(keys.Network.Servers, ", ")
			if err := keys.MoveBack(); err != nil {
				return err
			}
			now := "the mesh at " + strings.Join(keys.Network.Servers, ", ")
			if !keys.Network.Elsewhere() {
				now = "its own broker"
				if _, err := s.Home.Broker(s.Program).Start(); err != nil {
					return err
				}
			}
			return s.print(cmd, fmt.Sprintf("This home uses %s again. What was sent at %s stays there, as do agents that are running: restart them.", now, left), nil)
		}),
	}
}
