// Work requests as events of the ring. A request's serial is its number in its queue, from 1.
#include "verbs_queue.h"

void verbs_record_sends(const struct qp_record *qp, uint32_t count) {
    const struct work_queue *queue = &qp->sends;
    for (uint64_t position = queue->head - count; position != queue->head; position++)
        ring_record(RING_POSTED, RING_SENDS, request_at(queue, position)->opcode, qp->object.id,
                    position + 1);
}

static void record_on_recvs(enum ring_kind kind, const struct work_queue *queue, uint64_t serial) {
    const char *at = (const char *)queue;
    bool shared = (size_t)(at - (const char *)TABLES.srqs) < sizeof TABLES.srqs;
    at -= shared ? offsetof(struct srq_record, recvs) : offsetof(struct qp_record, recvs);
    ring_record(kind, shared ? RING_SHARED_RECVS : RING_RECVS, 0, ((const struct object *)at)->id,
                serial);
}

void verbs_record_recv(const struct work_queue *queue) {
    record_on_recvs(RING_POSTED, queue, queue->head);
}

static uint64_t finished(const struct work_queue *queue) {
    return queue->tail - queue->lost;
}

void verbs_record_completion(struct qp_record *qp, enum ring_kind kind, bool is_recv) {
    struct work_queue *recvs = POINTER(struct work_queue *, qp->recv_queue);
    if (is_recv)
        record_on_recvs(kind, recvs, finished(recvs));
    else
        ring_record(kind, RING_SENDS, 0, qp->object.id, finished(&qp->sends));
}
