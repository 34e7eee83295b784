package tracer

import (
	"context"
	"encoding/gob"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// helperName is the helper's whole command line.
const helperName = "mpistuck-tracer"

var canServe atomic.Bool

func isHelper() bool { return len(os.Args) == 1 && os.Args[0] == helperName }

// A session gets rid of a tracee that will not stop by ending its own thread. Go never ends the main
// thread, so no session may run on it.
func init() {
	if isHelper() {
		runtime.LockOSThread()
	}
}

// ServeIfHelper must be the first call in main and TestMain. In the helper it never returns.
func ServeIfHelper() {
	canServe.Store(true)
	if !isHelper() {
		return
	}
	signal.Ignore(unix.SIGPIPE)
	if err := allowNudges(); err != nil {
		os.Exit(1)
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
	h := &helper{encoder: gob.NewEncoder(os.Stdout), holds: map[int]*hold{}}
	go func() {
		h.serve(ctx, gob.NewDecoder(os.Stdin))
		stop()
	}()
	<-ctx.Done()
	h.mutex.Lock() // kept, so that no session starts any more
	h.attached.Wait()
	os.Exit(0)
}

type helper struct {
	sending sync.Mutex
	encoder *gob.Encoder
	cancels sync.Map // request number → context.CancelFunc

	mutex    sync.Mutex
	holds    map[int]*hold
	attached sync.WaitGroup // sessions that have yet to let go
}

// hold is the queue of the session that holds one process.
type hold struct {
	jobs     chan job
	stepping atomic.Int64 // the thread that is being stepped, or 0
	ctx      context.Context
	cancel   context.CancelFunc
}

type job struct {
	request
	ctx context.Context
}

func (h *helper) serve(ctx context.Context, decoder *gob.Decoder) {
	for {
		var r request
		if decoder.Decode(&r) != nil {
			return
		}
		if r.Op != opCancel {
			h.dispatch(ctx, r)
		} else if cancel, ok := h.cancels.Load(r.Number); ok {
			cancel.(context.CancelFunc)()
		}
	}
}

// dispatch never blocks, so that the end of the input is always noticed.
func (h *helper) dispatch(ctx context.Context, r request) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	held := h.holds[r.Thread.PID]
	if held == nil && r.Op == opHold {
		held = h.startHold(ctx, r.Thread.PID)
	}
	brief := r.Op == opCapture || r.Op == opWake
	switch {
	case held != nil && brief && held.stepping.Load() == int64(r.Thread.TID):
		go h.reply(r, Capture{}, ErrStepping)
	case brief && (held == nil || held.stepping.Load() != 0):
		h.attached.Add(1)
		go h.visit(job{r, ctx})
	case held != nil:
		h.enqueue(held, r)
	case r.Op == opRelease:
		go h.reply(r, Capture{}, nil)
	default:
		go h.reply(r, Capture{}, ErrNotHeld)
	}
}

func (h *helper) enqueue(held *hold, r request) {
	ctx, cancel := context.WithCancel(held.ctx)
	h.cancels.Store(r.Number, cancel)
	select {
	case held.jobs <- job{r, ctx}:
	default:
		go h.reply(r, Capture{}, ErrWontStop)
	}
	if r.Op == opRelease {
		delete(h.holds, r.Thread.PID)
		held.cancel()
	}
}

func (h *helper) reply(r request, capture Capture, err error) {
	if cancel, ok := h.cancels.LoadAndDelete(r.Number); ok {
		cancel.(context.CancelFunc)()
	}
	h.sending.Lock()
	defer h.sending.Unlock()
	_ = h.encoder.Encode(respond(r.Number, capture, err)) // serve notices that mpistuck has gone
}

// visit serves a request for which a thread is stopped only for a moment.
func (h *helper) visit(j job) {
	s := newSession(j.Thread.PID)
	capture, err := s.do(j)
	s.end()
	h.attached.Done()
	h.reply(j.request, capture, err)
}

func (h *helper) startHold(ctx context.Context, pid int) *hold {
	const backlog = 4096
	held := &hold{jobs: make(chan job, backlog)}
	held.ctx, held.cancel = context.WithCancel(ctx)
	h.holds[pid] = held
	h.attached.Add(1)
	go func() {
		s := newSession(pid)
		answerLast := h.keep(s, held)
		s.end()
		h.attached.Done()
		h.retire(pid, held)
		answerLast()
	}()
	return held
}

// keep serves a hold until it is over. The request that ended it is answered by the function that
// keep returns, once the process has been let go.
func (h *helper) keep(s *session, held *hold) func() {
	// If the process is killed, its parent hears of it only after we have.
	reaping := time.NewTicker(100 * time.Millisecond)
	defer reaping.Stop()
	for {
		select {
		case <-held.ctx.Done():
			return func() {}
		case <-reaping.C:
			if s.reap(); len(s.threads) == 0 && s.parked == nil && held.stepping.Load() == 0 && len(held.jobs) == 0 {
				return func() {}
			}
		case j := <-held.jobs:
			capture, err := s.do(j)
			switch {
			case j.Op == opRelease, j.Op == opHold && err != nil:
				return func() { h.reply(j.request, capture, err) }
			case j.Op == opHold:
				held.stepping.Store(0)
			case j.Op == opLoosen && err == nil:
				held.stepping.Store(int64(j.Thread.TID))
			case held.stepping.Load() != 0: // a capture that was queued as the step began has stopped another thread
				s.detachAllBut(int(held.stepping.Load()))
			}
			go h.reply(j.request, capture, err)
		}
	}
}

// retire answers what is still queued for a hold that is over.
func (h *helper) retire(pid int, held *hold) {
	held.cancel()
	h.mutex.Lock()
	if h.holds[pid] == held {
		delete(h.holds, pid)
	}
	h.mutex.Unlock()
	for len(held.jobs) > 0 {
		if j := <-held.jobs; j.Op == opRelease {
			h.reply(j.request, Capture{}, nil)
		} else {
			h.reply(j.request, Capture{}, ErrNotHeld)
		}
	}
}
