// Package order is the actions on ranks, and their results, as plain data that can travel to another node.
package order

import (
	"fmt"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
)

// Task is what an Order asks for.
type Task string

// The tasks. A step may last for ever, so it is started, polled and cancelled by separate orders.
const (
	Hold        Task = "hold"
	Resume      Task = "resume"
	StartStep   Task = "start-step"
	PollStep    Task = "poll-step"
	ExplainStep Task = "explain-step"
	CancelStep  Task = "cancel-step"
	Apply       Task = "apply"
	Kill        Task = "kill"
	Lend        Task = "lend" // to a debugger
	Reclaim     Task = "reclaim"
)

// Order is an action on some ranks. It is plain data, since it may travel to another node.
type Order struct {
	Ranks inspect.RankSet // a node ignores those that it does not have
	Task  Task
	Unit  inspect.StepUnit // for StartStep
	Plans []inspect.Plan   // for Apply
}

// Answer is what came of an Order. It is plain data too.
type Answer struct {
	Results []Result // one for each of the order's ranks that the node has
}

// Result is what came of an Order on one rank.
type Result struct {
	Rank  int
	Host  string
	PID   int
	Text  string        // what Apply did, or where ExplainStep finds the rank
	Stop  *inspect.Stop // set once a step is over
	Gone  bool          // the rank has ended, so nothing was done
	Error string
}

// Merge adds another node's answer to the same order.
func (a *Answer) Merge(other Answer) { a.Results = append(a.Results, other.Results...) }

// SignalName is such as "SIGTERM", or "signal 40" for one that has no name.
func SignalName(number uint64) string {
	if name := unix.SignalName(unix.Signal(number)); name != "" {
		return name
	}
	return fmt.Sprint("signal ", number)
}
