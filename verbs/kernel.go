package verbs

import (
	"cmp"
	"slices"
	"sync"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/kernel"
	"mpistuck/verbs/internal/tables"
)

// round is what the kernel listed for the whole node at one moment.
type round struct {
	began      inspect.Stamp
	hasDevices bool
	err        error
	byThread   map[int][]kernel.Resource
	qps        map[sized]kernel.Resource // by number
	addresses  sync.Map                  // a port's GIDs and LID, read when first needed
}

// sized is a device with a QP's number, a CQ's size or an MR's length.
type sized struct {
	device string
	number uint64
}

func (r *round) index(resources []kernel.Resource, devices kernel.Devices) {
	r.byThread, r.qps = map[int][]kernel.Resource{}, map[sized]kernel.Resource{}
	moves := map[string]bool{}
	for _, device := range devices.Names() {
		moves[device] = devices.MovesPSNs(device)
	}
	for _, resource := range resources {
		resource.HasPSNs = resource.HasPSNs && moves[resource.Device]
		r.byThread[resource.Thread] = append(r.byThread[resource.Thread], resource)
		if resource.Kind == kernel.QP {
			r.qps[sized{resource.Device, uint64(resource.QPN)}] = resource
		}
	}
}

func (r *round) resourcesOf(pid int) []kernel.Resource {
	if len(r.byThread) == 0 {
		return nil
	}
	var resources []kernel.Resource
	for _, thread := range kernel.Threads(pid) {
		resources = append(resources, r.byThread[thread]...)
	}
	return resources
}

// tickSlack is how far the probe's coarse clock may lag, on a loaded machine.
const tickSlack = 1000

const (
	whyUnprobed = "the rank runs without the probe"
	whyUnseen   = "it was made past the probe's wrappers"
	whyNoRoom   = "the probe's table had no room for it, or it was made past the probe's wrappers"
	whyNoPosts  = "the device sent packets for it, but no post came through libibverbs"
	whyNoPolls  = "it serves a QP that bypasses the probe, and is not polled through libibverbs"
)

// merge holds the probe's objects against the kernel's, which were listed a little earlier. So a
// difference shows a bypass only if the rank has not touched an object of that kind since.
func (r *round) merge(rank *tables.Rank, resources []kernel.Resource) {
	quiet := func(changed uint64) bool { return changed == 0 || changed+tickSlack < uint64(r.began) }
	unchanged := [...]bool{
		kernel.QP: quiet(rank.Changed.QP), kernel.SRQ: quiet(rank.Changed.SRQ), kernel.CQ: quiet(rank.Changed.CQ),
		kernel.MR: quiet(rank.Changed.MR), kernel.CMID: quiet(rank.Changed.CMID),
	}
	for i := range rank.QPs {
		if listed, found := r.qps[sized{rank.QPs[i].Device, uint64(rank.QPs[i].QPN)}]; found {
			updateQP(&rank.QPs[i], rank.QPFacts[i], listed, unchanged[kernel.QP])
		}
	}
	markUnpolledCQs(rank)
	known := count(&rank.Verbs)
	for _, resource := range resources {
		if key := identify(resource); known[key] > 0 {
			known[key]--
		} else if unchanged[resource.Kind] {
			addListed(&rank.Verbs, resource)
		}
	}
}

func updateQP(qp *inspect.QP, facts tables.QPFacts, listed kernel.Resource, unchanged bool) {
	const psnMask = 1<<24 - 1
	qp.HasPSNs, qp.SendPSN, qp.RecvPSN = listed.HasPSNs, listed.SendPSN, listed.RecvPSN
	// Errors move a QP behind the program's back. Other changes are the program's own.
	if unchanged || listed.State == "ERR" && qp.State == "RTS" {
		qp.State = cmp.Or(listed.State, qp.State)
	}
	sent := listed.HasPSNs && facts.HasFirstPSN && listed.State == "RTS" && (listed.SendPSN^facts.FirstPSN)&psnMask != 0
	// A driver that does not report PSNs, as for iWARP, gives 0.
	if unchanged && sent && listed.SendPSN != 0 && qp.Sends.Posted == 0 {
		qp.Unobserved = cmp.Or(qp.Unobserved, whyNoPosts)
	}
}

func markUnpolledCQs(rank *tables.Rank) {
	bypassed := map[uint64]bool{}
	for _, qp := range rank.QPs {
		if qp.Unobserved != "" {
			bypassed[qp.SendCQ], bypassed[qp.RecvCQ] = true, true
		}
	}
	for i := range rank.CQs {
		if cq := &rank.CQs[i]; bypassed[cq.ID] && !rank.CQFacts[i].Polled {
			cq.Unobserved = cmp.Or(cq.Unobserved, whyNoPolls)
		}
	}
}

// identity is as much as the probe and the kernel both know of an object.
type identity struct {
	kind kernel.Kind
	sized
}

func identify(resource kernel.Resource) identity {
	switch resource.Kind {
	case kernel.QP:
		return identity{kernel.QP, sized{resource.Device, uint64(resource.QPN)}}
	case kernel.MR:
		return identity{kernel.MR, sized{resource.Device, resource.Size}}
	case kernel.CMID: // its device can change
		return identity{kind: kernel.CMID}
	}
	// A provider may round a CQ's size in its own way.
	return identity{resource.Kind, sized{device: resource.Device}}
}

