package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/broker"
	"github.com/meshmail/meshmail/sidecar"
)

func upCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "up", Short: "Start the local broker", Args: takes(0, 0),
		Long: `Start the local broker. Any other command does so too when it needs one.
With --listen it is shared, under TLS, with the machines that you invite, until --listen off.`,
		Example: `  meshmail up
  meshmail up --listen 0.0.0.0:4222 --advertise build.example.com
  meshmail up --foreground --node node-1`,
	}
	foreground := cmd.Flags().Bool("foreground", false, "run it in this process, for a service manager")
	listen := cmd.Flags().String("listen", "", "share the mesh at `ADDRESS:PORT` from now on")
	advertise := cmd.Flags().String("advertise", "", "the `HOST`, or HOST:PORT, that other machines dial (default: the address, or this machine's name)")
	node := cmd.Flags().String("node", "", "run the cluster node in `DIR`, which cluster init wrote")
	monitor := cmd.Flags().Uint16("monitor", 0, "serve NATS's monitoring endpoint on loopback at `PORT` from now on; 0 ends that")
	cmd.MarkFlagsMutuallyExclusive("listen", "node")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) (err error) {
		local := s.Home.Broker(s.Program)
		switch {
		case *node != "":
			local, err = sidecar.Node(*node, s.Program)
		case s.Invitation != nil:
			err = usage{errors.New("an invitation's broker is started on its own machine; leave out --creds to start this home's")}
		default:
			err = s.share(cmd.Context(), *listen, *advertise)
		}
		if err == nil && cmd.Flags().Changed("monitor") {
			err = local.SetMonitor(cmd.Context(), int(*monitor))
		}
		switch {
		case err != nil:
			return err
		case *foreground && *node != "":
			return sidecar.ServeNode(cmd.Context(), local, s.Log)
		case *foreground:
			return s.Home.ServeBroker(cmd.Context(), s.Log)
		}
		address, err := local.Start()
		if err != nil {
			return err
		}
		text := fmt.Sprintf("The broker is up on %s, as process %d.", address.Addr, address.PID)
		if address.Monitor != "" {
			text += " Its monitoring is at http://" + address.Monitor + "/."
		} else if port := local.Monitor(); port != 0 {
			text += fmt.Sprintf(" It has no monitoring, since port %d was taken when it started.", port)
		}
		return s.print(cmd, text, address)
	})
	return s.prints(cmd)
}

// share stores where the broker listens, and stops one that listens elsewhere.
func (s *settings) share(ctx context.Context, listen, advertise string) error {
	keys, err := s.Home.Keys()
	switch {
	case err != nil:
		return err
	case keys.Network.Elsewhere() && listen != "off":
		return fmt.Errorf("this home uses the mesh at %s; --listen off returns it to a broker of its own", strings.Join(keys.Network.Servers, ", "))
	case listen == "":
		return nil
	}
	var network admin.Network
	if listen != "off" {
		host, port, err := net.SplitHostPort(listen)
		if n, _ := strconv.Atoi(port); err != nil || n < 1 || n > 65535 {
			return usage{errors.New("--listen takes an address and a port, such as 0.0.0.0:4222, or off")}
		}
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host, _ = os.Hostname()
		}
		if given, givenPort, err := net.SplitHostPort(advertise); err == nil {
			advertise, port = given, givenPort
		}
		server := net.JoinHostPort(strings.Trim(cmp.Or(advertise, host), "[]"), port)
		if advertise != "" && !nodeAddress.MatchString(server) {
			return usage{errors.New("--advertise takes a HOST or HOST:PORT, such as build.example.com:4222")}
		}
		network = admin.Network{Listen: listen, Servers: []string{server}}
	}
	moved := network.Listen != keys.Network.Listen
	if moved && network.Listen != "" {
		if _, err := s.Home.Broker(s.Program).Stop(ctx); err != nil {
			return err
		}
		// Stored, an address that cannot be had would keep every later command from starting the broker.
		if err := broker.CheckFree(ctx, listen); err != nil {
			_, restart := s.Home.Broker(s.Program).Start()
			return errors.Join(err, restart)
		}
	}
	if err := keys.SetNetwork(network); err != nil || !moved {
		return err
	}
	_, err = s.Home.Broker(s.Program).Stop(ctx)
	return err
}
