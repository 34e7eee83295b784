package spread

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/cluster/route"
	"mpistuck/ranks/internal/cluster/scheduler"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/local"
)

const (
	parallelCopies = 24
	copyPatience   = 20 * time.Second
	// finished is the mode of this node's copy once every node has one.
	finished = 0o500
)

// sharedFilesystems are NFS, Lustre, GPFS, BeeGFS, CephFS, PanFS, WekaFS, Cray DVS, AFS, SMB and FUSE,
// by their magic numbers.
var sharedFilesystems = []uint32{
	unix.NFS_SUPER_MAGIC, 0x0bd00bd0, 0x47504653, 0x19830326, unix.CEPH_SUPER_MAGIC, 0xaad7aaea, 0x18031977, 0x3e3f,
	unix.AFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC,
}

// Library returns a path at which every node of a coming launch has the library. The command may be
// nil. With an error the path is the one given, which the other nodes may well have.
func Library(ctx context.Context, library string, command []string) (string, error) {
	var filesystem unix.Statfs_t
	if unix.Statfs(library, &filesystem) == nil && slices.Contains(sharedFilesystems, uint32(filesystem.Type)) {
		return library, nil
	}
	job, hosts := os.Getenv("SLURM_JOB_ID"), others(namedHosts(command))
	allocated, _ := hostlist.Expand(os.Getenv("SLURM_JOB_NODELIST"))
	var path string
	var err error
	switch {
	case job != "" && (len(others(allocated)) > 0 || os.Getenv("SLURM_HET_SIZE") != ""):
		path, err = copyBySlurm(ctx, library, job, allocated)
	case len(hosts) > 0:
		path, err = copyBySSH(ctx, library, hosts, command)
	case job == "" && len(command) > 0 && filepath.Base(command[0]) == "srun":
		err = errors.New(`srun has no nodes yet to copy it to; put "salloc" before "mpistuck run"`)
	}
	if err != nil {
		return library, fmt.Errorf("the probe is on a disk of this node's own, and ranks on a node without %s will run unobserved: %w; "+
			"MPISTUCK_CACHE can name a shared folder for it", library, err)
	}
	return cmp.Or(path, library), nil
}

// namedHosts are those on the launcher's command line, or else those that PBS or LSF has given.
func namedHosts(command []string) []string {
	if len(command) > 0 && discover.IsLauncher(filepath.Base(command[0])) && filepath.Base(command[0]) != "srun" {
		if hosts := discover.NamedHosts(command, "."); len(hosts) > 0 {
			return hosts
		}
	}
	hosts, _ := hostlist.ReadFile(cmp.Or(os.Getenv("PBS_NODEFILE"), os.Getenv("LSB_DJOB_HOSTFILE"), os.Getenv("HYDRA_HOST_FILE")))
	return hosts
}

func others(hosts []string) []string {
	return slices.DeleteFunc(slices.Clone(hosts), func(host string) bool {
		short, _, _ := strings.Cut(host, ".")
		return short == local.Hostname() || host == "localhost" || host == "127.0.0.1"
	})
}

// copyBySlurm leaves one copy for all the launches of a job.
func copyBySlurm(ctx context.Context, library, job string, allocated []string) (string, error) {
	content, err := os.ReadFile(library)
	if err != nil {
		return "", err
	}
	// A requeued job keeps its id, and may get other nodes.
	stem := stemOf(library, fmt.Append(content, job, allocated, os.Getenv("SLURM_RESTART_COUNT")))
	earlier, _ := filepath.Glob(stem + "*")
	for _, path := range earlier {
		if info, own := ownFile(path); own && info.Mode().Perm() == finished {
			return path, nil
		}
	}
	path := stem + strings.ToLower(rand.Text())
	if err := scheduler.Broadcast(ctx, job, library, path); err != nil {
		return "", err
	}
	if err := copyHere(content, path); err != nil {
		return "", err
	}
	return path, startKeeper(keeping{Path: path, Job: job})
}

// copyBySSH leaves a copy until the launch has ended. Without a command that is the end of the shell's
// session, since any number of launches may follow.
func copyBySSH(ctx context.Context, library string, hosts, command []string) (string, error) {
	content, err := os.ReadFile(library)
	if err != nil {
		return "", err
	}
	k := keeping{Path: stemOf(library, content) + strings.ToLower(rand.Text()), Hosts: hosts, Owner: os.Getpid()}
	if len(command) == 0 {
		k.Owner, _ = unix.Getsid(0)
	}
	if err = sendBySSH(ctx, hosts, content, k.Path); err == nil {
		err = copyHere(content, k.Path)
	}
	// Some hosts may have a copy even if others failed.
	return k.Path, cmp.Or(err, startKeeper(k))
}

// stemOf begins the path of a copy. Anyone can write to its folder, so the rest must be what nobody
// can guess, and no file is replaced.
func stemOf(library string, key []byte) string {
	return filepath.Join(scratchFolder(), fmt.Sprintf("%s.%.6x.", filepath.Base(library), sha256.Sum256(key)))
}

// copyHere comes last, once the other nodes have theirs.
func copyHere(content []byte, path string) error {
	if _, own := ownFile(path); !own {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		if err = cmp.Or(err, file.Close()); err != nil {
			return err
		}
	}
	return os.Chmod(path, finished)
}

func ownFile(path string) (os.FileInfo, bool) {
	info, err := os.Lstat(path)
	return info, err == nil && info.Mode().IsRegular() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// scratchFolder takes the other nodes to be mounted like this one.
func scratchFolder() string {
	for _, folder := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		var filesystem unix.Statfs_t
		if unix.Statfs(folder, &filesystem) == nil && filesystem.Flags&(unix.ST_NOEXEC|unix.ST_RDONLY) == 0 {
			return folder
		}
	}
	return "/tmp"
}

// receive links the file into place, so that it appears whole, and accepts one of the user's own.
const receive = `d=$(mktemp "$0.XXXXXX") && cat >"$d" && ln "$d" "$0" 2>/dev/null; rm -f "$d"; [ -O "$0" ] && [ ! -h "$0" ]`

func sendBySSH(ctx context.Context, hosts []string, content []byte, path string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCopies)
	for _, host := range hosts {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, copyPatience)
			defer cancel()
			command := route.SSH{}.Command(ctx, host, "/bin/sh", "-c", receive, path)
			command.Stdin, command.WaitDelay = bytes.NewReader(content), time.Second
			if output, err := command.CombinedOutput(); err != nil {
				lines := strings.Split(strings.TrimSpace(string(output)), "\n")
				return fmt.Errorf("copying it to %s failed: %.200s", host, cmp.Or(lines[len(lines)-1], err.Error()))
			}
			return nil
		})
	}
	return group.Wait()
}
