// The classic posts. Requests are recorded after the provider has taken them, up to `bad`.
#include "verbs_queue.h"

_Static_assert((int)REQUEST_SIGNALLED == IBV_SEND_SIGNALED &&
                   (int)REQUEST_INLINE == IBV_SEND_INLINE,
               "send_flags are stored as they are");

typedef __typeof__(&verbs_post_send) post_send_function;
typedef __typeof__(&verbs_post_recv) post_recv_function;
typedef __typeof__(&verbs_post_srq_recv) post_srq_function;

HOT void record_send(struct qp_record *qp, const struct ibv_send_wr *wr) {
    struct work_request *request = append_request(&qp->sends);
    request->wr_id = wr->wr_id;
    request->remote = wr->wr.rdma.remote_addr; // an atomic's is in the same place
    request->posted = (uint32_t)probe_tick();
    request->opcode = (uint16_t)wr->opcode;
    request->flags = (uint16_t)(wr->send_flags | qp->signal_all);
    // These two carry no data, and their list need not be set.
    bool has_data = wr->opcode != IBV_WR_LOCAL_INV && wr->opcode != IBV_WR_BIND_MW;
    set_buffers(request, wr->sg_list, likely(has_data) ? (unsigned)wr->num_sge : 0);
    if (ring_is_on())
        verbs_record_sends(qp, 1);
}

HOT void record_recv(struct work_queue *queue, const struct ibv_recv_wr *wr) {
    struct work_request *request = append_request(queue);
    request->wr_id = wr->wr_id;
    request->posted = (uint32_t)probe_tick();
    request->opcode = request->flags = 0;
    set_buffers(request, wr->sg_list, (unsigned)wr->num_sge);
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

HOT int post_send(struct qp_record *qp, struct ibv_qp *handle, struct ibv_send_wr *wr,
                  struct ibv_send_wr **bad) {
    QUEUE_LOCKED(&qp->sends);
    int error = POINTER(post_send_function, qp->real_post_send)(handle, wr, bad);
    if (unlikely(error)) {
        record_some_sends(qp, wr, bad);
        return error;
    }
    for (; wr; wr = wr->next)
        record_send(qp, wr);
    return 0;
}

// Between ibv_wr_start and ibv_wr_complete another thread has the provider's lock, and will want
// the queue's.
static __attribute__((noinline)) int post_beside_builders(struct qp_record *qp,
                                                          struct ibv_qp *handle,
                                                          struct ibv_send_wr *wr,
                                                          struct ibv_send_wr **bad) {
    uint32_t *builder ON_EXIT(spin_unlock) = spin_lock(verbs_builder_lock(qp));
    return post_send(qp, handle, wr, bad);
}

int verbs_post_send(struct ibv_qp *handle, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    GATE("ibv_post_send");
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    if (unlikely(!qp))
        return verbs_real_ops(handle->context)->post_send(handle, wr, bad);
    if (unlikely(qp->extended))
        return post_beside_builders(qp, handle, wr, bad);
    return post_send(qp, handle, wr, bad);
}

HOT int record_recvs(struct work_queue *queue, int error, struct ibv_recv_wr *wr,
                     struct ibv_recv_wr **bad) {
    if (unlikely(error)) {
        record_some_recvs(queue, wr, bad);
        return error;
    }
    for (; wr; wr = wr->next)
        record_recv(queue, wr);
    return 0;
}

int verbs_post_recv(struct ibv_qp *handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    GATE("ibv_post_recv");
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    if (unlikely(!qp))
        return verbs_real_ops(handle->context)->post_recv(handle, wr, bad);
    QUEUE_LOCKED(&qp->recvs);
    int error = POINTER(post_recv_function, qp->real_post_recv)(handle, wr, bad);
    return record_recvs(&qp->recvs, error, wr, bad);
}

int verbs_post_srq_recv(struct ibv_srq *handle, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    GATE("ibv_post_srq_recv");
    struct srq_record *srq = verbs_find(KIND_SRQ, handle);
    if (unlikely(!srq))
        return verbs_real_ops(handle->context)->post_srq_recv(handle, wr, bad);
    QUEUE_LOCKED(&srq->recvs);
    int error = POINTER(post_srq_function, srq->real_post)(handle, wr, bad);
    return record_recvs(&srq->recvs, error, wr, bad);
}
