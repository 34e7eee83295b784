// What the files of the verbs half share. They are listed from the bottom up: each calls only those
// that come before it here.
//
// Making and destroying objects takes one lock, TABLES_LOCKED. Posts and polls take none but that
// of the work queue which they touch.
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <string.h>

#include "probe.h"
#include "verbs_layout.h"

#pragma GCC visibility push(hidden)

typedef SECTION(struct verbs_tables) verbs_section;
extern verbs_section verbs_shared;
#define TABLES (verbs_shared.tables)
#define SUMMARY (TABLES.summary)

#define COLD __attribute__((cold, noinline))
#define SITE ((uint64_t)(uintptr_t)__builtin_return_address(0))
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))
#define POINTER(type, address) ((type)(uintptr_t)(address))
// Cleanups also run when a thread is cancelled inside a wrapped call.
#define ON_EXIT(function) __attribute__((cleanup(function), unused))

#define REAL_AT(version, name)                                                                     \
    ({                                                                                             \
        static void *cached;                                                                       \
        if (!LOAD(cached))                                                                         \
            STORE(cached, probe_next(#name, version));                                             \
        (__typeof__(&name))LOAD(cached);                                                           \
    })
#define REAL(name) REAL_AT("IBVERBS_1.1", name)
#define REAL_CM(name) REAL_AT("RDMACM_1.0", name)
// For a call that a program may look up by name, and so find although its library lacks it.
#define IF_PRESENT(real, ...) (real ? real(__VA_ARGS__) : (errno = ENOSYS, NULL))
#define GATE(name) probe_gate(GATE_VERB, name)

// verbs_objects.c

void verbs_start(void);
int32_t verbs_tid(void);
int verbs_lock(void); // returns errno, which verbs_unlock restores
bool verbs_lock_soon(void);
void verbs_unlock(const int *error);
#define TABLES_LOCKED int saved_errno ON_EXIT(verbs_unlock) = verbs_lock()
// Whoever uses an object that is not theirs holds the lock, and first looks for a call that
// destroys it. So such a call is shown, then does this, and then has the object to itself.
void verbs_wait_for_tables(void);

// These need the lock. A new record is zeroed, and is read once it is shown.
void *verbs_new(enum object_kind kind, const void *handle, uint64_t site);
void verbs_show(enum object_kind kind, struct object *object);
void verbs_delete(enum object_kind kind, struct object *object); // NULL for an untracked one
void *verbs_slot(enum object_kind kind, uint32_t slot);
void *verbs_by_id(enum object_kind kind, uint64_t id);
void verbs_index_add(uint64_t *key, uint64_t value);
void verbs_index_remove(uint64_t *key);

// The index gives, by the hash of a key, the offset in the tables of the field that holds the key.
enum { INDEX_BITS = 16 };
extern uint32_t verbs_index[1 << INDEX_BITS];
uint64_t *verbs_search(uint64_t key);

// The middle of the product depends both on an address's low bits and on a QP's number.
HOT uint32_t verbs_hash(uint64_t key) {
    return (uint32_t)(key * 0x61C88647 >> 32) % (1 << INDEX_BITS);
}

HOT uint64_t *verbs_key_at(uint32_t place) {
    return (uint64_t *)((char *)&TABLES + ACQUIRE(verbs_index[place]));
}

HOT uint64_t *verbs_find_key(uint64_t key) {
    uint64_t *found = verbs_key_at(verbs_hash(key));
    if (!found)
        __builtin_unreachable(); // lets callers drop their test on the quick path
    return likely(LOAD(*found) == key) ? found : verbs_search(key);
}

HOT void *verbs_find(enum object_kind kind, const void *handle) {
    return verbs_find_key(ADDRESS(handle) + kind);
}

// Posts and polls each have a quick path for the usual case. It calls only the provider, and leaves
// all else to the general path by a jump, so it saves few registers.
#define GENERAL_PATH static __attribute__((noinline))

// Gives the field that holds a key, if the first try finds it.
HOT bool verbs_guess(uint64_t key, void *field) {
    uint64_t *found = verbs_key_at(verbs_hash(key));
    memcpy(field, &found, sizeof found);
    return likely(PEEK(*found) == key);
}

HOT bool verbs_is_gated(void) {
    return unlikely(PEEK(probe_core.tables.gate.kinds));
}

HOT void *verbs_handle(enum object_kind kind, const struct object *object) {
    return POINTER(void *, object->key - kind);
}

// verbs_context.c

struct device_context {
    struct ibv_context *handle;
    struct ibv_context_ops ops; // the provider's
    __typeof__(((struct verbs_context *)0)->create_cq_ex) create_cq_ex;
    __typeof__(((struct verbs_context *)0)->create_qp_ex) create_qp_ex;
    __typeof__(((struct verbs_context *)0)->create_srq_ex) create_srq_ex;
};

// The provider's own functions for a context, hooked or not.
const struct ibv_context_ops *verbs_real_ops(struct ibv_context *handle);
struct device_context *verbs_context_of(struct ibv_context *handle);
bool verbs_is_on(const struct device_context *context, const struct object *object);
// These need the lock. verbs_new_on is verbs_new for an object of a hooked context.
struct device_context *verbs_free_context(void); // NULL if the table is full
uint8_t verbs_device(struct ibv_context *handle);
void *verbs_new_on(struct ibv_context *context, enum object_kind kind, const void *handle,
                   uint64_t site);

HOT uint64_t verbs_number_base(const struct object *object) {
    return (uint64_t)object->context << 3 | 7; // no address plus a kind ends so
}

// verbs_calls.c

// Shows a call until the end of the block. `call` is never NULL.
struct blocking_call *verbs_begin_call(enum call_kind kind, uint32_t target, uint64_t site,
                                       const struct registration *registration);
void verbs_end_call(struct blocking_call **call);
#define IN_CALL(kind, target, site, registration)                                                  \
    struct blocking_call *call ON_EXIT(verbs_end_call) =                                           \
        verbs_begin_call(kind, target, site, registration)
const struct blocking_call *verbs_find_call(enum call_kind kind, uint32_t target);

// verbs_unacked.c; these need the lock.

struct event_record *verbs_add_event(enum event_source source, int type, const void *handle,
                                     enum object_kind kind, uint32_t target, uint64_t site);
struct event_record *verbs_find_event(enum event_source source, int type, const void *handle);
// Takes up to `acks` off an event's acks_to_drop, and returns how many it took.
unsigned verbs_drop_acks(struct event_record *event, unsigned acks);
bool verbs_drop_later_acks(struct cq_record *cq, unsigned count);

// verbs_wake.c

int verbs_move_qp(struct ibv_qp *qp, enum ibv_qp_state state, uint8_t port);
// If `helper` was made to wake a CQ, disposes of it and returns that CQ's record.
struct cq_record *verbs_take_helper_event(struct ibv_cq *helper);
// These need the lock.
int verbs_wake_cq(uint64_t id, uint64_t step_count);
void verbs_destroy_helper(struct cq_record *cq);

// verbs_queue.c and verbs_record.c are in verbs_queue.h.

// verbs_builders.c

void verbs_hook_builders(struct qp_record *qp, struct ibv_qp_ex *handle, bool is_new);
uint32_t *verbs_builder_lock(struct qp_record *qp);

// verbs_post.c

int verbs_post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int verbs_post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int verbs_post_srq_recv(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);

// verbs_poll.c and verbs_poll_ex.c

int verbs_poll_cq(struct ibv_cq *, int, struct ibv_wc *);
int verbs_arm_cq(struct ibv_cq *, int);
void verbs_step(struct cq_record *cq, enum step_kind kind, uint64_t site, uint64_t outer_site);
void verbs_hook_polling(struct cq_record *cq, struct ibv_cq_ex *handle);

// verbs_cq.c and verbs_qp.c

void verbs_track_cq(struct ibv_cq *handle, bool extended, uint64_t site);
void verbs_track_qp(struct ibv_qp *handle, const struct ibv_qp_cap *cap, bool signal_all,
                    uint64_t operations, uint64_t site);
void verbs_track_srq(struct ibv_srq *handle, uint32_t capacity, bool basic, uint64_t site);
// These need the lock.
void verbs_note_attributes(struct qp_record *qp, const struct ibv_qp_attr *attr, int mask);
void verbs_attach_srq(struct qp_record *qp, struct srq_record *srq);
// These drop a record with all that hangs on it, and need the lock.
void verbs_forget_qp(struct qp_record *qp);
void verbs_forget_srq(struct srq_record *srq);
void verbs_forget_cq(struct cq_record *cq);

// verbs_create.c

void verbs_hook_context(struct ibv_context *handle);

// verbs_events.c and cm_ids.c; these need the lock.

int verbs_ack_completions(struct cq_record *cq);
void verbs_ack_async(struct event_record *event);
bool verbs_ack_cm(struct event_record *event);

// Nothing calls verbs_mr.c, verbs_mlx5.c, verbs_devx.c or verbs_remedies.c.

#pragma GCC visibility pop
