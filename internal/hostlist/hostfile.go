package hostlist

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
)

const largestHostfile = 64 << 20 // PBS writes a line for every core

// ReadFile reads a hostfile of Open MPI's, MPICH's, PBS's or LSF's.
func ReadFile(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the hostfile: %w", err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, largestHostfile+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the hostfile: %w", err)
	}
	hosts, err := ParseFile(text)
	if err != nil {
		return nil, fmt.Errorf("hostfile %q: %w", path, err)
	}
	return hosts, nil
}

var (
	// options are what may follow a host: slots=4 in Open MPI's files, :4 and ifhn=n1-ib in MPICH's,
	// and a bare count in LSF's.
	options  = regexp.MustCompile(`(\s*:\s*\d+|[\s:]+[a-zA-Z_-]+\s*=\s*[^\s:]+|\s+\d+)+$`)
	rankLine = regexp.MustCompile(`^rank\s+\d+\s*=\s*`)
)

// ParseFile reads the text of a hostfile.
func ParseFile(text []byte) ([]string, error) {
	if len(text) > largestHostfile {
		return nil, errors.New("it is too large to be a list of hosts")
	}
	var hosts, excluded []string
	seen := map[string]bool{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u00a0", " ").Replace(decode(text)), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line, _, _ = strings.Cut(line, "//")
		if line = strings.TrimSpace(line); seen[line] {
			continue
		}
		seen[line] = true
		line, excludes := strings.CutPrefix(line, "^")
		names, err := parseLine(line)
		switch {
		case err != nil:
			return nil, fmt.Errorf("line %d: %w; write one host a line, like \"n1 slots=4\" or \"n1:4\"", i+1, err)
		case excludes:
			excluded = append(excluded, names...)
		default:
			hosts = append(hosts, names...)
		}
		if len(hosts)+len(excluded) > mostHosts {
			return nil, fmt.Errorf("it names more than %d hosts", mostHosts)
		}
	}
	slices.Sort(excluded)
	hosts = slices.DeleteFunc(Unique(hosts), func(host string) bool { _, found := slices.BinarySearch(excluded, host); return found })
	if len(hosts) == 0 {
		return nil, errors.New("it names no host")
	}
	return hosts, nil
}

func parseLine(line string) ([]string, error) {
	line = rankLine.ReplaceAllString(line, "")
	first, _, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
	if strings.Count(first, ":") >= 2 && Check(first) == nil && options.ReplaceAllString(line[len(first):], "") == "" {
		return []string{first}, nil // an IPv6 address, whose last group is no slot count
	}
	// Several words are more likely a heading than several hosts.
	if line = options.ReplaceAllString(line, ""); len(split(line)) > 1 {
		return nil, fmt.Errorf("%.60q is not one host with its options", line)
	}
	return Expand(line)
}

// decode reads UTF-16 too, which is what PowerShell writes.
func decode(text []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(text, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(text, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return string(text)
	}
	units := make([]uint16, len(text)/2)
	for i := range units {
		units[i] = order.Uint16(text[2*i:])
	}
	return string(utf16.Decode(units))
}
