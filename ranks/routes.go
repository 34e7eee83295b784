package ranks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/cluster/route"
	"mpistuck/ranks/internal/cluster/scheduler"
	"mpistuck/ranks/internal/node/discover"
)

// routeError means that a route led to no node at all.
type routeError struct {
	route   string
	missing []inspect.Unreachable
}

func (e *routeError) Error() string {
	return "no node answered by " + e.route + listMissing(e.missing)
}

// connect tries the other route too, since a site may forbid overlapping steps, or logins to its nodes.
func (s *site) connect(ctx context.Context, target Target) (reach, error) {
	agents, err := s.connectByRoute(ctx, target)
	failure, refused := errors.AsType[*routeError](err)
	if !refused {
		return agents, err
	}
	other := *s
	if other.Route = s.otherRoute(ctx); other.Route == nil {
		return nil, err
	}
	if agents, err = other.connectByRoute(ctx, target); err != nil {
		return nil, fmt.Errorf("%w\nthen %s was tried: %w", failure, other.Route.Name(), err)
	}
	if target.Notice != nil && len(failure.missing) > 0 {
		target.Notice(fmt.Sprintf("the nodes were reached by %s, since none answered by %s: %s", other.Route.Name(), failure.route, failure.missing[0].Why))
	}
	return agents, nil
}

// otherRoute is ssh for a job of Slurm's. For hosts that ssh did not reach, it is through a job of the
// user's that has them all. It is nil if there is none.
func (s *site) otherRoute(ctx context.Context) route.Route {
	if _, bySSH := s.Route.(route.SSH); !bySSH {
		return route.SSH{}
	}
	for _, system := range scheduler.All {
		if system.Name() != "slurm" || !system.Installed() {
			continue
		}
		for _, uid := range ownUIDs() {
			jobs, _ := system.List(ctx, discover.UserName(uid))
			for _, job := range jobs {
				if !slices.ContainsFunc(s.Hosts, func(host string) bool { return !slices.Contains(job.Hosts, host) }) {
					return job.Route
				}
			}
		}
	}
	return nil
}
