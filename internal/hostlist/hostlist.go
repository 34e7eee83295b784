// Package hostlist reads and writes lists of hosts, as users, schedulers and launchers give them.
package hostlist

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// mostHosts keeps a slip such as n[1-1000000000] from filling the memory.
const mostHosts = 1 << 17

// A name may be an alias from the user's ssh configuration, or an address, and may have a user.
var hostName = regexp.MustCompile(`^(\w[\w.-]*@)?(\w[\w.-]*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(%\w+)?)$`)

// Check refuses a name that ssh or a shell could take for anything but a host.
func Check(name string) error {
	switch {
	case strings.HasPrefix(name, "-"):
		return fmt.Errorf("the host name %q looks like an option", name)
	case len(name) > 253 || !hostName.MatchString(name):
		return fmt.Errorf("%q is not a host name", name)
	}
	return nil
}

// Expand reads a list like "n[01-16,20],gpu3". A launcher's slot count, as in "n1:4", is dropped.
// Each host comes once, in the order of its first mention.
func Expand(list string) ([]string, error) {
	var hosts []string
	for _, item := range split(list) {
		names, err := expandRanges(withoutSlots(item), mostHosts-len(hosts))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if err := Check(name); err != nil {
				return nil, err
			}
		}
		hosts = append(hosts, names...)
	}
	return Unique(hosts), nil
}

// Unique drops the repeats.
func Unique(hosts []string) []string {
	seen := make(map[string]bool, len(hosts))
	return slices.DeleteFunc(hosts, func(host string) bool {
		repeated := seen[host]
		seen[host] = true
		return repeated
	})
}

func split(list string) []string {
	inside := false
	return strings.FieldsFunc(list, func(r rune) bool {
		inside = r == '[' || inside && r != ']'
		return !inside && (r == ',' || unicode.IsSpace(r))
	})
}

var slots = regexp.MustCompile(`^([^:]+):(\d+|\*|auto)$`)

func withoutSlots(item string) string {
	if found := slots.FindStringSubmatch(item); found != nil {
		return found[1]
	}
	return item
}

func expandRanges(pattern string, room int) ([]string, error) {
	names := []string{""}
	for rest := pattern; ; {
		prefix, after, opens := strings.Cut(rest, "[")
		numbers := []string{""}
		if opens {
			ranges, suffix, closes := strings.Cut(after, "]")
			if !closes {
				return nil, fmt.Errorf("%q lacks a closing bracket", pattern)
			}
			var err error
			if numbers, err = expandNumbers(ranges, room/len(names)); err != nil {
				return nil, fmt.Errorf("%q: %w", pattern, err)
			}
			rest = suffix
		}
		if len(names[0])+len(prefix) > 253 {
			return nil, fmt.Errorf("%.40q… is too long for a host name", pattern)
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+prefix+number)
			}
		}
		if names = longer; !opens {
			return names, nil
		}
	}
}

func expandNumbers(ranges string, room int) ([]string, error) {
	var numbers []string
	for part := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if from, to = strings.TrimSpace(from), strings.TrimSpace(to); !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 62)
		last, errLast := strconv.ParseUint(to, 10, 62)
		if errFirst != nil || errLast != nil || last < first || len(from) > 20 {
			return nil, fmt.Errorf("%q is not a number or a rising range; write a list like n[01-16,20]", part)
		}
		if int64(last-first) >= int64(room-len(numbers)) {
			return nil, fmt.Errorf("that is more than %d hosts", mostHosts)
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(from), n))
		}
	}
	return numbers, nil
}

var numbered = regexp.MustCompile(`^([^:]*?)(\d{1,18})$`)

// Compress writes hosts as Expand and Slurm read them, in the same order.
func Compress(hosts []string) string {
	var items []string
	for len(hosts) > 0 {
		prefix, digits := cutNumber(hosts[0])
		var numbers []string
		for ; digits != "" && len(numbers) < len(hosts); numbers = append(numbers, digits) {
			var same string
			if same, digits = cutNumber(hosts[len(numbers)]); same != prefix || digits == "" {
				break
			}
		}
		if len(numbers) < 2 {
			items, hosts = append(items, hosts[0]), hosts[1:]
			continue
		}
		items, hosts = append(items, prefix+"["+compressNumbers(numbers)+"]"), hosts[len(numbers):]
	}
	return strings.Join(items, ",")
}

func cutNumber(host string) (prefix, digits string) {
	if found := numbered.FindStringSubmatch(host); found != nil {
		return found[1], found[2]
	}
	return host, ""
}

func compressNumbers(numbers []string) string {
	var ranges []string
	for len(numbers) > 0 {
		text, run := numbers[0], 1
		first, _ := strconv.Atoi(text)
		for run < len(numbers) && numbers[run] == fmt.Sprintf("%0*d", len(text), first+run) {
			run++
		}
		if run > 1 {
			text += "-" + numbers[run-1]
		}
		ranges, numbers = append(ranges, text), numbers[run:]
	}
	return strings.Join(ranges, ",")
}
