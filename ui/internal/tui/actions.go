package tui

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// acting is the state of the user's actions, of which one runs at a time.
type acting struct {
	busy   string // what is under way
	cancel context.CancelFunc
	unit   inspect.StepUnit
	// holding is the ranks that the user has agreed to hold, even if no sample shows that yet.
	holding inspect.RankSet
}

func (m *model) cannotAct() string {
	switch {
	case m.options.Actor == nil:
		return cmp.Or(m.options.NoActions, "this job cannot be acted on")
	case m.now.ended():
		return "the job has ended"
	case m.acting.cancel != nil:
		return "another action is under way, which esc cancels"
	}
	return ""
}

// act runs an action in the background, shows what came of it, and samples the job at once.
func (m *model) act(busy string, action func(context.Context) ([]page.Line, error)) tea.Cmd {
	// The question may have been on the screen for a while.
	if why := m.cannotAct(); why != "" {
		m.say(page.Warn, "Nothing was done: %s.", why)
		return nil
	}
	ctx, cancel := context.WithCancel(m.work.ctx)
	m.acting.busy, m.acting.cancel = busy, cancel
	return m.work.do(func(context.Context) update {
		defer cancel()
		result, err := action(ctx)
		return func(m *model) tea.Cmd {
			m.acting.busy, m.acting.cancel, m.notice = "", nil, result
			if errors.Is(err, context.Canceled) {
				m.notice = append(m.notice, page.Prose(page.Warn.Of("Cancelled.")))
			} else if err != nil {
				m.notice = append(m.notice, paragraphs(page.Bad, err.Error())...)
			}
			return m.sample()
		}
	})
}

func paragraphs(tone page.Tone, text string) (lines []page.Line) {
	for line := range strings.SplitSeq(text, "\n") {
		lines = append(lines, page.Prose(tone.Of(line)))
	}
	return lines
}

// targets are the ranks that a hold or a step is for.
func (m *model) targets() inspect.RankSet {
	return either(len(m.list.marked) > 0, m.list.marked, one(m.rank))
}

func holdWarning() page.Line {
	return page.Item(page.Warn.Of("Risk: "), page.Plain.Of(inspect.HoldWarning))
}

func (m *model) askHold() {
	ranks, actor := m.targets(), m.options.Actor
	m.dialog = &dialog{
		title: "Hold " + ranks.Phrase() + "?", yesTo: "hold",
		text: []page.Line{page.Prose(page.Plain.Of("A held rank does not run until you resume it with r, or mpistuck ends.")), {}, holdWarning()},
		yes: func(m *model) tea.Cmd {
			m.acting.holding = m.acting.holding.Union(ranks)
			return m.act("Holding "+ranks.Phrase()+"...", func(ctx context.Context) ([]page.Line, error) {
				err := actor.Hold(ctx, ranks)
				return either(err == nil, paragraphs(page.Plain, "Holding "+ranks.Phrase()+". s steps, and r resumes."), nil), err
			})
		},
	}
}

func (m *model) resume() tea.Cmd {
	ranks, actor := m.now.held.Union(m.acting.holding), m.options.Actor
	if marked := ranks.Intersect(m.list.marked); len(marked) > 0 {
		ranks = marked
	}
	if len(ranks) == 0 {
		m.say(page.Warn, "No rank is held.")
		return nil
	}
	m.acting.holding = m.acting.holding.Without(ranks)
	return m.act("Resuming "+ranks.Phrase()+"...", func(ctx context.Context) ([]page.Line, error) {
		err := actor.Resume(ctx, ranks)
		return either(err == nil, paragraphs(page.Good, "Resumed "+ranks.Phrase()+"."), nil), err
	})
}

// step asks first, unless it repeats a step on ranks that the user already holds.
func (m *model) step() tea.Cmd {
	if m.acting.unit == "" || len(m.targets().Without(m.acting.holding)) > 0 {
		m.askStep()
		return nil
	}
	return m.stepBy(m.targets(), m.acting.unit)
}

var unitWords = map[inspect.StepUnit]string{
	inspect.ByCall:        "to the next MPI call",
	inspect.ByProgress:    "one turn of the progress engine",
	inspect.ByVerb:        "to the next post, poll, arm or event",
	inspect.ByLine:        "one source line, over calls",
	inspect.ByInstruction: "one machine instruction",
}

func (m *model) askStep() {
	ranks := m.targets()
	d := &dialog{title: "Step " + ranks.Phrase() + " by", text: []page.Line{
		page.Prose(page.Plain.Of("A step leaves the rank held. Then s steps again, and r resumes.")), {}, holdWarning(),
	}}
	for _, unit := range inspect.StepUnits {
		needsProbe := !m.now.probed && unit != inspect.ByLine && unit != inspect.ByInstruction
		d.choices = append(d.choices, choice{string(unit), unitWords[unit] + either(needsProbe, " (needs the probe)", ""),
			func(m *model) tea.Cmd { return m.stepBy(ranks, unit) }})
	}
	d.chosen = slices.Index(inspect.StepUnits, cmp.Or(m.acting.unit, either(m.now.probed, inspect.ByCall, inspect.ByLine)))
	m.dialog = d
}

func (m *model) stepBy(ranks inspect.RankSet, unit inspect.StepUnit) tea.Cmd {
	actor, blocked := m.options.Actor, make(chan string, 1)
	m.acting.unit, m.acting.holding = unit, m.acting.holding.Union(ranks)
	over := make(chan struct{})
	step := m.act("Stepping "+ranks.Phrase()+" by "+string(unit)+"...", func(ctx context.Context) ([]page.Line, error) {
		defer close(over)
		stops, err := actor.Step(ctx, ranks, unit, func(why string) {
			select {
			case blocked <- why:
			default:
			}
		})
		return page.List(stops, mostNotice, stopLine), err
	})
	if step == nil {
		return nil
	}
	return tea.Batch(step, m.hearBlocked(blocked, over))
}

// hearBlocked shows why a step does not finish, for as long as it lasts.
func (m *model) hearBlocked(blocked <-chan string, over <-chan struct{}) tea.Cmd {
	return m.work.do(func(ctx context.Context) update {
		var why string
		select {
		case why = <-blocked:
		case <-over:
		case <-ctx.Done():
		}
		return func(m *model) tea.Cmd {
			select {
			case <-over:
				return nil
			default:
				m.acting.busy = "The step has not finished: " + why
				return m.hearBlocked(blocked, over)
			}
		}
	})
}

func stopLine(stop inspect.Stop) page.Line {
	line := page.Item(page.Strong.Ofs("Rank %d: ", stop.Rank), page.Warn.Of(either(stop.Blocked, "the step did not finish; ", "")), page.Plain.Of(stop.Where))
	for _, change := range stop.Changes {
		line = line.Then(page.Faint.Of("; "), page.Accent.Of(change))
	}
	return line
}
