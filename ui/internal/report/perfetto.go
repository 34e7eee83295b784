package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ui/internal/clean"
	"mpistuck/ui/internal/page"
)

// timeline writes Chrome's trace event format. The job is process 1 and rank n is process n+2, since
// real process ids repeat between nodes.
type timeline struct {
	report
	origin, now time.Time
	written     int
	threads     int
	job         *track
	ranks       map[int]*rankTracks
}

// track is a row of slices that do not overlap.
type track struct {
	pid, tid int
	open     string // the name of the slice under way, or empty
	since    time.Time
}

type rankTracks struct {
	pid     int
	samples *track
	calls   map[uint64]*track // by thread
	queues  map[queueKey]*queueTrack
}

type queueKey struct {
	queue  inspect.Queue
	object uint64
}

// queueTrack is a work queue, whose requests overlap.
type queueTrack struct {
	name string
	open []openRequest // oldest first
}

type openRequest struct {
	serial uint32
	id     int
	since  time.Time
}

// traceEvent is one element of traceEvents.
type traceEvent struct {
	Phase    string         `json:"ph"`
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	PID      int            `json:"pid"`
	TID      int            `json:"tid"`
	Time     json.Number    `json:"ts,omitempty"`
	Duration json.Number    `json:"dur,omitempty"`
	ID       map[string]int `json:"id2,omitempty"`
	Scope    string         `json:"s,omitempty"`
	Args     map[string]any `json:"args,omitempty"`
}

const jobProcess = 1

var unfinished = map[string]any{"end": "not seen"}

func (r report) timeline(snapshots iter.Seq[*inspect.Snapshot]) {
	t := &timeline{report: r, ranks: map[int]*rankTracks{}}
	t.printf(`{"displayTimeUnit":"ns","traceEvents":[`)
	for s := range snapshots {
		if t.Snapshot = s; t.job == nil {
			t.begin()
		}
		t.add()
	}
	if t.job != nil {
		t.close(t.job, t.now, nil)
	}
	for _, rank := range slices.Sorted(maps.Keys(t.ranks)) {
		t.close(t.ranks[rank].samples, t.now, nil)
		t.abandon(t.ranks[rank], t.now)
	}
	t.printf("\n],\"otherData\":{\"start\":%q}}\n", t.origin.UTC().Format(time.RFC3339Nano))
}

// begin sets time zero, with some room for ranks that are found later and have earlier events.
func (t *timeline) begin() {
	t.origin = t.Time
	if operations := t.History.Operations; len(operations) > 0 && operations[0].Time.Before(t.origin) {
		t.origin = operations[0].Time
	}
	t.origin = t.origin.Add(-time.Second).Truncate(time.Second)
	t.process(jobProcess, fmt.Sprintf("job %s (%s)", t.Job.ID, t.Job.Program))
	t.job = t.newTrack(jobProcess, "diagnosis")
}

