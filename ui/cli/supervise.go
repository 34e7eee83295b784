package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"mpistuck/ui/internal/launch"
	"mpistuck/ui/internal/recording"
	"mpistuck/ui/internal/watchdog"
)

// supervisionFlags are those for which "run" stays beside its command.
type supervisionFlags struct {
	record   *recordFlags
	watchdog *watchdogFlags
	owners   *ownerFlags
}

func addSupervisionFlags(c *cobra.Command) supervisionFlags {
	f := supervisionFlags{addRecordFlags(c), addWatchdogFlags(c), addOwnerFlags(c)}
	c.Flags().StringVar(&f.record.path, "record", "", "record the job into this `FILE`")
	c.Flags().Var(&f.watchdog.limit, "watchdog", "report when the job is proven stuck, or has made no progress for this long; auto learns how long")
	return f
}

func (f supervisionFlags) wanted() bool { return f.record.path != "" || f.watchdog.limit != 0 }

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

// supervise runs a command as a child, and follows each job that it starts. Whatever goes wrong with
// that, the command runs on.
func supervise(c *cobra.Command, command launch.Command, flags supervisionFlags) (err error) {
	s := &watchdog.Supervisor{Output: c.ErrOrStderr(), Note: noter(c), Interval: flags.record.interval, Events: !flags.record.noEvents,
		Own: flags.owners.own, Library: flags.owners.library}
	if flags.watchdog.limit != 0 {
		s.Options = flags.watchdog.options()
	}
	if flags.record.path != "" {
		writer, err := flags.record.create()
		if err != nil {
			return err
		}
		s.Traces = recording.NewFiles(writer, flags.record.path, int64(flags.record.maxSize), s.Note)
	}
	child, err := command.Start(s.Options != nil)
	if err != nil {
		s.Traces.Close()
		return err
	}
	state, ended, err := s.Wait(c.Context(), child)
	s.Traces.Close()
	switch {
	case ended:
		return &exitError{status: flags.watchdog.status}
	case err != nil:
		return err
	}
	return &exitError{status: launch.EndAs(state)}
}
