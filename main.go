// Mpistuck says why an MPI job is stuck, shows the evidence, and frees the job where it can.
package main

import (
	"os"

	"mpistuck/ui/cli"
)

func main() { os.Exit(cli.Main()) }
