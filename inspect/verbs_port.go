package inspect

import "slices"

// Port is one port of an RDMA device. Its counters are those of the whole node.
type Port struct {
	Device    string
	Number    int
	State     string // such as ACTIVE or DOWN
	Physical  string // such as LinkUp or Polling
	LinkLayer string // InfiniBand or Ethernet
	Rate      string
	Counters  []Counter // sorted by name; those that are 0 are left out
}

// Counter is one of a port's counters, under the driver's name for it.
type Counter struct {
	Name  string
	Value uint64
	Delta uint64 // since the round before
	// Trouble marks a count of errors, drops or retries, as against one of traffic.
	Trouble bool
}

// followPorts fills in how far each counter moved since the round before.
func (s *Snapshot) followPorts(earlier *Snapshot) {
	before := make(map[string][]Port, len(earlier.Nodes))
	for _, node := range earlier.Nodes {
		before[node.Host] = node.Ports
	}
	for _, node := range s.Nodes {
		for _, then := range before[node.Host] {
			for _, port := range node.Ports {
				if port.Device == then.Device && port.Number == then.Number {
					port.follow(then)
				}
			}
		}
	}
}

func (p Port) follow(then Port) {
	for i := range p.Counters {
		counter := &p.Counters[i]
		counter.Delta = counter.Value
		if at := slices.IndexFunc(then.Counters, func(c Counter) bool { return c.Name == counter.Name }); at >= 0 {
			counter.Delta -= min(counter.Value, then.Counters[at].Value) // a counter can be reset
		}
	}
}
