package tui

import (
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
)

// parseFilter returns, by index in Ranks, whether each rank matches every word of a filter. It
// returns nil for an empty filter.
func parseFilter(now *moment, filter string) []bool {
	var passes []bool
	for word := range strings.FieldsSeq(strings.ToLower(filter)) {
		word, negated := strings.CutPrefix(word, "!")
		if word == "" {
			continue
		}
		if passes == nil {
			passes = slices.Repeat([]bool{true}, len(now.Ranks))
		}
		matches := matcher(now, word)
		for i := range passes {
			passes[i] = passes[i] && matches(i) != negated
		}
	}
	return passes
}

// matcher takes a word for a set of ranks if it can be one, and otherwise looks for it in the host,
// state, call, place and stacks. "host:" and the like narrow that to one of them.
func matcher(now *moment, word string) func(index int) bool {
	// A set that is still being typed may end in a comma or a dash.
	if set, err := inspect.ParseRankSet(strings.TrimRight(word, ",-")); err == nil {
		return func(i int) bool { return set.Contains(now.Ranks[i].Rank) }
	}
	field, text, _ := strings.Cut(word, ":")
	if !slices.Contains([]string{"host", "state", "call", "func"}, field) {
		field, text = "", word
	}
	has := func(in, name string) bool {
		return (field == "" || field == in) && strings.Contains(strings.ToLower(name), text)
	}
	hosts, groups := make([]bool, len(now.hosts)), make([]bool, len(now.groups))
	for i, h := range now.hosts {
		hosts[i] = has("host", h.name)
	}
	for i, g := range now.groups {
		groups[i] = has("state", string(g.Activity)) || has("call", g.Call) || has("func", g.Site.Function) || has("", g.Site.Place())
	}
	stacks := map[inspect.StackID]bool{}
	for id, stack := range now.Stacks {
		if slices.ContainsFunc(stack.Frames, func(f inspect.Frame) bool { return has("func", f.Function) }) {
			stacks[id] = true
		}
	}
	return func(i int) bool {
		if hosts[now.hostOf[i]] || groups[now.groupOf[i]] {
			return true
		}
		for j := 0; len(stacks) > 0 && j < len(now.Ranks[i].Threads); j++ {
			if stacks[now.Ranks[i].Threads[j].Stack] {
				return true
			}
		}
		return false
	}
}

func (m *model) askFilter() {
	m.focus = inRanks
	m.prompt = &prompt{
		label: "/", text: m.list.filter, example: "0-3,7  n03  asleep  Allreduce  func:solve  !spins",
		changed: (*model).setFilter,
		done:    func(*model, string) tea.Cmd { return nil },
	}
}

// setFilter moves the selection to a rank that passes, if the selected one does not.
func (m *model) setFilter(text string) {
	m.list.filter = text
	if m.list.refresh(m.now, m.rank); m.list.at < 0 {
		m.selectRow(0)
	}
}
