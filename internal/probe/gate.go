package probe

import (
	"context"
	"errors"
	"sync"
	"time"
	"unsafe"
)

// GateKind is a kind of operation before which a gate stops threads.
type GateKind uint32

// The kinds of operation.
const (
	Calls GateKind = gateCall
	Turns GateKind = gateProgress
	Verb  GateKind = gateVerb
)

const (
	gateOffset = unsafe.Offsetof(coreTables{}.gate)
	// renewal leaves room for several to come late, on a busy node.
	renewal = leaseMilliseconds * time.Millisecond / 10
)

// Gate stops the threads of a process before some of their operations. It is a lease, which is
// renewed until Open: if mpistuck dies, the gate opens by itself within seconds.
type Gate struct {
	segment *Segment
	unclaim func()

	mutex sync.Mutex
	kind  GateKind
	timer *time.Timer // nil once the gate is open
}

// Arrival is a thread that has stopped at a gate.
type Arrival struct {
	Thread    int
	Operation string
}

// Gate takes charge of the process's gate, which stops nothing before the first Admit.
func (s *Segment) Gate() (*Gate, error) {
	if _, err := s.core(); err != nil {
		return nil, err
	}
	unclaim, err := s.claim(gateOffset)
	if err != nil {
		return nil, err
	}
	g := &Gate{segment: s, unclaim: unclaim}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.timer = time.AfterFunc(renewal, func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		if g.timer != nil {
			_ = g.renew()
			g.timer.Reset(renewal)
		}
	})
	return g, nil
}

// renew also sets the kind, which the probe clears if the lease ever ran out.
func (g *Gate) renew() error {
	return errors.Join(
		write(g.segment, gateOffset+unsafe.Offsetof(gate{}.lease), uint64(Now()+leaseMilliseconds)),
		write(g.segment, gateOffset+unsafe.Offsetof(gate{}.kinds), uint32(g.kind)),
	)
}

// Admit closes the gate to one kind of operation. If a thread already stands before such an
// operation, one is let through. The function that it returns waits for the next thread to stop.
func (g *Gate) Admit(kind GateKind) (arrival func(context.Context) (Arrival, error), err error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	core, err := g.segment.core()
	if err != nil {
		return nil, err
	}
	if g.timer == nil {
		return nil, errors.New("the gate has been opened")
	}
	before, allowed := core.gate, core.gate.passed
	if before.waiting > 0 && GateKind(before.kind) == kind {
		allowed++
	}
	g.kind = kind
	if err := errors.Join(write(g.segment, gateOffset+unsafe.Offsetof(before.allowed), allowed), g.renew()); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (Arrival, error) {
		_, err := g.segment.await(ctx, func(c coreTables) bool {
			return c.gate.stops != before.stops && c.gate.passed == allowed && c.gate.waiting > 0 && GateKind(c.gate.kind) == kind
		})
		if err != nil {
			return Arrival{}, err
		}
		// The first read may have passed the name before it was written.
		core, err := g.segment.core()
		return Arrival{g.segment.threads.translate(core.gate.tid), Text(core.gate.operation[:])}, err
	}, nil
}

// Open lets all threads go, and gives up the gate.
func (g *Gate) Open() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.timer == nil {
		return
	}
	g.timer.Stop()
	g.timer, g.kind = nil, 0
	_ = g.renew()
	g.unclaim()
}

// Uses reports whether the process has published a section.
func (s *Segment) Uses(id SectionID) bool {
	core, err := s.core()
	return err == nil && core.sections[id].version != 0
}

// Gated reports whether a thread stands at the gate, whichever mpistuck closed it.
func (s *Segment) Gated() bool {
	core, err := s.core()
	return err == nil && core.gate.waiting > 0 && core.gate.kinds != 0
}
