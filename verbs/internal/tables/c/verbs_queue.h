// A work queue's outstanding requests, in the order of posting.
//
// The queue's lock is held across the provider's post, so the ring has the device's order when
// threads share a QP, and a completion cannot be handled before its request is recorded.
#pragma once
#include "ring.h"
#include "verbs_probe.h"

#pragma GCC visibility push(hidden)

// These two need the tables' lock. `spare` numbers the queue among all that can exist.
void verbs_open_queue(struct work_queue *queue, uint32_t capacity, size_t spare);
void verbs_close_queue(struct work_queue *queue);
void verbs_empty_queue(struct work_queue *queue);

void verbs_wait_for_lock(uint32_t *lock);
void verbs_lose_oldest(struct work_queue *queue);
void verbs_retire_lost_send(struct work_queue *queue);
void verbs_retire_recv_out_of_order(struct work_queue *queue, uint64_t wr_id);
// Needs the locks of both queues. Returns whether the request was a receive.
bool verbs_retire_failure(struct qp_record *qp, uint32_t cq, uint64_t wr_id);

// For when the event ring is on. They need the queue's lock. The first two record its newest
// requests.
void verbs_record_sends(const struct qp_record *qp, uint32_t count);
void verbs_record_recv(const struct work_queue *queue);
void verbs_record_completion(struct qp_record *qp, enum ring_kind kind, bool is_recv);

// verbs_poll.c
void verbs_step_from(struct cq_record *cq, enum step_kind kind, const uint64_t *frame);
bool verbs_note_completion(struct cq_record *cq, const struct ibv_wc *wc, bool may_wait);

// A poll is noted before it is made: only one that began after an arm closes the window.
HOT void note_poll(struct cq_record *cq, const void *frame) {
    if (unlikely(LOAD(cq->last_step) != STEP_POLL))
        verbs_step_from(cq, STEP_POLL, frame);
    STORE(cq->last_poll, probe_tick());
}

HOT bool try_lock(uint32_t *lock) {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    bool taken; // gcc needs five instructions for what this does in one
    __asm__ volatile("lock btsl $0, %1" : "=@ccc"(taken), "+m"(*lock) : : "memory");
    return likely(!taken);
#else
    return likely(!__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE));
#endif
}

HOT uint32_t *spin_lock(uint32_t *lock) {
    if (!try_lock(lock))
        verbs_wait_for_lock(lock);
    return lock;
}

HOT void spin_unlock(uint32_t *const *lock) {
    if (*lock)
        RELEASE(**lock, 0);
}

// Makes a call with a lock held, and releases that only if the thread is cancelled in it.
#define HOLDING(lock, call)                                                                        \
    ({                                                                                             \
        uint32_t *at_risk ON_EXIT(spin_unlock) = lock;                                             \
        int outcome = call;                                                                        \
        at_risk = NULL;                                                                            \
        outcome;                                                                                   \
    })

#define QUEUE_LOCKED(queue) uint32_t *held ON_EXIT(spin_unlock) = spin_lock(&(queue)->lock)

HOT struct work_request *request_at(const struct work_queue *queue, uint64_t position) {
    return &TABLES.requests[queue->ring + ((uint32_t)position & queue->mask)];
}

// Soft-RoCE frees a queue's entries before they are polled, so a ring can fill up.
HOT bool is_full(const struct work_queue *queue) {
    return unlikely(queue->head - queue->tail > queue->mask);
}

HOT struct work_request *append_request(struct work_queue *queue) {
    if (is_full(queue))
        verbs_lose_oldest(queue);
    return request_at(queue, queue->head++);
}

HOT void set_buffers(struct work_request *request, const struct ibv_sge *buffers, size_t count) {
    _Static_assert(sizeof *buffers == 16, "local, bytes and lkey are an ibv_sge");
    char *first = (char *)request + offsetof(struct work_request, local);
    if (likely(count == 1)) {
        memcpy(first, buffers, sizeof *buffers);
    } else if (count == 0) {
        memset(first, 0, sizeof *buffers);
    } else {
        memcpy(first, buffers, sizeof *buffers);
        for (size_t i = 1; i < count; i++) {
            request->bytes += buffers[i].length;
            if (buffers[i].lkey != request->lkey)
                request->flags |= REQUEST_MANY_BUFFERS;
        }
    }
}

// A send's completion also stands for the unsignalled ones before it. wr_id is no key: it repeats.
HOT void retire_recorded_send(struct work_queue *queue) {
    for (uint64_t position = queue->tail; likely(position != queue->head);)
        if (request_at(queue, position++)->flags & REQUEST_SIGNALLED) {
            queue->tail = position;
            return;
        }
    queue->unmatched++;
}

// This and retire_recv need the queue's lock.
HOT void retire_send(struct work_queue *queue) {
    if (unlikely(queue->lost))
        verbs_retire_lost_send(queue);
    else
        retire_recorded_send(queue);
}

HOT bool knows_oldest(const struct work_queue *queue) {
    return likely(!queue->lost && queue->tail != queue->head);
}

HOT void retire_recv(struct work_queue *queue, uint64_t wr_id) {
    if (knows_oldest(queue) && likely(request_at(queue, queue->tail)->wr_id == wr_id))
        queue->tail++;
    else
        verbs_retire_recv_out_of_order(queue, wr_id);
}

#pragma GCC visibility pop
