// The remedies, which run on the control thread with the tables locked. They call the library
// directly, so that what they make stays out of the tables.
#include "verbs_probe.h"

static int ack_events(uint64_t kind, uint64_t id, uint64_t tid) {
    static const enum call_kind destroyers[KIND_COUNT] = {[KIND_QP] = CALL_DESTROY_QP,
                                                          [KIND_SRQ] = CALL_DESTROY_SRQ,
                                                          [KIND_CQ] = CALL_DESTROY_CQ,
                                                          [KIND_ID] = CALL_DESTROY_ID};
    void *object = kind < KIND_COUNT && destroyers[kind] ? verbs_by_id(kind, id) : NULL;
    const struct blocking_call *call = object ? verbs_find_call(destroyers[kind], id) : NULL;
    if (!call || (uint64_t)LOAD(call->tid) != tid)
        return -ESTALE;
    int count = kind == KIND_CQ ? verbs_ack_completions(object) : 0;
    for (uint32_t slot = 0; slot < SUMMARY.used[KIND_EVENT]; slot++) {
        struct event_record *event = &TABLES.events[slot];
        if (!event->object.id || event->acks_to_drop || event->target_kind != kind ||
            event->target != id)
            continue;
        if (event->source == SOURCE_ASYNC)
            verbs_ack_async(event);
        else if (!verbs_ack_cm(event))
            return -ENOMEM;
        event->acks_to_drop = 1;
        count++;
    }
    return count ? count : -ESTALE;
}

static int flush_qp(uint64_t id, uint64_t send_tail, uint64_t recv_tail) {
    struct qp_record *qp = verbs_by_id(KIND_QP, id);
    if (!qp || verbs_find_call(CALL_DESTROY_QP, qp->object.id))
        return -EIDRM;
    if (qp->hardware.flags & HARDWARE_DEVX)
        return -EOPNOTSUPP;
    if (LOAD(qp->sends.tail) != send_tail || LOAD(qp->recvs.tail) != recv_tail)
        return -ESTALE;
    int error = verbs_move_qp(verbs_handle(KIND_QP, &qp->object), IBV_QPS_ERR, 0);
    if (error)
        return -error;
    qp->state = IBV_QPS_ERR;
    SUMMARY.changed[KIND_QP] = probe_tick();
    return 1;
}

static int serve(uint32_t action, const uint64_t arguments[3]) {
    if (!verbs_lock_soon())
        return -EBUSY;
    int saved_errno ON_EXIT(verbs_unlock) = errno = 0;
    switch (action) {
    case ACTION_WAKE_CQ:
        return verbs_wake_cq(arguments[0], arguments[1]);
    case ACTION_ACK_EVENTS:
        return ack_events(arguments[0], arguments[1], arguments[2]);
    case ACTION_FLUSH_QP:
        return flush_qp(arguments[0], arguments[1], arguments[2]);
    default:
        return -ENOSYS;
    }
}

__attribute__((constructor)) static void offer_remedies(void) {
    probe_set_handler(SECTION_VERBS, serve);
}
