package tui

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	tea "charm.land/bubbletea/v2"
	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

var actionWords = map[inspect.Action]string{
	inspect.WakeCQ:     "wake the thread that sleeps on the CQ",
	inspect.WakePoll:   "interrupt the sleeping progress engine",
	inspect.AckEvents:  "acknowledge the events that block it",
	inspect.RaiseLimit: "raise the limit on registrations",
	inspect.FlushQP:    "fail the QP's requests; may end the job",
	inspect.Continue:   "let the stopped process run",
	inspect.Signal:     "send a signal; may end the job",
	inspect.Abort:      "end the job",
}

// cure is remedies of one action that are applied together, since ranks that hang alike may make no
// progress until all of them are freed.
type cure []inspect.Remedy

// cures returns what a finding offers. Actions that may end the job go one at a time.
func cures(f *inspect.Finding) []cure {
	var all []cure
	for _, remedy := range f.Remedies {
		if i := slices.IndexFunc(all, func(c cure) bool { return c[0].Action == remedy.Action }); i >= 0 && !remedy.Action.MayEndJob() {
			all[i] = append(all[i], remedy)
		} else if len(all) < mostCures {
			all = append(all, cure{remedy})
		}
	}
	return all
}

const mostCures = 8

func (c cure) ranks() string {
	var ranks []int
	for _, remedy := range c {
		ranks = append(ranks, remedy.Rank)
	}
	return inspect.NewRankSet(ranks...).Phrase()
}

func (c cure) String() string {
	if c[0].Action == inspect.Abort {
		return string(inspect.Abort)
	}
	return string(c[0].Action) + " on " + c.ranks()
}

// unblock proposes the finding's remedy. One that can end the job is never proposed unasked.
func (m *model) unblock() tea.Cmd {
	if f := m.shownFinding(); f != nil && len(f.Remedies) > 0 && !f.Remedies[0].Action.MayEndJob() {
		return m.askCure(cures(f)[0])
	}
	m.offerRemedies()
	return nil
}

func (m *model) offerRemedies() {
	d, rank := &dialog{title: "Unblock"}, m.rank
	var offered []cure
	if f := m.shownFinding(); f != nil {
		offered = cures(f)
		if len(offered) == 0 || offered[0][0].Action.MayEndJob() {
			stuck := either(len(f.Culprits) > 0, f.Culprits, f.Blocked)
			d.text = append(paragraphs(page.Warn, "Nothing can safely free "+stuck.Phrase()+"."), page.Advice(*f)...)
		}
	}
	for i := 0; i < len(m.now.Findings) && len(offered) < mostCures; i++ {
		if i != m.finding {
			offered = append(offered, cures(&m.now.Findings[i])...)
		}
	}
	for _, c := range append(offered, cure{{Action: inspect.Signal, Rank: rank}}, cure{{Action: inspect.Abort, Rank: rank}}) {
		d.choices = append(d.choices, choice{c.String(), actionWords[c[0].Action], func(m *model) tea.Cmd {
			if c[0].Action == inspect.Signal {
				m.offerSignals(rank)
				return nil
			}
			return m.askCure(c)
		}})
	}
	if m.dialog = d; len(offered) == 0 || offered[0][0].Action.MayEndJob() {
		d.chosen = -1
	}
}

func (m *model) offerSignals(rank int) {
	m.dialog = &dialog{title: fmt.Sprintf("Signal rank %d", rank)}
	for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGINT, syscall.SIGTERM, syscall.SIGABRT, syscall.SIGKILL} {
		m.dialog.choices = append(m.dialog.choices, choice{unix.SignalName(signal), signal.String(), func(m *model) tea.Cmd {
			return m.askCure(cure{{Action: inspect.Signal, Rank: rank, Object: uint64(signal)}})
		}})
	}
}

// askCure says what a cure would do and what it risks, and applies it on a yes.
func (m *model) askCure(c cure) tea.Cmd {
	actor, remedy, plans := m.options.Actor, c[0], make([]inspect.Plan, len(c))
	for i := range c {
		var err error
		if plans[i], err = actor.Plan(m.now.Snapshot, c[i]); err != nil {
			m.notice = paragraphs(page.Bad, err.Error())
			return nil
		}
	}
	plan := inspect.JoinPlans(plans)
	text := []page.Line{page.Prose(page.Plain.Of(plan.Does)), {}, page.Item(page.Warn.Of("Risk: "), page.Plain.Of(plan.Risks))}
	if i := slices.IndexFunc(m.now.Findings, func(f inspect.Finding) bool { return slices.Contains(f.Remedies, remedy) }); i >= 0 && !m.now.Findings[i].Proven {
		text = page.Join(text, paragraphs(page.Warn, "The finding is suspected, and not proven."))
	}
	m.dialog = &dialog{title: "Apply " + c.String() + "?", text: text, yesTo: "apply", yes: func(m *model) tea.Cmd {
		return m.act(fmt.Sprintf("Applying %s, and watching whether progress resumes...", remedy.Action), func(ctx context.Context) ([]page.Line, error) {
			outcome, err := actor.Apply(ctx, plan)
			return outcomeLines(outcome), err
		})
	}}
	return nil
}

func outcomeLines(o inspect.Outcome) []page.Line {
	if o.Did == "" {
		return nil
	}
	verdict := either(o.Resumed, page.Good.Of("Progress resumed. "), page.Warn.Of("Progress did not resume. "))
	return []page.Line{page.Prose(page.Plain.Of(o.Did)), page.Prose(verdict, page.Plain.Of(o.Effect))}
}
