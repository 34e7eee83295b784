package ranks

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/order"
)

// stepPatience is how long a step may take before the user is told what it waits for.
const stepPatience = time.Second

// stepping is a step on its way.
type stepping struct {
	actor
	pending inspect.RankSet
	stops   []inspect.Stop
	err     error
}

// Step returns a Stop for every rank whose step began, even beside an error about others. To cancel
// is no error: the ranks that had not stopped are marked as blocked.
func (a actor) Step(ctx context.Context, ranks inspect.RankSet, unit inspect.StepUnit, blocked func(why string)) ([]inspect.Stop, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// An order that is cut short would leave it unknown which steps are under way.
	lasting := context.WithoutCancel(ctx)
	results, err := a.orderLiving(lasting, order.Order{Ranks: ranks, Task: order.StartStep, Unit: unit})
	s := &stepping{actor: a, pending: ranksWhere(results, succeeded), err: err}
	for began, told := time.Now(), false; len(s.pending) > 0 && ctx.Err() == nil; {
		if s.poll(lasting); !told && len(s.pending) > 0 && time.Since(began) >= stepPatience && blocked != nil {
			told = s.explain(lasting, blocked)
		}
	}
	s.giveUp(lasting)
	slices.SortFunc(s.stops, func(x, y inspect.Stop) int { return x.Rank - y.Rank })
	s.logStops(unit)
	return s.stops, a.logged("The step by "+string(unit), s.err)
}

func (s *stepping) poll(ctx context.Context) {
	results, err := s.order(ctx, order.Order{Ranks: s.pending, Task: order.PollStep})
	s.err = errors.Join(s.err, err)
	s.pending = ranksWhere(results, func(r order.Result) bool { return succeeded(r) && r.Stop == nil })
	for _, r := range results {
		if succeeded(r) && r.Stop != nil {
			s.stops = append(s.stops, *r.Stop)
		}
	}
}

func (s *stepping) explain(ctx context.Context, blocked func(why string)) (told bool) {
	results, _ := s.order(ctx, order.Order{Ranks: s.pending, Task: order.ExplainStep})
	why := byText(results, func(r order.Result) string {
		if r.Text == "" {
			return ""
		}
		return "still " + r.Text
	})
	if why != "" && len(s.stops) > 0 {
		why += "; the others have made their step and are held"
	}
	if why != "" {
		blocked(why)
	}
	return why != ""
}

func (s *stepping) giveUp(ctx context.Context) {
	if len(s.pending) == 0 {
		return
	}
	_, err := s.order(ctx, order.Order{Ranks: s.pending, Task: order.CancelStep})
	s.err = errors.Join(s.err, err)
	for began := time.Now(); len(s.pending) > 0 && time.Since(began) < cleanupLimit; {
		s.poll(ctx)
	}
	for rank := range s.pending.All() {
		s.stops = append(s.stops, inspect.Stop{Rank: rank, Where: "in a state in which it cannot be stopped", Blocked: true})
	}
}

func (s *stepping) logStops(unit inspect.StepUnit) {
	results := make([]order.Result, len(s.stops))
	for i, stop := range s.stops {
		text := stop.Where
		if stop.Blocked {
			text = "given up " + text
		}
		if len(s.stops) == 1 && len(stop.Changes) > 0 {
			text += " (" + strings.Join(stop.Changes, "; ") + ")"
		}
		results[i] = order.Result{Rank: stop.Rank, Text: text}
	}
	if len(results) > 0 {
		s.log("Stepped by %s, %s.", unit, byText(results, func(r order.Result) string { return r.Text }))
	}
}
