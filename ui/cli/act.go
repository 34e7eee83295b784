package cli

import "github.com/spf13/cobra"

func actionCommands() []*cobra.Command { return nil }
