package ranks

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/order"
)

// actorState is what a Job keeps for its Actor.
type actorState struct {
	applying sync.Mutex // one remedy at a time, or neither's effect could be told
}

type actor struct{ job *Job }

// Actor returns the way to act on the job.
func (j *Job) Actor() inspect.Actor { return actor{j} }

// cleanupLimit bounds what must still be done after the caller's context has ended.
const cleanupLimit = 20 * time.Second

// order returns the results by rank, and an error that names the ranks on which it failed.
func (a actor) order(ctx context.Context, o order.Order) ([]order.Result, error) {
	if len(o.Ranks) == 0 {
		return nil, errors.New("no rank was chosen")
	}
	answer, err := a.job.reach.Do(ctx, o)
	slices.SortFunc(answer.Results, func(x, y order.Result) int { return x.Rank - y.Rank })
	if silent := o.Ranks.Without(ranksWhere(answer.Results, func(order.Result) bool { return true })); err == nil && len(silent) > 0 {
		err = fmt.Errorf("%s: no such process was found on the nodes that mpistuck reached", silent.Phrase())
	}
	if failures := byText(answer.Results, func(r order.Result) string { return r.Error }); failures != "" {
		err = errors.Join(errors.New(failures), err)
	}
	return answer.Results, err
}

func ranksWhere(results []order.Result, holds func(order.Result) bool) inspect.RankSet {
	var ranks []int
	for _, r := range results {
		if holds(r) {
			ranks = append(ranks, r.Rank)
		}
	}
	return inspect.NewRankSet(ranks...)
}

func succeeded(r order.Result) bool { return r.Error == "" && !r.Gone }

// byText lists what the results say, with the ranks that say the same as one.
func byText(results []order.Result, text func(order.Result) string) string {
	const mostTexts = 4
	var texts []string
	ranks := map[string][]int{}
	for _, r := range results {
		if said := text(r); said != "" {
			if ranks[said] == nil {
				texts = append(texts, said)
			}
			ranks[said] = append(ranks[said], r.Rank)
		}
	}
	var parts []string
	for _, said := range texts[:min(len(texts), mostTexts)] {
		parts = append(parts, inspect.NewRankSet(ranks[said]...).Phrase()+": "+said)
	}
	if len(texts) > mostTexts {
		parts = append(parts, fmt.Sprintf("and %d more", len(texts)-mostTexts))
	}
	return strings.Join(parts, "; ")
}

// orderLiving is order for a task that is pointless if all its ranks have ended.
func (a actor) orderLiving(ctx context.Context, o order.Order) ([]order.Result, error) {
	results, err := a.order(ctx, o)
	if err == nil && len(ranksWhere(results, succeeded)) == 0 {
		err = fmt.Errorf("%s: the process has ended", o.Ranks.Phrase())
	}
	return results, err
}

func (a actor) log(format string, args ...any) { a.job.journal.note(fmt.Sprintf(format, args...)) }

// logged notes a failure, and returns it.
func (a actor) logged(what string, err error) error {
	if err != nil {
		a.log("%s failed: %s", what, strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return err
}

func (a actor) Hold(ctx context.Context, ranks inspect.RankSet) error {
	results, err := a.orderLiving(ctx, order.Order{Ranks: ranks, Task: order.Hold})
	if held := ranksWhere(results, succeeded); len(held) > 0 {
		a.log("Held %s.", held.Phrase())
	}
	return a.logged("Holding", err)
}

func (a actor) Resume(ctx context.Context, ranks inspect.RankSet) error {
	results, err := a.order(ctx, order.Order{Ranks: ranks, Task: order.Resume})
	if resumed := ranksWhere(results, succeeded); len(resumed) > 0 {
		a.log("Resumed %s.", resumed.Phrase())
	}
	return a.logged("Resuming", err)
}

func (a actor) Debugger(ctx context.Context, rank int) (command []string, done func(), err error) {
	ranks := inspect.NewRankSet(rank)
	results, err := a.orderLiving(ctx, order.Order{Ranks: ranks, Task: order.Lend})
	if err != nil {
		return nil, nil, a.logged("Starting gdb", err)
	}
	reclaim := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupLimit)
		defer cancel()
		_, err := a.order(ctx, order.Order{Ranks: ranks, Task: order.Reclaim})
		_ = a.logged("Holding it again", err)
	}
	if command, err = a.gdb(results[0].Host, results[0].PID); err != nil {
		reclaim()
		return nil, nil, a.logged("Starting gdb", err)
	}
	a.log("Handed rank %d to gdb.", rank)
	return command, sync.OnceFunc(func() {
		a.log("Took rank %d back from gdb.", rank)
		reclaim()
	}), nil
}

func (a actor) gdb(host string, pid int) ([]string, error) {
	// A held rank is handed over with SIGSTOP, which gdb would report once for each thread.
	command := a.job.commandOn(host, []string{"gdb", "-q", "-iex", "handle SIGSTOP SIGCONT nostop noprint", "-p", strconv.Itoa(pid)})
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil, fmt.Errorf("%s is not on the PATH; install it, or load its module", command[0])
	}
	return command, nil
}
