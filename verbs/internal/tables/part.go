// Package tables holds the probe's wrappers of libibverbs and librdmacm, and reads the tables that
// they keep.
package tables

import (
	"embed"

	"mpistuck/internal/probe"
)

//go:embed c
var sources embed.FS

// Part is the verbs half of the probe.
var Part = probe.Part{Sources: sources, Headers: []string{"infiniband/verbs.h", "infiniband/mlx5dv.h", "rdma/rdma_cma.h"}}
