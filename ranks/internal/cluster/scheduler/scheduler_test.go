package scheduler

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mpistuck/internal/hostlist"
)

// answers puts a command on PATH that prints the text, on its standard error if it is to fail.
func answers(t *testing.T, command, text string, status int) {
	t.Helper()
	folder := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\ncat >&%d <<'END'\n%s\nEND\nexit %d\n", 1+min(status, 1), text, status)
	if err := os.WriteFile(filepath.Join(folder, command), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", folder+":"+os.Getenv("PATH"))
}

func summary(jobs []*Job) string {
	var lines []string
	for _, j := range jobs {
		lines = append(lines, fmt.Sprint(j.ID, " ", j.User, " ", j.Program, " ", j.Size, " ", []string{"running", "pending", "suspended", "finished"}[j.Phase], j.Hosts, j.Marks))
	}
	return strings.Join(lines, "; ")
}

const qstat = `Job Id: 77.head.site
    Job_Name = solver
    Job_Owner = user1@login1.site
    job_state = R
    exec_host = n01/0*4+n01/1*4+n0
	2/0*8
    Resource_List.ncpus = 16
`

// PBS, LSF and Flux are held only to the forms that their manuals give.
func TestFind(t *testing.T) {
	for _, c := range []struct {
		scheduler           Scheduler
		id, command, output string
		status              int
		want                string
	}{
		{pbs{}, "77", "qstat", qstat, 0, "77.head.site user1 solver 16 running[n01 n02] [pbs:77]"},
		{pbs{}, "78", "qstat", "Job Id: 78.head\n    Job_Owner = user1@a\n    job_state = Q", 0, "78.head user1  0 pending[] [pbs:78]"},
		{pbs{}, "79", "qstat", "qstat: 79.head Job has finished, use -x or -H to obtain historical job information", 35, "79   0 finished[] []"},
		{pbs{}, "80", "qstat", "qstat: Unknown Job Id 80.head", 153, ""},
		{lsf{}, "91", "bjobs", "91|0|user1|RUN|4*n1:n2:n2|a|b", 0, "91 user1 a|b 6 running[n1 n2] [lsf:91]"},
		{lsf{}, "92[3]", "bjobs", "92|3|user1|PEND|-|sweep[3]", 0, "92[3] user1 sweep[3] 0 pending[] [lsf:92[3]]"},
		{lsf{}, "93", "bjobs", "Job <93> is not found", 255, ""},
		{flux{}, "ƒ2a9XkT", "flux", "ƒ2a9XkT|user1|RUN|8|n[1-2]|solver", 0, "f2a9XkT user1 solver 8 running[n1 n2] [flux:f2a9XkT]"},
		{flux{}, "f2a9XkU", "flux", "f2a9XkU|user1|INACTIVE|8|n1|solver", 0, "f2a9XkU user1 solver 8 finished[n1] [flux:f2a9XkU]"},
		{slurm{}, "5", "squeue", "5|5|7|7|user1|SUSPENDED|None|2|n[1-2]|n1|alpha|two\nlines", 0, "5 user1 two 2 suspended[n1 n2] [slurm:5]"},
	} {
		t.Run(c.scheduler.Name()+" "+c.id, func(t *testing.T) {
			answers(t, c.command, c.output, c.status)
			if jobs, err := c.scheduler.Find(t.Context(), c.id); !c.scheduler.Accepts(c.id) || err != nil || summary(jobs) != c.want {
				t.Errorf("got %q and %v, not %q", summary(jobs), err, c.want)
			}
		})
	}
}

func TestASchedulersFailureIsPassedOn(t *testing.T) {
	answers(t, "bjobs", "LSF is down. Please wait ...", 255)
	if _, err := (lsf{}).Find(t.Context(), "1"); !strings.Contains(fmt.Sprint(err), "bjobs failed: LSF is down") {
		t.Errorf("got %v", err)
	}
}

func FuzzJobID(f *testing.F) {
	for _, id := range []string{"48213.0", "48213_4", "5+1", "77[3].head@b", "ƒ2a9XkT", "-1"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		for _, s := range All {
			if s.Accepts(id) && (id == "" || id[0] == '-' || strings.ContainsAny(id, " \n,;$'\"/")) {
				t.Errorf("%s accepts %q", s.Name(), id)
			}
		}
	})
}

func FuzzOutput(f *testing.F) {
	for _, output := range []string{qstat, "91|0|user1|RUN|4*n1:n2|a", "f2a|user1|RUN|8|n[1-2]|a", "5|5+0|7|7|user1|RUNNING|None|2|n[1-2]|n1|alpha|a"} {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		for _, parse := range []func(string) []*Job{pbs{}.parse, lsf{}.parse, flux{}.parse, func(output string) []*Job { return slurm{}.parse(output, "all") }} {
			for _, job := range parse(output) {
				for _, host := range job.Hosts {
					if err := hostlist.Check(host); err != nil {
						t.Error(err)
					}
				}
			}
		}
	})
}

func TestAJobsEndIsNotAwaitedOfASlurmThatIsGone(t *testing.T) {
	answers(t, "squeue", "Unable to contact slurm controller", 1)
	if AwaitEnd(t.Context(), "5") {
		t.Error("a failure was taken for the job's end")
	}
	answers(t, "squeue", "5|5|7|7|user1|COMPLETED|None|2|n[1-2]|n1|alpha|solver", 0)
	if !AwaitEnd(t.Context(), "5") {
		t.Error("the job's end was missed")
	}
}
