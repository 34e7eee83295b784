package inspect

// Verbs is a rank's RDMA state.
type Verbs struct {
	// Completions counts the work completions that the rank has polled. It is a sign of progress.
	Completions uint64
}

// Port is one port of an RDMA device.
type Port struct {
	Device string
	Number int
}
