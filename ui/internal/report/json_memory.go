package report

import "mpistuck/inspect"

type jsonMemory struct {
	Count       int                `json:"registrations"`
	Bytes       uint64             `json:"bytes"`
	InUse       *uint64            `json:"in_use_bytes,omitempty"`
	Idle        *uint64            `json:"idle_bytes,omitempty"`
	Failures    *uint64            `json:"failures,omitempty"`
	LastSuccess *float64           `json:"last_success_age_seconds,omitempty"`
	InFlight    []jsonRegistration `json:"in_flight,omitzero"`
	Failed      []jsonRegistration `json:"failed,omitzero"`
	Overlaps    []jsonOverlap      `json:"overlaps,omitzero"`
	Limits      *jsonLimits        `json:"limits,omitempty"`
}

type jsonMR struct {
	ID      uint64        `json:"id"`
	Device  string        `json:"device"`
	Address *string       `json:"address,omitempty"`
	Length  uint64        `json:"length"`
	Access  []string      `json:"access,omitzero"`
	LKey    uint32        `json:"lkey,omitempty"`
	RKey    uint32        `json:"rkey,omitempty"`
	Use     inspect.MRUse `json:"use,omitempty"`
	Age     *float64      `json:"age_seconds,omitempty"`
	jsonPlace
}

type jsonRegistration struct {
	Device     string            `json:"device"`
	Address    string            `json:"address"`
	Length     uint64            `json:"length"`
	Access     []string          `json:"access"`
	Thread     int               `json:"tid"`
	Error      string            `json:"error,omitempty"`
	Attempts   uint64            `json:"attempts,omitempty"`
	Held       bool              `json:"held,omitempty"`
	Superseded bool              `json:"superseded,omitempty"`
	Limit      inspect.LimitKind `json:"limit,omitempty"`
	Age        *float64          `json:"age_seconds,omitempty"`
	Last       *float64          `json:"last_attempt_age_seconds,omitempty"`
	jsonPlace
}

type jsonOverlap struct {
	Address string    `json:"address"`
	Length  uint64    `json:"length"`
	Devices [2]string `json:"devices"`
	MRs     [2]uint64 `json:"mrs"`
}

type jsonLimits struct {
	Pinned   uint64       `json:"pinned_bytes"`
	Soft     int64        `json:"memlock_soft"`
	Hard     int64        `json:"memlock_hard"`
	Exempt   bool         `json:"memlock_exempt"`
	CanRaise bool         `json:"memlock_raisable"`
	Cgroups  []jsonCgroup `json:"cgroups"`
}

type jsonCgroup struct {
	Path       string `json:"path"`
	Device     string `json:"device"`
	Objects    int64  `json:"objects"`
	MaxObjects int64  `json:"max_objects"`
	Handles    int64  `json:"handles"`
	MaxHandles int64  `json:"max_handles"`
	Writable   bool   `json:"writable"`
}

type jsonNode struct {
	Host  string     `json:"host"`
	Ports []jsonPort `json:"ports"`
}

type jsonPort struct {
	Device    string        `json:"device"`
	Number    int           `json:"port"`
	State     string        `json:"state"`
	Physical  string        `json:"physical_state"`
	LinkLayer string        `json:"link_layer"`
	Rate      string        `json:"rate"`
	Counters  []jsonCounter `json:"counters"`
}

type jsonCounter struct {
	Name    string `json:"name"`
	Value   uint64 `json:"value"`
	Delta   uint64 `json:"delta"`
	Trouble bool   `json:"trouble"`
}

func (of verbsOf) memory(m *inspect.Memory) jsonMemory {
	out := jsonMemory{
		Count: m.Count, Bytes: m.Bytes, InUse: known(of.probed, m.InUseBytes), Idle: known(of.probed, m.IdleBytes),
		Failures: known(of.probed, m.Failures), LastSuccess: age(of.rank, m.LastSuccess),
	}
	if of.probed {
		out.InFlight, out.Failed = each(m.InFlight, of.registration), each(m.Failed, of.registration)
		out.Overlaps = each(m.Overlaps, func(o inspect.Overlap) jsonOverlap { return jsonOverlap{hex(o.Address), o.Length, o.Devices, o.MRs} })
	}
	if l := m.Limits; l != nil {
		out.Limits = &jsonLimits{l.Pinned, l.MemlockSoft, l.MemlockHard, l.MemlockExempt, l.CanRaiseMemlock,
			each(l.Cgroups, func(c inspect.CgroupBudget) jsonCgroup { return jsonCgroup(c) })}
	}
	return out
}

func (of verbsOf) mr(mr inspect.MR) jsonMR {
	out := jsonMR{mr.ID, mr.Device, address(mr.Address), mr.Length, nil, mr.LKey, mr.RKey, mr.Use, age(of.rank, mr.Created), place(mr.Site)}
	if of.probed {
		out.Access = append([]string{}, mr.Access...)
	}
	return out
}

func (of verbsOf) registration(r inspect.Registration) jsonRegistration {
	return jsonRegistration{
		r.Device, hex(r.Address), r.Length, append([]string{}, r.Access...), r.Thread, r.Error, r.Attempts,
		r.Held, r.Superseded, r.Limit, age(of.rank, r.Since), age(of.rank, r.Last), place(r.Site),
	}
}

func node(n inspect.Node) jsonNode {
	return jsonNode{n.Host, each(n.Ports, func(p inspect.Port) jsonPort {
		return jsonPort{p.Device, p.Number, p.State, p.Physical, p.LinkLayer, p.Rate,
			each(p.Counters, func(c inspect.Counter) jsonCounter { return jsonCounter(c) })}
	})}
}
