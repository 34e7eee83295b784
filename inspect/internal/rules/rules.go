// Package rules names the shapes of a job's wait-for graph, and puts them in words. A rule reads the
// graph and writes findings. It adds no Wait, calls no other rule, and cannot make a finding proven.
package rules

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/verbs"
)

// rules are in the order of cause before effect: a rank that misses a wake-up also stops posting
// receives. A finding is dropped if earlier ones account for all the ranks that it affects.
var rules = []func(*analysis){
	launchMismatch,
	blockedLaunchers,
	crashedRanks,
	deadRanks,
	stoppedRanks,
	uninterruptibleSleeps,
	unackedEvents,
	exhaustedRegistrations,
	qpErrors,
	lostWakeups,
	unreadyReceivers,
	sleepingEngines,
	sectionWaits,
	lockWaits,
	fileLockWaits,
	sleepsUnderVerbs,
	torchMismatches,
	worldMismatches,
	finishingPeers,
	divergences,
	skippedCollectives,
	extraCollectives,
	mismatchesOnStacks,
	collectiveMismatches,
	messageMismatches,
	finishedPeers,
	lostWorkers,
	deadlocks,
	unreachableRanks,
	undrivenMessages,
	livelocks,
	slowRanks,
	stragglers,
	libraryStalls,
	transportStalls,
	stalledConnections,
	stalledSockets,
	unawaitedCauses,
	destroysBehindLocks,
	overlappingRegistrations,
}

// analysis is the rules' work on one job.
type analysis struct {
	*waits.Job
	*verbs.Links
	explained []certainty // by rank: the best finding that accounts for it
	findings  []inspect.Finding
	atSite    map[inspect.Frame]int               // the answers of company
	ownParts  map[inspect.StackID]inspect.StackID // and of ownPart
	// The latest answer of edgesFrom, which a finding and the whole graph often share.
	latestWaiters inspect.RankSet
	latestEdges   []inspect.Wait
}

// Apply returns the findings of all rules, the proven ones first, and the graph as people read it.
func Apply(j *waits.Job) ([]inspect.Finding, []inspect.Wait) {
	a := &analysis{Job: j, Links: verbs.NewLinks(j), explained: make([]certainty, j.Size()), ownParts: map[inspect.StackID]inspect.StackID{}}
	for _, rule := range rules {
		rule(a)
	}
	slices.SortStableFunc(a.findings, func(x, y inspect.Finding) int { return int(certaintyOf(&y)) - int(certaintyOf(&x)) })
	return a.findings, a.edges()
}
