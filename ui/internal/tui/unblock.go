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

func remedyName(remedy inspect.Remedy) string {
	return fmt.Sprintf("%s on rank %d (%s)", remedy.Action, remedy.Rank, actionWords[remedy.Action])
}

// unblock proposes the finding's remedy. One that can end the job is never proposed unasked.
func (m *model) unblock() tea.Cmd {
	if f := m.shownFinding(); f != nil && len(f.Remedies) > 0 && f.Remedies[0].Action != inspect.FlushQP {
		return m.askRemedy(f.Remedies[0])
	}
	m.offerRemedies()
	return nil
}

func (m *model) offerRemedies() {
	const mostRemedies = 8
	d, rank := &dialog{title: "Unblock"}, m.rank
	var remedies []inspect.Remedy
	if f := m.shownFinding(); f != nil {
		remedies = slices.Clone(f.Remedies)
		if len(remedies) == 0 {
			d.text = append(paragraphs(page.Warn, "Nothing can safely free this job."), page.Advice(*f)...)
		}
	}
	for _, f := range m.now.Findings {
		for _, remedy := range f.Remedies {
			if len(remedies) < mostRemedies && !slices.Contains(remedies, remedy) {
				remedies = append(remedies, remedy)
			}
		}
	}
	for _, remedy := range append(remedies, inspect.Remedy{Action: inspect.Signal, Rank: rank}, inspect.Remedy{Action: inspect.Abort, Rank: rank}) {
		name := fmt.Sprintf("%s on rank %d", remedy.Action, remedy.Rank)
		d.choices = append(d.choices, choice{either(remedy.Action == inspect.Abort, string(remedy.Action), name), actionWords[remedy.Action], func(m *model) tea.Cmd {
			if remedy.Action == inspect.Signal {
				m.offerSignals(rank)
				return nil
			}
			return m.askRemedy(remedy)
		}})
	}
	m.dialog = d
}

func (m *model) offerSignals(rank int) {
	m.dialog = &dialog{title: fmt.Sprintf("Signal rank %d", rank)}
	for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGINT, syscall.SIGTERM, syscall.SIGABRT, syscall.SIGKILL} {
		m.dialog.choices = append(m.dialog.choices, choice{unix.SignalName(signal), signal.String(), func(m *model) tea.Cmd {
			return m.askRemedy(inspect.Remedy{Action: inspect.Signal, Rank: rank, Object: uint64(signal)})
		}})
	}
}

// askRemedy says what a remedy would do and what it risks, and applies it on a yes.
func (m *model) askRemedy(remedy inspect.Remedy) tea.Cmd {
	actor := m.options.Actor
	plan, err := actor.Plan(m.now.Snapshot, remedy)
	if err != nil {
		m.notice = paragraphs(page.Bad, err.Error())
		return nil
	}
	text := []page.Line{page.Prose(page.Plain.Of(plan.Does)), {}, page.Item(page.Warn.Of("Risk: "), page.Plain.Of(plan.Risks))}
	if i := slices.IndexFunc(m.now.Findings, func(f inspect.Finding) bool { return slices.Contains(f.Remedies, remedy) }); i >= 0 && !m.now.Findings[i].Proven {
		text = page.Join(text, paragraphs(page.Warn, "The finding is suspected, and not proven."))
	}
	m.dialog = &dialog{title: fmt.Sprintf("Apply %s to rank %d?", remedy.Action, remedy.Rank), text: text, yesTo: "apply", yes: func(m *model) tea.Cmd {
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