func (t *timeline) add() {
	previous := t.now
	for _, o := range t.History.Operations {
		if t.options.Ranks != nil && !t.options.Ranks.Contains(o.Rank) || o.Rank < 0 {
			continue
		}
		tracks := t.tracksOf(o.Rank)
		if o.AfterLoss {
			t.abandon(tracks, previous)
			t.instant(tracks.samples, o.Time, "events were lost before this")
		}
		if o.Layer == inspect.RDMALayer {
			t.request(tracks, o)
		} else {
			t.call(tracks, o)
		}
		t.now = later(t.now, o.Time)
	}
	t.now = later(t.now, t.Time)
	for rank := range t.chosen() {
		at := t.Position(rank)
		t.show(t.tracksOf(rank.Rank).samples, strings.Join(strings.Fields(string(at.Activity)+" "+at.Call+" "+at.Site.Place()), " "))
	}
	t.show(t.job, t.verdict())
	for _, entry := range t.History.Log {
		t.instant(t.job, entry.Time, entry.Text)
	}
	if t.History.Lost > 0 {
		t.instant(t.job, t.Time, fmt.Sprintf("%d events lost", t.History.Lost))
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (t *timeline) verdict() string {
	d := diagnose.Diagnose(t.Snapshot)
	switch {
	case t.Job.Ended:
		return "ended"
	case len(d.Findings) > 0:
		return string(d.Verdict) + ": " + page.Headline(d.Findings[0]).String()
	}
	return string(d.Verdict)
}

func (t *timeline) tracksOf(rank int) *rankTracks {
	if t.ranks[rank] == nil {
		pid, name := rank+jobProcess+1, fmt.Sprint("rank ", rank)
		if r := t.Rank(rank); r != nil {
			name += " on " + r.Host
		}
		t.process(pid, name)
		t.ranks[rank] = &rankTracks{pid, t.newTrack(pid, "samples"), map[uint64]*track{}, map[queueKey]*queueTrack{}}
	}
	return t.ranks[rank]
}

func (t *timeline) process(pid int, name string) {
	t.emit(traceEvent{Phase: "M", Name: "process_name", PID: pid, Args: map[string]any{"name": clean.Text(name)}})
	t.emit(traceEvent{Phase: "M", Name: "process_sort_index", PID: pid, Args: map[string]any{"sort_index": pid}})
}

func (t *timeline) newTrack(pid int, name string) *track {
	// Readers take a thread whose id is that of some process for that process's main thread.
	const firstThread = 1 << 22
	t.threads++
	t.emit(traceEvent{Phase: "M", Name: "thread_name", PID: pid, TID: firstThread + t.threads, Args: map[string]any{"name": name}})
	return &track{pid: pid, tid: firstThread + t.threads}
}

// show has a track say something from this sample on.
func (t *timeline) show(row *track, name string) {
	if name != row.open {
		t.close(row, t.Time, nil)
		row.open, row.since = name, later(row.since, t.Time)
	}
}

func (t *timeline) close(row *track, end time.Time, args map[string]any) {
	if row.open == "" {
		return
	}
	from := later(row.since, t.origin)
	row.since = later(end, from)
	t.emit(traceEvent{Phase: "X", Name: row.open, PID: row.pid, TID: row.tid, Time: t.stamp(from), Duration: microseconds(row.since.Sub(from)), Args: args})
	row.open = ""
}

func (t *timeline) instant(row *track, at time.Time, text string) {
	t.emit(traceEvent{Phase: "i", Name: text, PID: row.pid, TID: row.tid, Time: t.stamp(at), Scope: "p"})
}

func (t *timeline) call(tracks *rankTracks, o inspect.Operation) {
	row := tracks.calls[o.Object]
	if row == nil {
		row = t.newTrack(tracks.pid, fmt.Sprint("MPI calls of thread ", o.Object))
		tracks.calls[o.Object] = row
	}
	if t.close(row, o.Time, nil); !o.Ends {
		row.open, row.since = o.Name, later(row.since, o.Time)
	}
}

func (t *timeline) request(tracks *rankTracks, o inspect.Operation) {
	const mostOpen = 1 << 16
	key := queueKey{o.Queue, o.Object}
	queue := tracks.queues[key]
	if queue == nil {
		queue = &queueTrack{name: t.queueName(o)}
		tracks.queues[key] = queue
	}
	if !o.Ends {
		if len(queue.open) >= mostOpen {
			t.retire(tracks, queue, o.Time, unfinished)
		}
		request := openRequest{o.Serial, t.written, o.Time}
		queue.open = append(queue.open, request)
		t.async("b", tracks, queue, request, o.Time, map[string]any{"request": clean.Text(o.Name)})
		return
	}
	for len(queue.open) > 0 && (o.Serial-queue.open[0].serial)%inspect.SerialSpan < inspect.SerialSpan/2 {
		t.retire(tracks, queue, o.Time, map[string]any{"failed": o.Failed && queue.open[0].serial == o.Serial})
	}
}

// queueName calls a QP by its number where a sample has seen it, and else by the probe's id.
func (t *timeline) queueName(o inspect.Operation) string {
	if o.Queue == inspect.SharedReceiveQueue {
		return fmt.Sprintf("SRQ %d receives", o.Object)
	}
	if r := t.Rank(o.Rank); r != nil && r.Verbs != nil {
		for _, qp := range r.Verbs.QPs {
			if qp.ID == o.Object {
				return fmt.Sprintf("QP %d on %s %ss", qp.QPN, qp.Device, o.Queue)
			}
		}
	}
	return fmt.Sprintf("QP with id %d %ss", o.Object, o.Queue)
}

// retire ends a queue's oldest request.
func (t *timeline) retire(tracks *rankTracks, queue *queueTrack, end time.Time, args map[string]any) {
	t.async("e", tracks, queue, queue.open[0], later(end, queue.open[0].since), args)
	queue.open = queue.open[1:]
}

// Readers put overlapping slices of one name on one track, so a request has its queue's name.
func (t *timeline) async(phase string, tracks *rankTracks, queue *queueTrack, request openRequest, at time.Time, args map[string]any) {
	t.emit(traceEvent{Phase: phase, Name: queue.name, Category: "RDMA", PID: tracks.pid, TID: tracks.samples.tid, Time: t.stamp(at), ID: map[string]int{"local": request.id}, Args: args})
}

// abandon ends all of a rank's operations whose real end will not be seen.
func (t *timeline) abandon(tracks *rankTracks, end time.Time) {
	for _, thread := range slices.Sorted(maps.Keys(tracks.calls)) {
		t.close(tracks.calls[thread], end, unfinished)
	}
	for _, queue := range slices.SortedFunc(maps.Values(tracks.queues), func(a, b *queueTrack) int { return cmp.Compare(a.name, b.name) }) {
		for len(queue.open) > 0 {
			t.retire(tracks, queue, end, unfinished)
		}
	}
}

func (t *timeline) stamp(at time.Time) json.Number { return microseconds(max(0, at.Sub(t.origin))) }

func microseconds(d time.Duration) json.Number {
	return json.Number(fmt.Sprintf("%d.%03d", d/time.Microsecond, d%time.Microsecond))
}

func (t *timeline) emit(event traceEvent) {
	event.Name = clean.Text(event.Name)
	line, _ := json.Marshal(event)
	if t.written++; t.written > 1 {
		t.printf(",")
	}
	t.printf("\n%s", line)
}
