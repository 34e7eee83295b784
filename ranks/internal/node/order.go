package node

import (
	"context"

	"mpistuck/inspect"
)

// Order is an action on some ranks. It is plain data, since it may travel to another node.
type Order struct {
	Ranks inspect.RankSet // a node ignores those that it does not have
}

// Answer is what came of an Order. It is plain data too.
type Answer struct{}

// Merge adds another node's answer to the same order.
func (a *Answer) Merge(Answer) {}

// Do carries out an order. It may be called during a sample.
func (n *Node) Do(context.Context, Order) (Answer, error) { return Answer{}, nil }

type control struct{}

func (c *control) lent() bool       { return false }
func (m *member) markHeld(*reading) {}
func (m *member) letGo()            {}
