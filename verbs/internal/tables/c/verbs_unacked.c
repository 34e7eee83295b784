// The records of events that the program has yet to ack. Destroying an object waits until its acks
// equal its events, so one ack too many blocks it as surely as one too few.
#include "verbs_probe.h"

struct event_record *verbs_add_event(enum event_source source, int type, const void *handle,
                                     enum object_kind kind, uint32_t target, uint64_t site) {
    struct event_record *event = verbs_new(KIND_EVENT, handle, site);
    if (!event)
        return NULL;
    event->handle = ADDRESS(handle);
    event->target = target;
    event->target_kind = kind;
    event->source = source;
    event->type = (uint8_t)type;
    event->tid = verbs_tid();
    verbs_show(KIND_EVENT, &event->object);
    return event;
}

// A new object can have the address of one whose events the probe acked, so the others come first.
struct event_record *verbs_find_event(enum event_source source, int type, const void *handle) {
    struct event_record *acked = NULL;
    for (uint32_t slot = 0; slot < SUMMARY.used[KIND_EVENT]; slot++) {
        struct event_record *event = &TABLES.events[slot];
        if (!event->object.id || event->handle != ADDRESS(handle) || event->source != source ||
            (source == SOURCE_ASYNC && event->type != type))
            continue;
        if (!event->acks_to_drop)
            return event;
        acked = event;
    }
    return acked;
}

unsigned verbs_drop_acks(struct event_record *event, unsigned acks) {
    unsigned dropped = acks < event->acks_to_drop ? acks : event->acks_to_drop;
    if ((event->acks_to_drop -= dropped) == 0)
        verbs_delete(KIND_EVENT, &event->object);
    return dropped;
}

bool verbs_drop_later_acks(struct cq_record *cq, unsigned count) {
    void *handle = verbs_handle(KIND_CQ, &cq->object);
    struct event_record *event = verbs_find_event(SOURCE_COMPLETION, 0, handle);
    if (!event)
        event = verbs_add_event(SOURCE_COMPLETION, 0, handle, KIND_CQ, cq->object.id, 0);
    if (event)
        event->acks_to_drop += count;
    return event;
}
