package inspect

// Endpoint names a QP as its peers do.
type Endpoint struct {
	Address string
	QPN     uint32
}

// Destination is where a request on the QP goes.
func (q *QP) Destination(request WorkRequest) Endpoint {
	if request.PeerQPN != 0 {
		return Endpoint{request.Peer, request.PeerQPN}
	}
	return Endpoint{q.Peer, q.PeerQPN}
}

// QPOwners returns the rank of each QP that has an address of its own. Where nodes share an address, as
// on separate subnets, it leaves out those that are ambiguous.
func (s *Snapshot) QPOwners() map[Endpoint]int {
	owners, shared := map[Endpoint]int{}, []Endpoint{}
	for i := range s.Ranks {
		for j := 0; s.Ranks[i].Verbs != nil && j < len(s.Ranks[i].Verbs.QPs); j++ {
			if qp := &s.Ranks[i].Verbs.QPs[j]; qp.Local != "" {
				end := Endpoint{qp.Local, qp.QPN}
				if _, taken := owners[end]; taken {
					shared = append(shared, end)
				}
				owners[end] = s.Ranks[i].Rank
			}
		}
	}
	for _, end := range shared {
		delete(owners, end)
	}
	return owners
}
