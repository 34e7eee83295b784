package route

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/node/local"
)

// SSHVariable names the command that stands in for ssh, with any options.
const SSHVariable = "MPISTUCK_SSH"

const loginPatience = 20 * time.Second

// SSH reaches each node by a login of its own, with the user's configuration. This machine needs none.
type SSH struct{}

func isLocal(host string) bool {
	full, _ := os.Hostname()
	return host == full || host == local.Hostname() || host == "localhost" && os.Getenv(SSHVariable) == ""
}

func login(host string, options, command []string) []string {
	if isLocal(host) {
		return command
	}
	ssh, err := shellquote.Split(cmp.Or(strings.TrimSpace(os.Getenv(SSHVariable)), "ssh"))
	if err != nil {
		ssh = []string{os.Getenv(SSHVariable)}
	}
	return slices.Concat(ssh, options, []string{"--", host, shellquote.Join(command...)})
}

// Command runs a command on a host, where nobody can answer a prompt.
func (SSH) Command(ctx context.Context, host string, command ...string) *exec.Cmd {
	args := login(host, []string{"-T", "-x", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes"}, command)
	return exec.CommandContext(ctx, args[0], args[1:]...)
}

// Interactive is part of Route.
func (SSH) Interactive(host string, command []string) []string {
	return login(host, []string{"-t"}, command)
}

// Name is part of Route.
func (SSH) Name() string { return "ssh" }

// Groups is part of Route.
func (SSH) Groups(hosts []string) [][]string { return slices.Collect(slices.Chunk(hosts, 1)) }

// Start is part of Route.
func (s SSH) Start(hosts []string, send bool) (*Conn, error) {
	command := AgentCommand(agent.Unnamed)
	if send {
		info, err := os.Stat(Self)
		if err != nil {
			return nil, err
		}
		command = []string{"/bin/sh", "-c", receiveScript(info.Size())}
	}
	conn, err := Run(s.Command(context.Background(), hosts[0], command...))
	if err != nil {
		return nil, err
	}
	if conn.Patience = loginPatience; send {
		go sendSelf(conn.Input)
	}
	return conn, nil
}

// receiveScript takes a binary from its input. Running an empty file shows whether a folder allows
// programs at all.
func receiveScript(size int64) string {
	return fmt.Sprintf(`for d in "${TMPDIR:-/tmp}" /var/tmp /dev/shm; do `+
		`f=$(mktemp "$d/%sXXXXXXXX") && chmod 700 "$f" && "$f" && break; rm -f "$f"; done; `+
		`head -c %d >"$f" && "$f" %s %s; s=$?; rm -f "$f"; %s`,
		agent.CopyPrefix, size, agent.Flag, agent.Unnamed, reportEnd(agent.Unnamed, "$s"))
}

func sendSelf(input io.WriteCloser) {
	self, err := os.Open(Self)
	if err == nil {
		_, err = io.Copy(input, self)
		_ = self.Close()
	}
	if err != nil {
		_ = input.Close()
	}
}
