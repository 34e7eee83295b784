// The classic posts. Requests are recorded after the provider has taken them, up to `bad`.
#include "verbs_queue.h"

_Static_assert((int)REQUEST_SIGNALLED == IBV_SEND_SIGNALED &&
                   (int)REQUEST_INLINE == IBV_SEND_INLINE,
               "send_flags are stored as they are");

typedef __typeof__(&verbs_post_send) post_send_function;
typedef __typeof__(&verbs_post_recv) post_recv_function;
typedef __typeof__(&verbs_post_srq_recv) post_srq_function;

// These two carry no data, and their list need not be set.
HOT bool has_data(const struct ibv_send_wr *wr) {
    return likely(wr->opcode != IBV_WR_LOCAL_INV && wr->opcode != IBV_WR_BIND_MW);
}

HOT void describe_send(struct work_request *request, const struct qp_record *qp,
                       const struct ibv_send_wr *wr, size_t buffers) {
    request->wr_id = wr->wr_id;
    request->remote = wr->wr.rdma.remote_addr; // an atomic's is in the same place
    request->opcode = (uint16_t)wr->opcode;
    request->flags = (uint16_t)(wr->send_flags | qp->signal_all);
    request->posted = (uint32_t)probe_tick();
    set_buffers(request, wr->sg_list, buffers);
}

HOT void describe_recv(struct work_request *request, const struct ibv_recv_wr *wr, size_t buffers) {
    request->wr_id = wr->wr_id;
    request->opcode = request->flags = 0;
    request->posted = (uint32_t)probe_tick();
    set_buffers(request, wr->sg_list, buffers);
}

HOT void record_send(struct qp_record *qp, const struct ibv_send_wr *wr) {
    describe_send(append_request(&qp->sends), qp, wr, has_data(wr) ? (unsigned)wr->num_sge : 0);
    if (ring_is_on())
        verbs_record_sends(qp, 1);
}

HOT void record_recv(struct work_queue *queue, const struct ibv_recv_wr *wr) {
    describe_recv(append_request(queue), wr, (unsigned)wr->num_sge);
    if (ring_is_on())
        verbs_record_recv(queue);
}

// A provider that refuses the whole list may leave `bad` unset or NULL.
#define RECORD_PARTIAL(queue, wr, bad, record)                                                     \
    do {                                                                                           \
        __typeof__(wr) end = wr;                                                                   \
        while (bad && end && end != *bad)                                                          \
            end = end->next;                                                                       \
        for (; end && wr != end; wr = wr->next)                                                    \
            record;                                                                                \
        (queue)->refused++;                                                                        \
    } while (0)

static COLD void record_some_sends(struct qp_record *qp, struct ibv_send_wr *wr,
                                   struct ibv_send_wr **bad) {
    RECORD_PARTIAL(&qp->sends, wr, bad, record_send(qp, wr));
}

static COLD void record_some_recvs(struct work_queue *queue, struct ibv_recv_wr *wr,
                                   struct ibv_recv_wr **bad) {
    RECORD_PARTIAL(queue, wr, bad, record_recv(queue, wr));
}

// These two end a post, and release the queue's lock.
GENERAL_PATH int finish_sends(struct qp_record *qp, struct ibv_send_wr *wr,
                              struct ibv_send_wr **bad, int error) {
    if (unlikely(error))
        record_some_sends(qp, wr, bad);
    for (; wr && !error; wr = wr->next)
        record_send(qp, wr);
    RELEASE(qp->sends.lock, 0);
    return error;
}

GENERAL_PATH int finish_recvs(struct work_queue *queue, struct ibv_recv_wr *wr,
                              struct ibv_recv_wr **bad, int error) {
    if (unlikely(error))
        record_some_recvs(queue, wr, bad);
    for (; wr && !error; wr = wr->next)
        record_recv(queue, wr);
    RELEASE(queue->lock, 0);
    return error;
}

