package spread

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/cluster/route"
	"mpistuck/ranks/internal/cluster/scheduler"
)

// The copies of the probe must stay while any rank may yet start a program, and mpistuck has by then
// become the launcher. So a process of its own, the keeper, sees to their removal.
const keeperFlag = "--keep-probe-copies"

// canServe is false in a program that would take the flag for its own.
var canServe bool

// keeping is what a keeper is told. Its copies last as long as a Slurm job, or else as a process.
type keeping struct {
	Path  string
	Job   string
	Hosts []string
	Owner int
}

// startKeeper goes through a shell that exits at once, or the launcher would inherit a child that it
// did not start.
func startKeeper(k keeping) error {
	if !canServe {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	order, err := json.Marshal(k)
	if err != nil {
		return err
	}
	command := exec.Command("/bin/sh", "-c", `exec 3<&0; "$0" "$1" <&3 3<&- &`, self, keeperFlag)
	command.Stdin, command.SysProcAttr = bytes.NewReader(order), &syscall.SysProcAttr{Setsid: true}
	command.Env = append(os.Environ(), preload+"=")
	if err := command.Run(); err != nil {
		return fmt.Errorf("nothing could be started to remove its copies: %w", err)
	}
	return nil
}

// ServeIfKeeper never returns in a process that was started as a keeper.
func ServeIfKeeper() {
	if canServe = true; !slices.Equal(os.Args[1:], []string{keeperFlag}) {
		return
	}
	var k keeping
	if json.NewDecoder(os.Stdin).Decode(&k) != nil {
		os.Exit(2)
	}
	// A batch system warns all of a job's processes with these.
	signal.Ignore(syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP, syscall.SIGINT)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	if k.Job != "" {
		k.throughJob(ctx)
	} else {
		k.afterOwner(ctx)
	}
	stop()
	os.Exit(0)
}

// removeAtEnd waits for the SIGTERM with which Slurm ends a job's steps. It ignores the signals that
// users have Slurm send as a warning. Its children ignore SIGTERM too: Slurm may signal them first, and
// the shell would then be gone before its own turn.
const removeAtEnd = `trap '' USR1 USR2 INT HUP QUIT ALRM; trap 'trap "" TERM; rm -f "$0"; kill -9 $!; exit 0' TERM; ` +
	`echo waiting; (trap '' TERM; exec sleep 2147483647) & wait`

// throughJob has a step wait on every node. No step could be started once the job is cancelled, which
// is how a hung one mostly ends.
func (k keeping) throughJob(ctx context.Context) {
	var steps errgroup.Group
	commands := scheduler.Beside(ctx, k.Job, "/bin/sh", "-c", removeAtEnd, k.Path)
	for _, step := range commands {
		steps.Go(func() error {
			if output, err := step.Output(); len(output) == 0 {
				return fmt.Errorf("it did not start: %w", err)
			}
			return nil
		})
	}
	// Under salloc this machine is none of the job's nodes.
	if steps.Wait() == nil && len(commands) > 0 || scheduler.AwaitEnd(ctx, k.Job) || ctx.Err() != nil {
		_ = os.Remove(k.Path)
	}
}

func (k keeping) afterOwner(ctx context.Context) {
	for ctx.Err() == nil && unix.Kill(k.Owner, 0) != unix.ESRCH {
		time.Sleep(200 * time.Millisecond)
	}
	_ = os.Remove(k.Path)
	var logins errgroup.Group
	logins.SetLimit(parallelCopies)
	for _, host := range k.Hosts {
		logins.Go(func() error {
			ctx, cancel := context.WithTimeout(context.Background(), copyPatience)
			defer cancel()
			return route.SSH{}.Command(ctx, host, "rm", "-f", k.Path).Run()
		})
	}
	_ = logins.Wait() // nobody is left to tell
}
