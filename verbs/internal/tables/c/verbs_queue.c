// The rings of work queues, and the rare ways in which a request leaves one.
#include "verbs_queue.h"
#include <sched.h>

// Freed rings are kept by size, each naming the next in its first request. 0 ends a list.
static uint32_t free_rings[32];
static uint32_t used_requests = 1;

static uint32_t take_ring(uint32_t size) {
    uint32_t *list = &free_rings[__builtin_ctz(size)], ring = *list;
    if (ring) {
        *list = TABLES.requests[ring].lkey;
    } else if (used_requests + size <= RING_REQUESTS) {
        ring = used_requests;
        used_requests += size;
    }
    return ring;
}

void verbs_open_queue(struct work_queue *queue, uint32_t capacity, size_t spare) {
    ring_publish();
    uint32_t size = 1;
    while (size < capacity && size < LARGEST_RING)
        size *= 2;
    // The later half of the room goes in small pieces, so that many QPs each keep some detail.
    if (used_requests > RING_REQUESTS / 2 && size > 16 && !free_rings[__builtin_ctz(size)])
        size = 16;
    queue->capacity = capacity;
    queue->ring = size > 1 ? take_ring(size) : 0;
    queue->mask = queue->ring ? size - 1 : 0;
    if (!queue->ring)
        queue->ring = RING_REQUESTS + (uint32_t)spare;
}

void verbs_close_queue(struct work_queue *queue) {
    if (queue->mask == 0)
        return;
    uint32_t *list = &free_rings[__builtin_ctz(queue->mask + 1)];
    TABLES.requests[queue->ring].lkey = *list;
    *list = queue->ring;
}

void verbs_empty_queue(struct work_queue *queue) {
    QUEUE_LOCKED(queue);
    queue->tail = queue->head;
    queue->lost = queue->lost_signalled = 0;
}

COLD void verbs_wait_for_lock(uint32_t *lock) {
    for (unsigned spins = 0; LOAD(*lock) || !try_lock(lock);)
        if (++spins > 1000)
            sched_yield();
}

void verbs_lose_oldest(struct work_queue *queue) {
    queue->lost_signalled += !!(request_at(queue, queue->tail++)->flags & REQUEST_SIGNALLED);
    queue->lost += queue->lost < UINT32_MAX;
}

// Where the signalled ones lay among the lost is not known, so they are taken to be evenly spread.
void verbs_retire_lost_send(struct work_queue *queue) {
    if (queue->lost_signalled > 0) {
        queue->lost -= queue->lost / queue->lost_signalled--;
        return;
    }
    queue->lost = 0;
    retire_recorded_send(queue);
}

static uint64_t position_of(const struct work_queue *queue, uint64_t wr_id) {
    uint64_t position = queue->tail;
    while (position != queue->head && request_at(queue, position)->wr_id != wr_id)
        position++;
    return position;
}

// The QPs of an SRQ finish their receives in any order.
void verbs_retire_recv_out_of_order(struct work_queue *queue, uint64_t wr_id) {
    if (queue->lost > 0) {
        queue->lost--;
        return;
    }
    if (queue->tail == queue->head) {
        queue->unmatched++;
        return;
    }
    uint64_t position = position_of(queue, wr_id);
    if (position != queue->head)
        for (; position != queue->tail; position--)
            *request_at(queue, position) = *request_at(queue, position - 1);
    queue->tail++;
}

// A failed send completes even if it is unsignalled, and those before it have succeeded.
static bool retire_failed_send(struct work_queue *queue, uint64_t wr_id, bool certain) {
    uint64_t position = position_of(queue, wr_id);
    if (position != queue->head) {
        queue->tail = position + 1;
        queue->lost = queue->lost_signalled = 0;
    } else if (certain && queue->lost > 0) {
        if (--queue->lost < queue->lost_signalled)
            queue->lost_signalled = queue->lost;
    }
    return position != queue->head || certain;
}

static bool holds(struct work_queue *queue, uint64_t wr_id, bool as_oldest) {
    uint64_t position = position_of(queue, wr_id);
    return position != queue->head && (!as_oldest || position == queue->tail);
}

// A failed completion has no valid opcode, so its queue is told from its CQ and its wr_id.
bool verbs_retire_failure(struct qp_record *qp, uint32_t cq, uint64_t wr_id) {
    struct work_queue *recvs = POINTER(struct work_queue *, qp->recv_queue);
    bool is_recv = qp->send_cq != cq;
    if (qp->send_cq == cq && qp->recv_cq == cq)
        is_recv = holds(recvs, wr_id, true) && !holds(&qp->sends, wr_id, true);
    if (!is_recv && retire_failed_send(&qp->sends, wr_id, qp->recv_cq != cq))
        return false;
    is_recv = is_recv || holds(recvs, wr_id, false) || LOAD(recvs->lost);
    if (is_recv)
        retire_recv(recvs, wr_id);
    else
        retire_failed_send(&qp->sends, wr_id, true);
    return is_recv;
}