func count(v *inspect.Verbs) map[identity]int {
	known := map[identity]int{}
	add := func(resource kernel.Resource) { known[identify(resource)]++ }
	for _, qp := range v.QPs {
		add(kernel.Resource{Kind: kernel.QP, Device: qp.Device, QPN: qp.QPN})
	}
	for _, srq := range v.SRQs {
		add(kernel.Resource{Kind: kernel.SRQ, Device: srq.Device})
	}
	for _, cq := range v.CQs {
		add(kernel.Resource{Kind: kernel.CQ, Device: cq.Device})
	}
	for _, mr := range v.Memory.MRs {
		add(kernel.Resource{Kind: kernel.MR, Device: mr.Device, Size: mr.Length})
	}
	for range v.CMIDs {
		add(kernel.Resource{Kind: kernel.CMID})
	}
	return known
}

func nextID[T any](objects []T, id func(T) uint64) uint64 {
	if len(objects) == 0 {
		return 1
	}
	return id(objects[len(objects)-1]) + 1
}

// addListed adds an object that only the kernel knows.
func addListed(v *inspect.Verbs, listed kernel.Resource) {
	why := whyUnseen
	if v.KernelOnly {
		why = whyUnprobed
	} else if v.Untracked != (inspect.ObjectCounts{}) {
		why = whyNoRoom
	}
	switch listed.Kind {
	case kernel.QP:
		v.QPs = append(v.QPs, inspect.QP{
			ID: nextID(v.QPs, func(qp inspect.QP) uint64 { return qp.ID }), Device: listed.Device, Port: listed.Port,
			QPN: listed.QPN, Type: listed.Type, State: listed.State, PeerQPN: listed.PeerQPN,
			HasPSNs: listed.HasPSNs, SendPSN: listed.SendPSN, RecvPSN: listed.RecvPSN, Unobserved: why,
		})
	case kernel.SRQ:
		v.SRQs = append(v.SRQs, inspect.SRQ{
			ID: nextID(v.SRQs, func(srq inspect.SRQ) uint64 { return srq.ID }), Device: listed.Device, Unobserved: why,
		})
	case kernel.CQ:
		v.CQs = append(v.CQs, inspect.CQ{
			ID: nextID(v.CQs, func(cq inspect.CQ) uint64 { return cq.ID }), Device: listed.Device,
			Size: int(listed.Size), Unobserved: why,
		})
	case kernel.MR:
		v.Memory.MRs = append(v.Memory.MRs, inspect.MR{
			ID: nextID(v.Memory.MRs, func(mr inspect.MR) uint64 { return mr.ID }), Device: listed.Device,
			Length: listed.Size, LKey: listed.LKey, RKey: listed.RKey, Use: inspect.MRUseUnknown,
		})
	case kernel.CMID:
		addListedID(v, listed)
	}
}

// A listener on every address is listed once for each device.
func addListedID(v *inspect.Verbs, listed kernel.Resource) {
	listensThere := func(id inspect.CMID) bool { return id.State == "listening" && id.Local == listed.Local }
	if listed.State != "listening" || !slices.ContainsFunc(v.CMIDs, listensThere) {
		v.CMIDs = append(v.CMIDs, inspect.CMID{
			ID: nextID(v.CMIDs, func(id inspect.CMID) uint64 { return id.ID }), Device: listed.Device,
			State: listed.State, Local: listed.Local, Peer: listed.Peer, QPN: listed.QPN,
		})
	}
}

// addAddresses gives each QP its own address, in the form in which its peers name it. A datagram QP on
// RoCE chooses its GID for each message, so it gets that of another QP on its port.
func (r *Reader) addAddresses(current *round, rank *tables.Rank) {
	type entry struct {
		device      string
		port, index int
	}
	const byLID = -1
	look := func(key entry) string {
		address, known := current.addresses.Load(key)
		if !known {
			if address = r.devices.LID(key.device, key.port); key.index != byLID {
				address = r.devices.GID(key.device, key.port, key.index)
			}
			current.addresses.Store(key, address)
		}
		return address.(string)
	}
	gids := map[entry]string{}
	for i, facts := range rank.QPFacts {
		qp := &rank.QPs[i]
		if qp.Type == "DCT" && r.devices.GID(qp.Device, qp.Port, 0) == "" { // on a bond it names one of the links
			qp.Port = 1
		}
		port := entry{qp.Device, qp.Port, byLID}
		if qp.Peer != "" || qp.FromRing && qp.Type != "RC" {
			qp.Local = look(port)
		}
		if qp.Peer != "" && facts.Global || qp.Type == "DCT" && qp.Local == "" {
			qp.Local = look(entry{qp.Device, qp.Port, facts.GIDIndex})
			gids[port] = qp.Local
		}
	}
	for i := range rank.QPFacts {
		if qp := &rank.QPs[i]; qp.FromRing && qp.Type == "UD" && qp.Local == "" {
			qp.Local = gids[entry{qp.Device, qp.Port, byLID}]
		}
	}
}
