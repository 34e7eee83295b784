// Completion and async events, from when they are taken until they are acked.
#include "verbs_probe.h"

static void note_completion_event(struct cq_record *cq, uint64_t site) {
    STORE(cq->armed, ARMED_NOT);
    STORE(cq->last_event.site, site);
    STORE(cq->last_event.at, probe_tick());
    STORE(cq->last_event.tid, verbs_tid());
    verbs_step(cq, STEP_EVENT, site, 0);
    ATOMIC_ADD(cq->events_taken, 1);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **handle,
                            void **cq_context) {
    GATE("ibv_get_cq_event");
    IN_CALL(CALL_GET_CQ_EVENT, (uint32_t)channel->fd, SITE, NULL);
    int error = REAL(ibv_get_cq_event)(channel, handle, cq_context);
    if (error)
        return error;
    struct cq_record *cq = verbs_find(KIND_CQ, *handle);
    if (cq) {
        ATOMIC_ADD(cq->unacked, 1);
    } else if ((cq = verbs_take_helper_event(*handle))) {
        *handle = verbs_handle(KIND_CQ, &cq->object);
        *cq_context = (*handle)->cq_context;
    }
    if (cq)
        note_completion_event(cq, SITE);
    return 0;
}

static unsigned take_unacked(struct cq_record *cq, unsigned most) {
    uint32_t unacked = LOAD(cq->unacked), taken;
    do
        taken = unacked < most ? unacked : most;
    while (!__atomic_compare_exchange_n(&cq->unacked, &unacked, unacked - taken, true,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return taken;
}

// The CQ may be gone, if a remedy let its destruction finish. It is not touched then.
EXPORT void ibv_ack_cq_events(struct ibv_cq *handle, unsigned count) {
    GATE("ibv_ack_cq_events");
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    unsigned expected = 0;
    if (cq) {
        ATOMIC_ADD(cq->events_acked, count);
        expected = take_unacked(cq, count);
    }
    if (expected < count) {
        TABLES_LOCKED;
        struct event_record *event = verbs_find_event(SOURCE_COMPLETION, 0, handle);
        if (event)
            count -= verbs_drop_acks(event, count - expected);
    }
    if (count > 0)
        REAL(ibv_ack_cq_events)(handle, count);
}

int verbs_ack_completions(struct cq_record *cq) {
    unsigned count = take_unacked(cq, UINT32_MAX);
    if (count == 0)
        return 0;
    if (!verbs_drop_later_acks(cq, count)) {
        ATOMIC_ADD(cq->unacked, count);
        return 0;
    }
    REAL(ibv_ack_cq_events)(verbs_handle(KIND_CQ, &cq->object), count);
    return (int)count;
}

// The kind of object that an async event's ack counts on, or KIND_COUNT if there is none.
static enum object_kind subject_of(enum ibv_event_type type) {
    switch (type) {
    case IBV_EVENT_CQ_ERR:
        return KIND_CQ;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return KIND_QP;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return KIND_SRQ;
    default:
        return KIND_COUNT;
    }
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *taken) {
    GATE("ibv_get_async_event");
    IN_CALL(CALL_GET_ASYNC_EVENT, (uint32_t)context->async_fd, SITE, NULL);
    int error = REAL(ibv_get_async_event)(context, taken);
    enum object_kind kind = error ? KIND_COUNT : subject_of(taken->event_type);
    if (kind == KIND_COUNT)
        return error;
    TABLES_LOCKED;
    struct object *subject = verbs_find(kind, taken->element.qp);
    verbs_add_event(SOURCE_ASYNC, taken->event_type, taken->element.qp, kind,
                    subject ? subject->id : 0, SITE);
    return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *taken) {
    GATE("ibv_ack_async_event");
    if (subject_of(taken->event_type) != KIND_COUNT) {
        TABLES_LOCKED;
        struct event_record *event =
            verbs_find_event(SOURCE_ASYNC, taken->event_type, taken->element.qp);
        if (!event)
            verbs_delete(KIND_EVENT, NULL);
        else if (verbs_drop_acks(event, 1))
            return;
    }
    REAL(ibv_ack_async_event)(taken);
}

void verbs_ack_async(struct event_record *event) {
    struct ibv_async_event taken = {.element.qp = POINTER(struct ibv_qp *, event->handle),
                                    .event_type = event->type};
    REAL(ibv_ack_async_event)(&taken);
}
