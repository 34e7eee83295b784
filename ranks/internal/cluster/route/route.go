// Package route starts commands on the nodes of a job.
package route

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"mpistuck/ranks/internal/cluster/agent"
)

// Route is a way to a job's nodes.
type Route interface {
	// Name is that of its command.
	Name() string
	// Groups divides hosts into those that one command can serve.
	Groups(hosts []string) [][]string
	// Start starts an agent on each host of a group. With send, it takes this binary there first.
	Start(hosts []string, send bool) (*Conn, error)
	// Interactive returns the command that runs another on a host, in the user's terminal.
	Interactive(host string, command []string) []string
}

// Conn is the connection to the agents of one group.
type Conn struct {
	Input  io.WriteCloser // reaches every agent
	Output io.ReadCloser  // carries their lines, and any complaints of the command that started them
	// Named is set if each line names its node.
	Named bool
	// Patience is the least time that the agents get to start.
	Patience time.Duration
	// Kill ends agents that did not exit when they were asked to. heard tells whether all had started.
	Kill func(heard bool)
}

// AgentVariable names mpistuck's path on the nodes. If it is set, the binary is never sent there.
const AgentVariable = "MPISTUCK_AGENT"

// Self is this binary, even if its file has been replaced.
const Self = "/proc/self/exe"

// AgentCommand runs an agent from the path that this binary has, and reports its end, so that an
// absent or killed agent is known at once. node is the shell's word for the name in its lines.
func AgentCommand(node string) []string {
	path, guard := os.Getenv(AgentVariable), ""
	if path == "" {
		path, _ = os.Executable()
		// On a node's own scratch folder, anyone could have put a program at that path.
		if slices.ContainsFunc([]string{"/tmp/", "/var/tmp/", "/dev/shm/"}, func(folder string) bool { return strings.HasPrefix(path, folder) }) {
			guard = `[ -O "$0" ] && `
		}
	}
	return []string{"/bin/sh", "-c", guard + `"$0" ` + agent.Flag + " " + node + "; " + reportEnd(node, "$?"), path}
}

func reportEnd(node, status string) string {
	return fmt.Sprintf(`echo "%s%s %s %s"`, agent.Marker, node, agent.Ended, status)
}

// Run starts a command apart from the terminal, so that only mpistuck decides when it ends.
func Run(command *exec.Cmd) (*Conn, error) {
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{}
	}
	command.SysProcAttr.Setsid = true
	command.Stdout, command.Stderr = theirs, theirs
	input, err := command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		_ = output.Close()
		return nil, err
	}
	go func() {
		_ = command.Wait()
		// ssh may leave a master process behind that holds the pipe open.
		_ = output.SetReadDeadline(time.Now().Add(2 * time.Second))
	}()
	return &Conn{Input: input, Output: output, Kill: func(bool) { _ = command.Process.Kill() }}, nil
}
