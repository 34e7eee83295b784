package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect/trace"
	"mpistuck/ranks"
)

// supervisionFlags are those for which "run" stays beside its command.
type supervisionFlags struct {
	record   *recordFlags
	watchdog *watchdogFlags
}

func addSupervisionFlags(c *cobra.Command) supervisionFlags {
	f := supervisionFlags{addRecordFlags(c), addWatchdogFlags(c)}
	c.Flags().StringVar(&f.record.path, "record", "", "record the job into this `FILE`")
	c.Flags().DurationVar(&f.watchdog.limit, "watchdog", 0, "report when the job is proven stuck, or has made no progress for this long")
	return f
}

func (f supervisionFlags) wanted() bool { return f.record.path != "" || f.watchdog.limit > 0 }

func (f supervisionFlags) check(c *cobra.Command) error {
	given := c.Flags().Changed
	for needed, names := range map[string][]string{"record": {"max-size", "force", "no-events"}, "watchdog": watchdogFlagNames} {
		if i := slices.IndexFunc(names, given); i >= 0 && !given(needed) {
			return usageError("--%s has no effect without --%s", names[i], needed)
		}
	}
	switch {
	case given("record") && f.record.path == "":
		return usageError("--record takes the name of the file to write")
	case given("watchdog"):
		if !given("interval") && !given("record") {
			f.record.interval = f.watchdog.interval()
		}
		return cmp.Or(checkInterval(f.record.interval), f.watchdog.check("watchdog"))
	case given("interval") && !given("record"):
		return usageError("--interval has no effect without --record or --watchdog")
	}
	return checkInterval(f.record.interval)
}

const (
	// killPatience is how long a command has to end after the watchdog's SIGTERM.
	killPatience = 30 * time.Second
	// lastSamplePatience is how long the end of a job may wait for the end of its recording.
	lastSamplePatience = 10 * time.Second
)

// supervise runs a command as a child, and follows each job that it starts. Whatever goes wrong with
// that, the command runs on.
func supervise(c *cobra.Command, command launch, flags supervisionFlags) (err error) {
	over := make(chan struct{})
	f := &follower{notes: c.ErrOrStderr(), interval: flags.record.interval, events: !flags.record.noEvents, over: over}
	if flags.record.path != "" {
		if f.writer, err = flags.record.create(); err != nil {
			return err
		}
	}
	writer, signals := f.writer, make(chan os.Signal, len(relayedSignals))
	signal.Notify(signals, relayedSignals...)
	// A note to a closed pipe must not end mpistuck. The command gets its own SIGPIPE.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	bystander := newWitness()
	var child *os.Process
	err = command.start(func(program string, args, env []string) (err error) {
		child, err = os.StartProcess(program, args, &os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
		return errors.Unwrap(err)
	})
	if err != nil {
		f.finish(writer)
		return err
	}
	if flags.watchdog.limit > 0 {
		f.dog = newWatchdog(flags.watchdog, f.interval, f.notes)
		f.dog.terminate = func() {
			_ = child.Signal(syscall.SIGTERM)
			time.AfterFunc(killPatience, func() { _ = child.Kill() })
		}
	}
	go relay(signals, child, bystander, f.dog != nil)

	ctx, cancel := context.WithCancel(context.WithoutCancel(c.Context()))
	defer cancel()
	followed := make(chan struct{})
	go func() {
		defer close(followed)
		f.followChild(ctx, child.Pid)
	}()
	state, err := child.Wait()
	close(over)
	if f.dog == nil || !f.dog.busy.Load() {
		time.AfterFunc(lastSamplePatience, cancel)
	}
	<-followed
	f.finish(writer)
	switch {
	case f.dog != nil && f.dog.ended:
		return &exitError{status: flags.watchdog.status}
	case err != nil:
		return err
	}
	return exitAs(state)
}

// exitAs ends mpistuck as the command ended.
func exitAs(state *os.ProcessState) error {
	status, _ := state.Sys().(syscall.WaitStatus)
	if !status.Signaled() {
		return &exitError{status: status.ExitStatus()}
	}
	// A shell stops its script only if its child died of the signal. Of the others Go would print a stack.
	if s := status.Signal(); s == syscall.SIGHUP || s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGKILL {
		signal.Reset(s)
		_ = syscall.Kill(os.Getpid(), s)
		time.Sleep(time.Second)
	}
	return &exitError{status: 128 + int(status.Signal())}
}

// followChild follows one job after another, as a script may start several.
func (f *follower) followChild(ctx context.Context, pid int) {
	defer func() {
		if fault := recover(); fault != nil {
			note(f.notes, "mpistuck failed, and the job runs on unwatched: %v\n%s", fault, debug.Stack())
		}
	}()
	for first := true; f.dog == nil || !f.dog.ended; first = false {
		job := f.awaitJob(ctx, pid)
		if job == nil {
			if first {
				note(f.notes, "the command ended before any of its ranks was seen, so nothing was recorded or watched")
			}
			return
		}
		err := f.follow(ctx, job)
		if job.Close(); err != nil {
			note(f.notes, "%v", err)
			return
		}
	}
}

// awaitJob looks for the command's ranks until the command ends, less and less often.
func (f *follower) awaitJob(ctx context.Context, pid int) (job *ranks.Job) {
	const soonest, latest, longWait = 50 * time.Millisecond, 5 * time.Second, time.Minute
	var asks <-chan os.Signal
	if f.dog != nil {
		asks = f.dog.asks
	}
	err := errors.New("it has only just started")
	for began, warned := time.Now(), false; ; {
		select {
		case <-f.over:
			return nil
		case <-asks:
			note(f.notes, "watchdog: there is no job to report on: %v", err)
		case <-time.After(min(soonest+time.Since(began)/4, latest)):
		}
		if job, err = ranks.Attach(ctx, ranks.Target{PID: pid}); err == nil {
			return job
		}
		if _, several := errors.AsType[*ranks.SeveralJobsError](err); several {
			err = errors.New("the command runs several jobs at once; put \"mpistuck run\" before each launcher")
		}
		if !warned && time.Since(began) > longWait {
			warned = true
			note(f.notes, "still looking for ranks to watch: %v", err)
		}
	}
}

func (f *follower) finish(writer *trace.Writer) {
	if writer == nil {
		return
	}
	if err := writer.Close(); err != nil {
		note(f.notes, "%v", err)
	}
}
