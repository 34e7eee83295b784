// rdma_cm ids and their events. librdmacm's calls to itself and to libibverbs come here too.
#include <rdma/rdma_cma.h>

#include "verbs_probe.h"
#include <malloc.h>
#include <stdlib.h>

// Ids also come from connection requests and rdma_create_ep, so any call may be the first seen.
static struct id_record *refresh(struct rdma_cm_id *handle, bool is_new, uint64_t site) {
    struct id_record *id = is_new ? NULL : verbs_find(KIND_ID, handle);
    if (!id && (is_new || !SUMMARY.untracked[KIND_ID]) && (id = verbs_new(KIND_ID, handle, site)))
        verbs_show(KIND_ID, &id->object);
    if (!id)
        return NULL;
    id->object.device = verbs_device(handle->verbs);
    memcpy(id->local, &handle->route.addr.src_storage, sizeof id->local);
    memcpy(id->peer, &handle->route.addr.dst_storage, sizeof id->peer);
    return id;
}

EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **handle,
                          void *context, enum rdma_port_space space) {
    if (!REAL_CM(rdma_create_id)) { // the program looked it up by name, and has no librdmacm
        errno = ENOSYS;
        return -1;
    }
    GATE("rdma_create_id");
    int error = REAL_CM(rdma_create_id)(channel, handle, context, space);
    if (!error) {
        TABLES_LOCKED;
        refresh(*handle, true, SITE);
    }
    return error;
}

struct transition {
    struct id_record *id;
    uint32_t serial;
    uint8_t from, to;
};

// The state is set before the call, since another thread may take the answering event at once.
static struct transition begin(struct rdma_cm_id *handle, enum id_state to, uint64_t site) {
    TABLES_LOCKED;
    struct id_record *id = refresh(handle, false, site);
    if (!id)
        return (struct transition){0};
    struct transition transition = {id, id->object.id, id->state, to};
    if (to != ID_DISCONNECTING || id->state != ID_DISCONNECTED)
        id->state = to;
    if (handle->qp)
        id->qpn = handle->qp->qp_num;
    return transition;
}

static int end(struct rdma_cm_id *handle, struct transition transition, int error) {
    TABLES_LOCKED;
    // That other thread may even have destroyed the id.
    struct id_record *id = transition.id;
    if (!id || id->object.id != transition.serial ||
        verbs_find_call(CALL_DESTROY_ID, id->object.id))
        return error;
    refresh(handle, false, 0);
    if (error && id->state == transition.to)
        id->state = transition.from;
    // A synchronous id keeps its latest event, which librdmacm acks by itself.
    struct event_record *kept =
        handle->event ? verbs_find_event(SOURCE_CM, 0, handle->event) : NULL;
    if (kept && kept->target == id->object.id && !kept->acks_to_drop)
        verbs_delete(KIND_EVENT, &kept->object);
    return error;
}

#define ID struct rdma_cm_id *handle
#define TRANSITION(name, state, parameters, arguments)                                             \
    EXPORT int name parameters {                                                                   \
        GATE(#name);                                                                               \
        struct transition transition = begin(handle, state, SITE);                                 \
        return end(handle, transition, REAL_CM(name) arguments);                                   \
    }

TRANSITION(rdma_bind_addr, ID_BOUND, (ID, struct sockaddr *address), (handle, address))
TRANSITION(rdma_listen, ID_LISTENING, (ID, int backlog), (handle, backlog))
TRANSITION(rdma_resolve_addr, ID_RESOLVING_ADDRESS,
           (ID, struct sockaddr *from, struct sockaddr *to, int timeout),
           (handle, from, to, timeout))
TRANSITION(rdma_resolve_route, ID_RESOLVING_ROUTE, (ID, int timeout), (handle, timeout))
TRANSITION(rdma_connect, ID_CONNECTING, (ID, struct rdma_conn_param *param), (handle, param))
TRANSITION(rdma_accept, ID_ACCEPTING, (ID, struct rdma_conn_param *param), (handle, param))
TRANSITION(rdma_reject, ID_REJECTED, (ID, const void *data, uint8_t length), (handle, data, length))
TRANSITION(rdma_disconnect, ID_DISCONNECTING, (ID), (handle))

EXPORT int rdma_destroy_id(ID) {
    GATE("rdma_destroy_id");
    struct object *id = verbs_find(KIND_ID, handle);
    IN_CALL(CALL_DESTROY_ID, id ? id->id : 0, SITE, NULL);
    verbs_wait_for_tables();
    int error = REAL_CM(rdma_destroy_id)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_delete(KIND_ID, id);
    }
    return error;
}

static enum id_state state_after(enum rdma_cm_event_type type, enum id_state before) {
    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return ID_ADDRESS_RESOLVED;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return ID_ROUTE_RESOLVED;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        return ID_REQUESTED;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        return ID_CONNECTED;
    case RDMA_CM_EVENT_DISCONNECTED:
        return ID_DISCONNECTED;
    case RDMA_CM_EVENT_REJECTED:
        return ID_REJECTED;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return ID_FAILED;
    default:
        return before;
    }
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **taken) {
    GATE("rdma_get_cm_event");
    IN_CALL(CALL_GET_CM_EVENT, channel ? (uint32_t)channel->fd : 0, SITE, NULL);
    int error = REAL_CM(rdma_get_cm_event)(channel, taken);
    if (error)
        return error;
    TABLES_LOCKED;
    struct rdma_cm_event *event = *taken;
    bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    struct id_record *id = refresh(event->id, is_request, SITE);
    if (id) {
        id->state = state_after(event->event, id->state);
        id->last_event = (uint8_t)(event->event + 1);
    }
    // A request counts against the listener, and not against the id that it brings.
    struct id_record *blocked = is_request ? verbs_find(KIND_ID, event->listen_id) : id;
    verbs_add_event(SOURCE_CM, event->event, event, KIND_ID, blocked ? blocked->object.id : 0,
                    SITE);
    return 0;
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *taken) {
    GATE("rdma_ack_cm_event");
    {
        TABLES_LOCKED;
        struct event_record *event = verbs_find_event(SOURCE_CM, 0, taken);
        if (!event) {
            verbs_delete(KIND_EVENT, NULL);
        } else if (verbs_drop_acks(event, 1)) {
            free(taken);
            return 0;
        }
    }
    return REAL_CM(rdma_ack_cm_event)(taken);
}

// An ack frees the event, which the program may still read. So a copy is acked, and the program's
// own ack frees the original. librdmacm keeps what it needs in the same block, behind the event.
bool verbs_ack_cm(struct event_record *event) {
    void *original = POINTER(void *, event->handle);
    size_t size = malloc_usable_size(original);
    struct rdma_cm_event *copy = size >= sizeof *copy ? malloc(size) : NULL;
    return copy && REAL_CM(rdma_ack_cm_event)(memcpy(copy, original, size)) == 0;
}
