package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/probe"
	"mpistuck/ranks"
)

// selfTestPatience bounds each launch, with any time in a queue.
const selfTestPatience = 3 * time.Minute

// SelfTest starts a deadlock of two ranks, with the probe of the mpistuck at self and without, and says
// what was made of it. The launcher is a command to which the program is added, or nil for the site's own.
func SelfTest(ctx context.Context, fixtures fs.FS, self string, launcher []string) []ranks.Check {
	compiler := siteCompiler()
	if len(launcher) == 0 {
		launcher = siteLauncher()
	}
	failed := func(err error, fix string) []ranks.Check {
		return []ranks.Check{{Name: "self-test", Status: "failed", Found: lastLines(err.Error()), Fix: fix}}
	}
	if compiler == "" || launcher == nil {
		return failed(errors.New("it needs an MPI compiler and a launcher on PATH"), "load your MPI's module, or set MPICC and name the launcher after --")
	}
	// Other nodes must see the program, and as a rule they see the cache.
	cache, _ := probe.CacheFolder()
	stage, err := All[0].prepareIn(ctx, cache, fixtures, compiler, "")
	if err != nil {
		return failed(err, "set MPICC to the compiler that you build MPI programs with")
	}
	defer stage.Remove()
	plain := append(slices.Clone(launcher), stage.program())
	return slices.Concat(
		[]ranks.Check{{Name: "self-test", Status: "ok", Found: "built with " + compiler + ", and started with " + shellquote.Join(launcher...)}},
		stage.try(ctx, "probed", true, append([]string{self, "run", "--"}, plain...)),
		stage.try(ctx, "unprobed", false, plain))
}

func firstOnPath(names ...string) string {
	for _, name := range names {
		if _, err := exec.LookPath(name); err == nil {
			return name
		}
	}
	return ""
}

func siteCompiler() string {
	if os.Getenv("CRAYPE_VERSION") != "" { // there cc brings MPI along
		return cmp.Or(os.Getenv("MPICC"), firstOnPath("cc"))
	}
	return cmp.Or(os.Getenv("MPICC"), firstOnPath("mpicc", "mpiicx"))
}

// siteLauncher prefers the MPI's own, which fits it whatever Slurm's default plugin is.
func siteLauncher() []string {
	switch name := firstOnPath("mpiexec", "mpirun", "srun"); {
	case name == "":
		return nil
	case name == "srun" && os.Getenv("SLURM_JOB_ID") == "":
		return []string{name, "--time=5", "-n", "2"}
	default:
		return []string{name, "-n", "2"}
	}
}

func (s *Stage) try(ctx context.Context, name string, probed bool, command []string) []ranks.Check {
	check := ranks.Check{Name: name, Status: "failed", Fix: `name a launcher that works here, as in "mpistuck doctor --self-test -- srun --mpi=pmix -n 2"`}
	snapshot, output, err := s.hang(ctx, command)
	if err != nil {
		check.Found = lastLines(err.Error())
		return []ranks.Check{check}
	}
	d := diagnose.Diagnose(snapshot)
	check.Found = "the deadlock was not found; the job printed: " + cmp.Or(lastLines(output), "nothing")
	if len(d.Findings) > 0 {
		f := d.Findings[0]
		check.Found = fmt.Sprintf("%s (%s): %s", f.Kind, map[bool]string{true: "proven", false: "suspected"}[f.Proven], f.Summary)
		if f.Kind == inspect.Deadlock && f.Culprits.Len() == snapshot.Job.Size && (f.Proven || !probed) {
			check.Status, check.Fix = "ok", ""
		} else if f.Kind != inspect.LaunchMismatch {
			check.Fix = "mend what is limited here, or else report this block as a bug"
		}
	}
	return append([]ranks.Check{check}, describeSight(name, snapshot, probed)...)
}

// hang returns the job's state once it stands still, or else as it is when the time is up.
func (s *Stage) hang(ctx context.Context, command []string) (_ *inspect.Snapshot, output string, _ error) {
	running, err := s.launch(permissions, command...)
	if err != nil {
		return nil, "", err
	}
	defer running.Stop()
	limited, cancel := context.WithTimeout(ctx, selfTestPatience)
	defer cancel()
	job, snapshot, err := running.AwaitHang(limited)
	if errors.Is(err, context.DeadlineExceeded) {
		if job, err = ranks.Attach(ctx, ranks.Target{PID: running.PID}); err != nil {
			return nil, "", fmt.Errorf("no ranks were found within %s: %w\n%s", selfTestPatience, err, running.Output())
		}
		_, _ = job.Sample(ctx, nil) // a diagnosis takes two
		snapshot, err = job.Sample(ctx, nil)
	}
	if job != nil {
		job.Close()
	}
	return snapshot, running.Output(), err
}

// describeSight names the MPI, and what could not be seen of the ranks.
func describeSight(name string, s *inspect.Snapshot, probed bool) (checks []ranks.Check) {
	add := func(check ranks.Check) {
		if check.Name = name; !slices.Contains(checks, check) {
			checks = append(checks, check)
		}
	}
	for _, r := range s.Ranks {
		if probed && r.MPI != nil && r.Process != nil {
			add(ranks.Check{Status: "ok", Found: cmp.Or(r.MPI.Library, "its MPI") + " is in " + r.Process.LibraryPath})
		}
		for _, gap := range r.Unobserved {
			// That it has no probe is the very thing that is tried.
			if probed || !strings.Contains(gap.Why, "without the probe") {
				add(ranks.Check{Status: "limited", Found: "not seen: " + gap.What + ", since " + gap.Why, Fix: gap.Fix})
			}
		}
	}
	for _, node := range s.Unreachable {
		add(ranks.Check{Status: "limited", Found: node.Host + " was not reached: " + node.Why})
	}
	return checks
}

// lastLines makes one line of a program's last words.
func lastLines(text string) string {
	const most = 600
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > most {
		return strings.ToValidUTF8(text[:most/3]+" ... "+text[len(text)-2*most/3:], "")
	}
	return text
}
