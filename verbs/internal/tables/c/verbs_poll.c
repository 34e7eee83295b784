// Polling and arming, and the order in which a program does them.
#include "verbs_queue.h"

void verbs_step(struct cq_record *cq, enum step_kind kind, uint64_t site, uint64_t outer_site) {
    STORE(cq->last_step, kind);
    struct cq_step *step = &cq->steps[(ATOMIC_ADD(cq->step_count, 1) - 1) % RECENT_STEPS];
    STORE(step->site, site);
    STORE(step->outer_site, outer_site);
    STORE(step->at, probe_tick());
    STORE(step->tid, verbs_tid());
    STORE(step->kind, kind);
}

// Without optimisation, ibv_poll_cq and its like are functions in the program, and the line that
// matters is in their caller. Such code keeps frame pointers, and those frames are tiny. From any
// other caller this gives rubbish, which the reader has no reason to use.
__attribute__((noinline, no_sanitize_address, no_sanitize_thread)) void
verbs_step_from(struct cq_record *cq, enum step_kind kind, const uint64_t *frame) {
    uint64_t outer = frame[0];
    bool near = outer % sizeof outer == 0 && outer - ADDRESS(frame) <= 96;
    verbs_step(cq, kind, frame[1], near ? POINTER(const uint64_t *, outer)[1] : 0);
}

HOT uint64_t number_key(const struct cq_record *cq, uint32_t qpn) {
    return cq->number_base | (uint64_t)qpn << 32;
}

HOT struct qp_record *qp_at(char *key) {
    return (struct qp_record *)(key - offsetof(struct qp_record, number_key));
}

HOT struct qp_record *qp_of(const struct cq_record *cq, uint32_t qpn) {
    char *key = (char *)verbs_find_key(number_key(cq, qpn));
    return key ? qp_at(key) : NULL;
}

HOT bool take(uint32_t *lock, bool may_wait) {
    return may_wait ? spin_lock(lock) != NULL : try_lock(lock);
}

static bool retire_failure(struct cq_record *cq, struct qp_record *qp, uint64_t wr_id,
                           bool may_wait) {
    if (!take(&qp->sends.lock, may_wait))
        return false;
    uint32_t *sends ON_EXIT(spin_unlock) = &qp->sends.lock;
    uint32_t *recvs = &POINTER(struct work_queue *, qp->recv_queue)->lock;
    if (!take(recvs, may_wait))
        return false;
    bool is_recv = verbs_retire_failure(qp, cq->object.id, wr_id);
    if (ring_is_on())
        verbs_record_completion(qp, RING_FAILED, is_recv);
    spin_unlock(&recvs);
    return true;
}

// Unless they may wait, this and note_success do nothing and return false if a queue is locked.
static COLD bool note_failure(struct cq_record *cq, const struct ibv_wc *wc, bool may_wait) {
    struct failure failure = {wc->wr_id, probe_tick(), wc->status, wc->vendor_err, wc->qp_num};
    struct qp_record *qp = qp_of(cq, wc->qp_num);
    if (qp && !retire_failure(cq, qp, wc->wr_id, may_wait))
        return false;
    TABLES_LOCKED;
    if (cq->errors == 0)
        cq->first_failure = failure;
    cq->failures[cq->errors++ % RECENT_FAILURES] = failure;
    // The flush of a receive can be polled before the error that caused it.
    if (qp && (!qp->failure.status ||
               (qp->failure.status == IBV_WC_WR_FLUSH_ERR && wc->status != IBV_WC_WR_FLUSH_ERR)))
        qp->failure = failure;
    return true;
}

HOT bool note_success(struct cq_record *cq, const struct ibv_wc *wc, bool may_wait) {
    struct qp_record *qp = qp_of(cq, wc->qp_num);
    if (unlikely(!qp || wc->opcode > IBV_WC_RECV_RDMA_WITH_IMM))
        return true;
    bool is_recv = wc->opcode >= IBV_WC_RECV;
    struct work_queue *queue = is_recv ? POINTER(struct work_queue *, qp->recv_queue) : &qp->sends;
    if (!take(&queue->lock, may_wait))
        return false;
    if (is_recv)
        retire_recv(queue, wc->wr_id);
    else
        retire_send(queue);
    if (ring_is_on())
        verbs_record_completion(qp, RING_COMPLETED, is_recv);
    RELEASE(queue->lock, 0);
    return true;
}

static COLD int poll_untracked(struct ibv_cq *handle, int wanted, struct ibv_wc *wc) {
    int found = verbs_real_ops(handle->context)->poll_cq(handle, wanted, wc);
    for (int i = 0; i < found; i++)
        if (wc[i].status == IBV_WC_SUCCESS)
            ATOMIC_ADD(SUMMARY.completions, 1);
    return found;
}