#define IS_PLAIN(queue, wr) likely(wr && !wr->next && wr->num_sge == 1 && !is_full(queue))

HOT int post_locked_sends(struct qp_record *qp, struct ibv_qp *handle, struct ibv_send_wr *wr,
                          struct ibv_send_wr **bad) {
    struct work_queue *queue = &qp->sends;
    int error =
        HOLDING(&queue->lock, POINTER(post_send_function, qp->real_post_send)(handle, wr, bad));
    if (unlikely(error) || !IS_PLAIN(queue, wr) || !has_data(wr) || ring_is_on())
        return finish_sends(qp, wr, bad, error);
    describe_send(request_at(queue, queue->head++), qp, wr, 1);
    RELEASE(queue->lock, 0);
    return 0;
}

HOT int end_recvs(struct work_queue *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
                  int error) {
    if (unlikely(error) || !IS_PLAIN(queue, wr) || ring_is_on())
        return finish_recvs(queue, wr, bad, error);
    describe_recv(request_at(queue, queue->head++), wr, 1);
    RELEASE(queue->lock, 0);
    return 0;
}

GENERAL_PATH int post_send(struct ibv_qp *handle, struct ibv_send_wr *wr,
                           struct ibv_send_wr **bad) {
    GATE("ibv_post_send");
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    if (unlikely(!qp))
        return verbs_real_ops(handle->context)->post_send(handle, wr, bad);
    // Between ibv_wr_start and ibv_wr_complete another thread has the provider's lock, and will
    // want the queue's.
    uint32_t *builder ON_EXIT(spin_unlock) =
        qp->extended ? spin_lock(verbs_builder_lock(qp)) : NULL;
    spin_lock(&qp->sends.lock);
    return post_locked_sends(qp, handle, wr, bad);
}

int verbs_post_send(struct ibv_qp *handle, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    struct qp_record *qp;
    if (verbs_is_gated() || !verbs_guess(ADDRESS(handle) + KIND_QP, &qp) ||
        unlikely(qp->extended) || !try_lock(&qp->sends.lock))
        return post_send(handle, wr, bad);
    return post_locked_sends(qp, handle, wr, bad);
}

HOT int post_locked_recvs(struct qp_record *qp, struct ibv_qp *handle, struct ibv_recv_wr *wr,
                          struct ibv_recv_wr **bad) {
    int error =
        HOLDING(&qp->recvs.lock, POINTER(post_recv_function, qp->real_post_recv)(handle, wr, bad));
    return end_recvs(&qp->recvs, wr, bad, error);
}

GENERAL_PATH int post_recv(struct ibv_qp *handle, struct ibv_recv_wr *wr,
                           struct ibv_recv_wr **bad) {
    GATE("ibv_post_recv");
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    if (unlikely(!qp))
        return verbs_real_ops(handle->context)->post_recv(handle, wr, bad);
    spin_lock(&qp->recvs.lock);
    return post_locked_recvs(qp, handle, wr, bad);
}

int verbs_post_recv(struct ibv_qp *handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    struct qp_record *qp;
    if (verbs_is_gated() || !verbs_guess(ADDRESS(handle) + KIND_QP, &qp) ||
        !try_lock(&qp->recvs.lock))
        return post_recv(handle, wr, bad);
    return post_locked_recvs(qp, handle, wr, bad);
}

int verbs_post_srq_recv(struct ibv_srq *handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    GATE("ibv_post_srq_recv");
    struct srq_record *srq = verbs_find(KIND_SRQ, handle);
    if (unlikely(!srq))
        return verbs_real_ops(handle->context)->post_srq_recv(handle, wr, bad);
    spin_lock(&srq->recvs.lock);
    int error =
        HOLDING(&srq->recvs.lock, POINTER(post_srq_function, srq->real_post)(handle, wr, bad));
    return end_recvs(&srq->recvs, wr, bad, error);
}
