package agent

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/local"
	"mpistuck/ranks/internal/node/order"
)

// Flag, as the first argument, makes mpistuck an agent. The second is the node's name or Unnamed.
const Flag = "--node-agent"

// CopyPrefix begins the name of a binary that was sent to a node. It removes itself.
const CopyPrefix = "mpistuck-agent."

const (
	// Pulse is how often an agent that is at work says so.
	Pulse = time.Second
	// Abandoned is how long an agent outlives the last word from the front end.
	Abandoned = time.Minute
)

// Kind says what a Message asks for, or what a Reply answers.
type Kind uint8

// The kinds.
const (
	Alive   Kind = iota // no more than that the sender is
	Survey              // list the jobs on the node
	Watch               // take up the job named by World
	Sample              // observe it once
	Do                  // carry out an order, if it names one of the node's ranks
	Cancel              // give up on the order with that Number
	Dismiss             // exit, if Nodes is empty or names the node
)

// Message goes from the front end to every agent of a connection.
type Message struct {
	Kind    Kind          `cbor:"0,keyasint,omitempty"`
	Number  uint64        `cbor:"1,keyasint,omitempty"`
	World   string        `cbor:"2,keyasint,omitempty"`
	Request local.Request `cbor:"3,keyasint,omitzero"`
	Order   *order.Order  `cbor:"4,keyasint,omitempty"`
	Nodes   []string      `cbor:"5,keyasint,omitempty"`
}

// Reply goes from an agent to the front end, with the Kind and Number of its Message.
type Reply struct {
	Kind   Kind          `cbor:"0,keyasint,omitempty"`
	Number uint64        `cbor:"1,keyasint,omitempty"`
	Patch  []byte        `cbor:"2,keyasint,omitempty"` // for a Mirror
	Parts  []Part        `cbor:"3,keyasint,omitempty"`
	Answer *order.Answer `cbor:"4,keyasint,omitempty"`
	Error  string        `cbor:"5,keyasint,omitempty"`
	// Asked and Answered are the node's wall clock, in nanoseconds. They come with operations,
	// whose times are on that clock.
	Asked    int64 `cbor:"6,keyasint,omitempty"`
	Answered int64 `cbor:"7,keyasint,omitempty"`
}

// Part is one node's share of a job.
type Part struct {
	inspect.Job
	World string // the same on all its nodes
	// Marks are the ids of the scheduler's jobs and steps in which it runs.
	Marks []string
	Ranks inspect.RankSet
}

// Version tells builds apart that may not work together. It is the same on every architecture.
var Version = sync.OnceValue(func() string {
	shape := sha256.New()
	for _, t := range []reflect.Type{reflect.TypeFor[Message](), reflect.TypeFor[Reply](), reflect.TypeFor[inspect.Snapshot]()} {
		describeType(shape, t, map[reflect.Type]bool{})
	}
	release := ""
	if build, known := debug.ReadBuildInfo(); known {
		release = build.Main.Version
	}
	return fmt.Sprintf("%s/%.4x", cmp.Or(release, "(devel)"), shape.Sum(nil))
})

func describeType(w io.Writer, t reflect.Type, seen map[reflect.Type]bool) {
	_, _ = fmt.Fprintln(w, t, t.Kind())
	if seen[t] {
		return
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if _, _ = fmt.Fprint(w, field.Name, field.Tag); field.IsExported() {
				describeType(w, field.Type, seen)
			}
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		describeType(w, t.Elem(), seen)
	}
}
