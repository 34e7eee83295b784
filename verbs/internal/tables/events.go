package tables

import (
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/words"
)

var objectKinds = map[uint8]inspect.ObjectKind{
	kindQP: inspect.QPObject, kindSRQ: inspect.SRQObject, kindCQ: inspect.CQObject, kindID: inspect.CMIDObject,
}

var callKinds = map[uint32]inspect.VerbsCall{
	callGetCQEvent:    {Name: "ibv_get_cq_event"},
	callGetAsyncEvent: {Name: "ibv_get_async_event"},
	callGetCMEvent:    {Name: "rdma_get_cm_event"},
	callDestroyQP:     {Name: "ibv_destroy_qp", Destroys: inspect.QPObject},
	callDestroySRQ:    {Name: "ibv_destroy_srq", Destroys: inspect.SRQObject},
	callDestroyCQ:     {Name: "ibv_destroy_cq", Destroys: inspect.CQObject},
	callDestroyID:     {Name: "rdma_destroy_id", Destroys: inspect.CMIDObject},
}

var idStates = words.Names{
	idIdle: "idle", idBound: "bound", idListening: "listening", idResolvingAddress: "resolving address",
	idAddressResolved: "address resolved", idResolvingRoute: "resolving route", idRouteResolved: "route resolved",
	idConnecting: "connecting", idRequested: "requested", idAccepting: "accepting", idConnected: "connected",
	idDisconnecting: "disconnecting", idDisconnected: "disconnected", idRejected: "rejected", idFailed: "failed",
}

func (r *reader) readCalls(records []blockingCall) {
	for _, record := range records {
		call, known := callKinds[record.kind]
		if !known {
			continue
		}
		call.Thread, call.Site, call.Since = r.section.Thread(record.tid), r.site(record.site), inspect.Stamp(record.since)
		if call.Destroys != "" {
			call.Object = uint64(record.target)
		}
		r.rank.Calls = append(r.rank.Calls, call)
	}
}

func (r *reader) readEvents() {
	for _, record := range live[eventRecord](r, unsafe.Offsetof(layout.events), kindEvent, maxEvents) {
		if record.acksToDrop > 0 || record.source == sourceCompletion {
			continue
		}
		event := inspect.Event{
			Source: inspect.CMEvent, Name: words.CMEvents.Of(uint32(record.type_)),
			On: objectKinds[record.targetKind], Object: uint64(record.target), Count: 1,
			Thread: r.section.Thread(record.tid), Site: r.site(record.object.site), Taken: inspect.Stamp(record.object.created),
		}
		if record.source == sourceAsync {
			event.Source, event.Name = inspect.AsyncEvent, words.AsyncEvents.Of(uint32(record.type_))
		}
		r.rank.Events = append(r.rank.Events, event)
	}
}

func (r *reader) readIDs() {
	unacked, destroying := map[uint64]int{}, map[uint64]bool{}
	for _, event := range r.rank.Events {
		if event.On == inspect.CMIDObject {
			unacked[event.Object]++
		}
	}
	for _, call := range r.rank.Calls {
		if call.Destroys == inspect.CMIDObject {
			destroying[call.Object] = true
		}
	}
	for _, record := range live[idRecord](r, unsafe.Offsetof(layout.ids), kindID, maxIds) {
		id := inspect.CMID{
			ID: uint64(record.object.id), Device: r.device(record.object.device), State: idStates.Of(uint32(record.state)),
			Local: words.SocketAddress(record.local[:]), Peer: words.SocketAddress(record.peer[:]), QPN: record.qpn,
			Site: r.site(record.object.site), Created: inspect.Stamp(record.object.created),
		}
		id.Unacked, id.Destroying = unacked[id.ID], destroying[id.ID]
		if record.lastEvent != 0 {
			id.LastEvent = words.CMEvents.Of(uint32(record.lastEvent) - 1)
		}
		r.rank.CMIDs = append(r.rank.CMIDs, id)
	}
}
