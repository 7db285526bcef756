package main

import "github.com/spf13/cobra"

func backupCommand(*settings) *cobra.Command  { return &cobra.Command{Use: "backup"} }
func restoreCommand(*settings) *cobra.Command { return &cobra.Command{Use: "restore"} }
