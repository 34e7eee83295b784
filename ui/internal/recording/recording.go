// Package recording turns the samples of a job into what a trace keeps.
package recording

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/inspect/trace"
	"mpistuck/ranks"
	"mpistuck/ui/internal/fresh"
	"mpistuck/ui/internal/page"
)

// Suffix ends the name of a trace.
const Suffix = ".trace"

// ProfileSpan is how far back the profiles of a live view or a recording reach.
const ProfileSpan = 8 * time.Second

// DefaultMaxSize bounds a trace, unless the user says otherwise.
const DefaultMaxSize = 1 << 30

// excerpts remembers the source around culprits' calls, so that each place is read once.
type excerpts map[inspect.Frame]excerpt

type excerpt struct {
	lines    map[int]string
	modified time.Time
	retry    page.Retry
}

// added returns the snapshot as it is recorded, with the source lines that a report on it would show.
func (e excerpts) added(s *inspect.Snapshot, d inspect.Diagnosis) *inspect.Snapshot {
	const reach, mostPlaces, mostRemembered = 4, 16, 1000
	if len(e) > mostRemembered {
		clear(e)
	}
	recorded, places := *withoutVariables(s), 0
	recorded.History.Source, recorded.History.SourceModified = map[string]map[int]string{}, map[string]time.Time{}
	for _, finding := range d.Findings {
		sites := finding.Sites
		if finding.Origin != nil {
			sites = append([]inspect.Site{{Frame: finding.Origin.Frame}}, sites...)
		}
		for _, site := range sites {
			if places++; places > mostPlaces {
				return &recorded
			}
			at := site.Frame
			// A container's lines come only once its rank has stood still.
			source, inside := page.SourceInContainer(s, at.File)
			if known, read := e[at]; inside || !read || known.retry.Due() {
				if !inside {
					source = page.ReadSource(at.File, s.Job.User)
				}
				e[at] = excerpt{source.Excerpt(at.Line, reach), source.Modified, source.Retry}
			}
			if recorded.History.Source[at.File] == nil {
				recorded.History.Source[at.File] = map[int]string{}
			}
			maps.Copy(recorded.History.Source[at.File], e[at].lines)
			if e[at].modified.After(recorded.History.SourceModified[at.File]) {
				recorded.History.SourceModified[at.File] = e[at].modified
			}
		}
	}
	return &recorded
}

// withoutVariables leaves out the program's variables, any of which may be the contents of a message.
func withoutVariables(s *inspect.Snapshot) *inspect.Snapshot {
	has := func(r inspect.Rank) bool { return r.Process != nil && len(r.Process.Variables) > 0 }
	if !slices.ContainsFunc(s.Ranks, has) {
		return s
	}
	bare := *s
	bare.Ranks = slices.Clone(s.Ranks)
	for i := range bare.Ranks {
		if r := &bare.Ranks[i]; has(*r) {
			r.Process = new(*r.Process)
			r.Process.Variables = nil
			r.Unobserved = append(slices.Clip(r.Unobserved), inspect.Unobserved{What: "variables", Why: "a recording holds none of the program's data"})
		}
	}
	return &bare
}

// Observer samples a job for a recording.
type Observer struct {
	job      *ranks.Job
	culprits inspect.RankSet
	excerpts excerpts
}

// NewObserver returns an Observer of a job.
func NewObserver(job *ranks.Job) *Observer { return &Observer{job: job, excerpts: excerpts{}} }

// Sample returns a snapshot as it was seen and as it is to be recorded. The culprits of the sample
// before are in full.
func (o *Observer) Sample(ctx context.Context, detail inspect.RankSet) (seen, recorded *inspect.Snapshot, d inspect.Diagnosis, err error) {
	if seen, err = o.job.Sample(ctx, detail.Union(o.culprits)); err != nil {
		return nil, nil, d, err
	}
	d = diagnose.Diagnose(seen)
	o.culprits = LikelyCulprits(d)
	return seen, o.excerpts.added(seen, d), d, nil
}

// FileStem names the files that mpistuck writes unasked, after the job and the time.
func FileStem(job inspect.Job) string {
	id := strings.Map(func(r rune) rune {
		if strings.ContainsRune("0123456789._abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", r) {
			return r
		}
		return '-'
	}, job.ID)
	if id != "" {
		id = id[:min(len(id), 40)] + "-"
	}
	return "mpistuck-" + id + time.Now().Format("20060102-150405")
}

// Switched samples a job for the live view, and records while it is switched on.
type Switched struct {
	observer *Observer

	mutex   sync.Mutex // not held while sampling, so that the switch answers at once
	job     inspect.Job
	writer  *trace.Writer
	path    string
	failure error // why the recording stopped by itself, until someone has been told
}

// NewSwitched returns a recorder that is off.
func NewSwitched(job *ranks.Job) *Switched {
	job.Profile(ProfileSpan)
	return &Switched{observer: NewObserver(job)}
}

// Sample is the job's. If the trace cannot be written, the recording stops, and the snapshot's log
// says why. Calls must not overlap.
func (r *Switched) Sample(ctx context.Context, detail inspect.RankSet) (s *inspect.Snapshot, err error) {
	on := r.On()
	var recorded *inspect.Snapshot
	if on {
		s, recorded, _, err = r.observer.Sample(ctx, detail)
	} else {
		s, err = r.observer.job.Sample(ctx, detail)
	}
	if err != nil {
		return nil, err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.job = s.Job; !on || r.writer == nil {
		return s, nil
	}
	if err := r.writer.Append(recorded); err != nil {
		_ = r.stop()
		r.failure = Stopped(err)
		s.History.Log = append(slices.Clip(s.History.Log), inspect.LogEntry{Time: time.Now(), Text: r.failure.Error()})
	}
	return s, nil
}

// Record starts a new trace in the working folder, or finishes it, and returns its path.
func (r *Switched) Record(on bool) (path string, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	switch {
	case !on:
		return r.path, r.stop()
	case r.writer != nil:
		return r.path, nil
	}
	stem, err := fresh.Name(FileStem(r.job), func(stem string) (err error) {
		r.writer, err = trace.Create(stem+Suffix, trace.Options{MaxSize: DefaultMaxSize})
		return err
	})
	if err != nil {
		return "", err
	}
	r.path, r.failure = stem+Suffix, nil
	r.observer.job.GatherOperations(true)
	return r.path, nil
}

// On reports whether it is recording.
func (r *Switched) On() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.writer != nil
}

// Close finishes a recording that is on.
func (r *Switched) Close() error {
	_, err := r.Record(false)
	return err
}

func (r *Switched) stop() (err error) {
	if err, r.failure = r.failure, nil; r.writer != nil {
		r.observer.job.GatherOperations(false)
		err, r.writer = r.writer.Close(), nil
	}
	return err
}

// LikelyCulprits are the few ranks that the next sample should have in full.
func LikelyCulprits(d inspect.Diagnosis) inspect.RankSet {
	const most = 8
	var culprits inspect.RankSet
	for _, finding := range d.Findings {
		if both := culprits.Union(finding.Culprits); both.Len() <= most {
			culprits = both
		}
	}
	return culprits
}

// Stopped explains a failure to append.
func Stopped(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG) {
		err = fmt.Errorf("%w; make room, record elsewhere, or set --max-size", err)
	}
	return fmt.Errorf("the recording stopped: %w\nWhat was written is kept, and the job runs on", err)
}
