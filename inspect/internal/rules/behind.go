package rules

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
)

var loopCounter = regexp.MustCompile(`(?i)^([in]_?)?(step|time_?step|iter|iteration|it|cycle|epoch|round|sweep)$`)

// Stages orders the ranks of a job that stands still by how far they have come, least first. It is nil
// where nothing tells them apart.
func Stages(j *waits.Job) []inspect.Stage {
	const most = 256
	var stages []inspect.Stage
	var stacks []inspect.Stack
	var stage *inspect.Stage
	var latest stageKey
	index := map[stageKey]int{}
	for r := range j.Seen() {
		if r.Dead() {
			continue
		}
		if key := keyOf(r); stage == nil || key != latest {
			if _, seen := index[key]; !seen && len(stages) == most {
				return nil
			} else if !seen {
				index[key], stacks = len(stages), append(stacks, r.Stack(r.Lead()))
				stages = append(stages, inspect.Stage{Position: r.Position(), Collectives: key.collectives, Messages: key.messages})
			}
			stage, latest = &stages[index[key]], key
		}
		stage.Ranks = waits.Extend(stage.Ranks, r.Number)
		if name, value := counterOf(r); name != "" && (stage.Counter == "" || value < stage.Iteration) {
			stage.Counter, stage.Iteration = name, value
		}
	}
	order, apart := make([]int, len(stages)), false
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, k int) int {
		x, y := &stages[i], &stages[k]
		sign := cmp.Compare(x.Collectives, y.Collectives)
		if x.Counter == y.Counter {
			sign = cmp.Or(sign, cmp.Compare(x.Iteration, y.Iteration))
		}
		if sign = cmp.Or(sign, cmp.Compare(x.Messages, y.Messages)); sign == 0 && precedes(stacks[i], stacks[k]) {
			sign = -1
		} else if sign == 0 && precedes(stacks[k], stacks[i]) {
			sign = 1
		}
		apart = apart || sign != 0
		return sign
	})
	var ordered []inspect.Stage
	for _, i := range order {
		if apart {
			ordered = append(ordered, stages[i])
		}
	}
	return ordered
}

type stageKey struct {
	call                  string
	site                  inspect.Frame
	collectives, messages int64
}

// keyOf counts the messages to a rank's busiest peer, which in a halo exchange goes up alike on all ranks.
func keyOf(r *waits.Rank) stageKey {
	p := r.Position()
	key := stageKey{p.Call, p.Site, -1, -1}
	if !r.HasLedger() {
		return key
	}
	key.collectives, key.messages = 0, 0
	for _, comm := range r.MPI.Comms {
		if r.Job.Comms[comm.ID].Members.Len() == r.Job.Size() {
			key.collectives += int64(comm.Entered)
		}
	}
	for _, channel := range r.MPI.Ledger {
		var sent int64
		for _, tally := range channel.Sent {
			sent += int64(tally.Count)
		}
		key.messages = max(key.messages, sent)
	}
	return key
}

// counterOf returns the outermost variable that is named like the counter of a main loop.
func counterOf(r *waits.Rank) (name string, value int64) {
	for i := 0; r.Process != nil && i < len(r.Process.Variables); i++ {
		for _, v := range r.Process.Variables[i].Variables {
			if n, err := strconv.ParseInt(v.Value, 10, 64); err == nil && loopCounter.MatchString(v.Name) && r.Process.Variables[i].TID == r.Lead().TID {
				name, value = v.Name, n
			}
		}
	}
	return name, value
}
