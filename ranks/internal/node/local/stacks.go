package local

import (
	"sync"

	"mpistuck/inspect"
)

// stackCache remembers the tidied form of each stack, since most ranks have the same few.
type stackCache struct {
	mutex  sync.Mutex
	tidied map[inspect.StackID]tidiedStack
}

type tidiedStack struct {
	id    inspect.StackID
	stack inspect.Stack
}

// withoutProbeFrames points the threads at stacks that read as they would without the probe.
func (c *stackCache) withoutProbeFrames(threads []inspect.Thread, raw map[inspect.StackID]inspect.Stack) map[inspect.StackID]inspect.Stack {
	const mostCached = 10000 // a running job keeps showing new ones
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.tidied == nil || len(c.tidied) > mostCached {
		c.tidied = map[inspect.StackID]tidiedStack{}
	}
	stacks := make(map[inspect.StackID]inspect.Stack, len(raw))
	for i := range threads {
		id := threads[i].Stack
		if id == 0 {
			continue
		}
		tidied, known := c.tidied[id]
		if !known {
			tidied.stack = tidy(raw[id])
			tidied.id = tidied.stack.ID()
			c.tidied[id] = tidied
		}
		threads[i].Stack, stacks[tidied.id] = tidied.id, tidied.stack
	}
	return stacks
}

// tidy keeps of each run of the probe's frames only the wrapper, and that only where the wrapped
// function has no frame of its own.
func tidy(stack inspect.Stack) inspect.Stack {
	var kept []inspect.Frame
	for i, f := range stack.Frames {
		if f.Origin() == inspect.ProbeCode {
			inner := i+1 < len(stack.Frames) && stack.Frames[i+1].Origin() == inspect.ProbeCode
			if n := len(kept); inner || n > 0 && (kept[n-1].Function == f.Function || "P"+kept[n-1].Function == f.Function) {
				continue
			}
			f.File, f.Line = "", 0
		}
		kept = append(kept, f)
	}
	return inspect.Stack{Frames: kept, Truncated: stack.Truncated}
}