GENERAL_PATH int note_completions(struct cq_record *cq, int found, const struct ibv_wc *wc) {
    uint64_t good = (unsigned)found;
    for (const struct ibv_wc *end = wc + found; wc != end; wc++) {
        if (likely(wc->status == IBV_WC_SUCCESS)) {
            note_success(cq, wc, true);
        } else {
            note_failure(cq, wc, true);
            good--;
        }
    }
    ATOMIC_ADD(cq->completions, good);
    return found;
}

// Retires the oldest request of a queue, if the completion is of that one alone.
HOT bool retire_oldest(struct work_queue *queue, const struct ibv_wc *wc, bool is_send) {
    if (!try_lock(&queue->lock))
        return false;
    const struct work_request *oldest = request_at(queue, queue->tail);
    if (knows_oldest(queue) &&
        likely(is_send ? oldest->flags & REQUEST_SIGNALLED : oldest->wr_id == wc->wr_id)) {
        queue->tail++;
        RELEASE(queue->lock, 0);
        return true;
    }
    RELEASE(queue->lock, 0);
    return false;
}

HOT bool retire_quickly(const struct cq_record *cq, const struct ibv_wc *wc) {
    char *key;
    if (unlikely(wc->status != IBV_WC_SUCCESS) || ring_is_on() ||
        !verbs_guess(number_key(cq, wc->qp_num), &key))
        return false;
    if (likely(wc->opcode < IBV_WC_RECV))
        return retire_oldest(&qp_at(key)->sends, wc, true);
    return likely(wc->opcode <= IBV_WC_RECV_RDMA_WITH_IMM) &&
           retire_oldest(POINTER(struct work_queue *, qp_at(key)->recv_queue), wc, false);
}

GENERAL_PATH bool note_completion(struct cq_record *cq, const struct ibv_wc *wc, bool may_wait) {
    return likely(wc->status == IBV_WC_SUCCESS) ? note_success(cq, wc, may_wait)
                                                : note_failure(cq, wc, may_wait);
}

bool verbs_note_completion(struct cq_record *cq, const struct ibv_wc *wc, bool may_wait) {
    return retire_quickly(cq, wc) || note_completion(cq, wc, may_wait);
}

HOT int poll_noted(struct cq_record *cq, struct ibv_cq *handle, int wanted, struct ibv_wc *wc) {
    STORE(cq->last_poll, probe_tick());
    int found = POINTER(__typeof__(&verbs_poll_cq), cq->real_poll)(handle, wanted, wc);
    STORE(cq->undrained, found == wanted);
    if (found != 1)
        return found <= 0 ? found : note_completions(cq, found, wc);
    if (!retire_quickly(cq, wc))
        return note_completions(cq, 1, wc);
    ATOMIC_ADD(cq->completions, 1);
    return 1;
}

// It is reached by a jump, so its frame's caller is the program.
GENERAL_PATH int poll_cq(struct ibv_cq *handle, int wanted, struct ibv_wc *wc) {
    GATE("ibv_poll_cq");
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    if (unlikely(!cq))
        return poll_untracked(handle, wanted, wc);
    note_poll(cq, __builtin_frame_address(0));
    return poll_noted(cq, handle, wanted, wc);
}

int verbs_poll_cq(struct ibv_cq *handle, int wanted, struct ibv_wc *wc) {
    struct cq_record *cq;
    if (verbs_is_gated() || !verbs_guess(ADDRESS(handle) + KIND_CQ, &cq) ||
        unlikely(PEEK(cq->last_step) != STEP_POLL))
        return poll_cq(handle, wanted, wc);
    return poll_noted(cq, handle, wanted, wc);
}

int verbs_arm_cq(struct ibv_cq *handle, int solicited_only) {
    GATE("ibv_req_notify_cq");
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    if (!cq)
        return verbs_real_ops(handle->context)->req_notify_cq(handle, solicited_only);
    // This comes first, since another thread may take the event before the call returns. Asking for
    // less does not narrow an arm that is in force.
    uint8_t before = LOAD(cq->armed);
    STORE(cq->armed, solicited_only && before != ARMED_ALL ? ARMED_SOLICITED : ARMED_ALL);
    verbs_step_from(cq, STEP_ARM, __builtin_frame_address(0));
    int error = POINTER(__typeof__(&verbs_arm_cq), cq->real_arm)(handle, solicited_only);
    if (error)
        STORE(cq->armed, before);
    else
        ATOMIC_ADD(cq->arms, 1);
    return error;
}
