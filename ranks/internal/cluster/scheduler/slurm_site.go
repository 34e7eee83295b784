package scheduler

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// ClustersVariable is Slurm's own, and stands for its commands' --clusters.
const ClustersVariable = "SLURM_CLUSTERS"

const clusterName = `\w[\w-]{0,63}`

// cluster is the value of that option: a name or a list of them, or empty for this machine's own.
type cluster string

func (s slurm) clusters() cluster {
	if s.ownOnly {
		return ""
	}
	return cluster(os.Getenv(ClustersVariable))
}

// qualify keeps an id from being taken for that of another cluster's job, wherever it is typed later.
func (c cluster) qualify(id string) string {
	if c == "" {
		return id
	}
	return string(c) + ":" + id
}

func (c cluster) settings() []string {
	if c == "" {
		return nil
	}
	return []string{ClustersVariable + "=" + string(c)}
}

// environment leaves out the variables that stand for options. Inside a job they describe that job's
// tasks, and would shape the agents' step.
func (c cluster) environment() []string {
	return append(slices.DeleteFunc(os.Environ(), isSlurmOption), c.settings()...)
}

func isSlurmOption(setting string) bool {
	name, _, _ := strings.Cut(setting, "=")
	family, _, _ := strings.Cut(name, "_")
	return name == "LD_PRELOAD" || slices.Contains([]string{"SLURM", "SLURMD", "SRUN", "SQUEUE", "SINFO", "SCANCEL", "SBCAST", "SCONTROL"}, family) &&
		!findsSlurm(name) && !slices.Contains([]string{"SLURM_JWT", "SLURM_SACK_KEY", "SLURM_SACK_JWKS"}, name)
}

// findsSlurm is true of the variables that say where Slurm is. They hold no credential.
func findsSlurm(name string) bool {
	return slices.Contains([]string{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET"}, name)
}

func (c cluster) ask(ctx context.Context, args ...string) (string, error) {
	return query(ctx, c.environment(), args...)
}

// siteConfig is what of a cluster's configuration decides how steps are started. It is zero if unknown.
type siteConfig struct {
	version   int // 230201 is 23.02.1
	slingshot bool
}

var (
	versionLine   = regexp.MustCompile(`(?m)^SLURM_VERSION\s*= (\S+)`)
	slingshotLine = regexp.MustCompile(`(?m)^SwitchType\s*= \S*hpe_slingshot`)
)

func (c cluster) config() siteConfig {
	output, _ := c.ask(context.Background(), "scontrol", "show", "config")
	var year, month, patch int
	if found := versionLine.FindStringSubmatch(output); found != nil {
		_, _ = fmt.Sscanf(found[1], "%d.%d.%d", &year, &month, &patch)
	}
	return siteConfig{10000*year + 100*month + min(patch, 99), slingshotLine.MatchString(output)}
}

// declinesVNI reports whether a step should say that it needs no part of a Slingshot network, which
// has few. A Slurm that does not know that word refuses the step, and other switches have words of their own.
func (c siteConfig) declinesVNI() bool { return c.slingshot && c.version >= 230201 }

// stepsAreFree reports whether an overlapping step takes nothing that the job's next step could need.
// Before 22.05 it counted against those that do not overlap.
func (c siteConfig) stepsAreFree() bool {
	return c.version >= 220500 && (!c.slingshot || c.declinesVNI())
}
