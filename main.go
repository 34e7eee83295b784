// Mpistuck says why an MPI job is stuck, shows the evidence, and frees the job where it can.
package main

import (
	"embed"
	"os"

	"mpistuck/ui/cli"
)

//go:embed fixtures/world.h fixtures/hangs/recv_ring.c fixtures/hangs/barrier_in_branch.c fixtures/hangs/wrong_tag.c
//go:embed fixtures/scenarios fixtures/lab/rdma-guest fixtures/traces/demos
var fixtures embed.FS

func main() { os.Exit(cli.Main(fixtures)) }
