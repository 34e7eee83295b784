package cli

import "github.com/spf13/cobra"

func attachCommand() *cobra.Command {
	c := dumpCommand()
	c.Use = "attach [TARGET]"
	return c
}
