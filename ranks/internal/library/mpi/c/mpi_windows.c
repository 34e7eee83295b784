// One-sided calls. To the ledger, a post is a message to each origin, and a complete is
// a message to each target. Each epoch and lock is a pending operation on its window.
#include "mpi_ops.h"
#include <stdlib.h>
#include <string.h>

static uint16_t window_of(const struct call *c) {
    return comm_find(handle_of(c->a[c->shape->comm]));
}

// A bit for each slot that holds an epoch or a lock, so that a flush need not pass the messages.
static uint64_t window_slots[MAX_OPS / 64];
static uint32_t window_words;

static uint16_t add_window_op(const struct call *c, struct envelope e) {
    uint16_t op = op_add(c, e);
    if (op) {
        uint32_t at = (op - 1u) / 64, seen = LOAD(window_words);
        __atomic_fetch_or(&window_slots[at], 1ull << (op - 1) % 64, __ATOMIC_RELAXED);
        while (seen <= at && !__atomic_compare_exchange_n(&window_words, &seen, at + 1, false,
                                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
        }
    }
    return op;
}

static void remove_window_op(uint16_t op) {
    __atomic_fetch_and(&window_slots[(op - 1) / 64], ~(1ull << (op - 1) % 64), __ATOMIC_RELAXED);
    op_remove(op);
}

// The operation after `op` that is of that kind on that window, and for that peer unless PEER_ANY.
static uint16_t next_op(uint32_t op, uint16_t window, enum op_kind kind, int peer) {
    while (window && op / 64 < LOAD(window_words)) {
        uint64_t rest = LOAD(window_slots[op / 64]) >> op % 64;
        op = rest ? op + (uint32_t)__builtin_ctzll(rest) + 1 : (op / 64 + 1) * 64;
        const struct envelope *e = &op_at((uint16_t)op)->envelope;
        if (rest && LOAD(e->kind) == kind && LOAD(e->comm) == window &&
            (peer == PEER_ANY || e->peer == PEER_ANY || e->peer == peer))
            return (uint16_t)op;
    }
    return 0;
}

#define FOR_OPS(op, window, kind, peer)                                                            \
    for (uint16_t op = 0; (op = next_op(op, window, kind, peer));)

static int wait_for(struct call *c, enum op_kind kind, int peer) {
    uint16_t window = window_of(c);
    FOR_OPS(op, window, kind, peer) {
        op_await(op, self.thread->sequence + 1);
    }
    return perform(c, window ? WAIT_ALL : WAIT_UNMODELLED, 0, 1);
}

static void open_epoch(const struct call *c, enum op_kind kind) {
    uint16_t window = window_of(c);
    word members = 0;
    if (!window || comm_at(window)->kind != COMM_WINDOW || !abi_is_group(handle_of(c->a[1])) ||
        abi.Win_get_group(handle_of(c->a[c->shape->comm]), &members) != 0)
        return;
    int size = 0, *peers = abi_translate(handle_of(c->a[1]), members, &size);
    abi.Group_free(&members);
    for (int i = 0; peers && i < size; i++) {
        int tag = kind == OP_WINDOW_WAIT ? TAG_COMPLETE : TAG_POST;
        add_window_op(
            c, (struct envelope){.kind = kind, .comm = window, .peer = peers[i], .tag = tag});
        if (kind == OP_WINDOW_WAIT)
            ledger_add(window, peers[i], TAG_POST, DIRECTION_SENT, 1, c->site);
    }
    free(peers);
}

static void close_epoch(const struct call *c, enum op_kind kind) {
    uint16_t window = window_of(c);
    FOR_OPS(op, window, kind, PEER_ANY) {
        ledger_receive(&op_at(op)->envelope, 0);
        remove_window_op(op);
    }
}

static int post(struct call *c) {
    open_epoch(c, OP_WINDOW_WAIT);
    return perform(c, WAIT_UNMODELLED, 0, 0);
}

static int start(struct call *c) {
    open_epoch(c, OP_WINDOW_START);
    return wait_for(c, OP_WINDOW_START, PEER_ANY);
}

static int complete(struct call *c) {
    uint16_t window = window_of(c);
    FOR_OPS(op, window, OP_WINDOW_START, PEER_ANY) {
        ledger_add(window, op_at(op)->envelope.peer, TAG_COMPLETE, DIRECTION_SENT, 1, c->site);
    }
    int result = wait_for(c, OP_WINDOW_START, PEER_ANY);
    close_epoch(c, OP_WINDOW_START);
    return result;
}

static int wait_exposure(struct call *c) {
    int result = wait_for(c, OP_WINDOW_WAIT, PEER_ANY);
    close_epoch(c, OP_WINDOW_WAIT);
    return result;
}

static int test_exposure(struct call *c) {
    uint16_t window = window_of(c);
    enter_poll(c);
    FOR_OPS(op, window, OP_WINDOW_WAIT, PEER_ANY) {
        op_await(op, self.thread->sequence);
    }
    int result = forward(c);
    bool over = result == 0 && *(int *)c->a[2];
    leave_poll(result, over, 1);
    if (over)
        close_epoch(c, OP_WINDOW_WAIT);
    return result;
}

// `root` is where the call names its target; the calls without one mean every member.
static int target_of(const struct call *c) {
    return c->shape->root ? peer_of(c->a[c->shape->root]) : PEER_ANY;
}

static int lock(struct call *c) {
    struct envelope e = {.kind = OP_WINDOW_LOCK, .comm = window_of(c), .peer = target_of(c)};
    if (c->shape->root && (int)c->a[1] == abi.lock_exclusive)
        e.flags = OP_EXCLUSIVE;
    uint16_t op = e.comm ? add_window_op(c, e) : 0;
    op_await(op, self.thread->sequence + 1);
    int result = perform(c, op ? WAIT_ALL : WAIT_UNMODELLED, 0, 1);
    if (op && result == 0)
        op_at(op)->envelope.flags |= OP_GRANTED;
    else if (op)
        remove_window_op(op);
    return result;
}

// The thread's latest access to each of a few targets, which is what a flush is said to wait for.
static __thread struct access {
    word site;
    int64_t bytes;
    int peer;
    uint16_t window, call;
} accesses[8];

static struct access *access_to(int peer) {
    return &accesses[(unsigned)peer % COUNT_OF(accesses)];
}

static int access_window(struct call *c) {
    int64_t bytes = c->shape->count ? bytes_of(c, c->shape->count, c->shape->count + 1) : 0;
    *access_to(target_of(c)) =
        (struct access){c->site, bytes, target_of(c), window_of(c), c->entry->name};
    return perform(c, WAIT_UNMODELLED, 0, 0);
}

static uint16_t await_access(const struct call *c, const struct access *access) {
    struct envelope e = {.kind = OP_WINDOW_ACCESS,
                         .comm = access->window,
                         .peer = access->peer,
                         .bytes = access->bytes};
    uint16_t op = op_add(c, e);
    if (op) {
        op_at(op)->call = access->call;
        op_at(op)->site = access->site;
        op_await(op, self.thread->sequence + 1);
    }
    return op;
}

// MPI may put off taking a lock until the data must move, so the call waits for both.
static int flush(struct call *c) {
    struct access own = {c->site, 0, target_of(c), window_of(c), c->entry->name};
    struct access *latest = access_to(own.peer);
    if (latest->window == own.window && latest->peer == own.peer)
        own = *latest, latest->window = 0;
    uint16_t op = own.window && own.peer >= 0 ? await_access(c, &own) : 0;
    int result = wait_for(c, OP_WINDOW_LOCK, own.peer);
    if (op)
        op_remove(op);
    if (own.peer == PEER_ANY)
        memset(accesses, 0, sizeof accesses);
    return result;
}

static int unlock(struct call *c) {
    uint16_t window = window_of(c);
    int result = flush(c);
    FOR_OPS(op, window, OP_WINDOW_LOCK, target_of(c)) {
        remove_window_op(op);
    }
    return result;
}

WRAP(Win_post, 3, post, .comm = 3)
WRAP(Win_start, 3, start, .comm = 3)
WRAP(Win_complete, 1, complete, .comm = 1)
WRAP(Win_wait, 1, wait_exposure, .comm = 1)
WRAP(Win_test, 2, test_exposure, .comm = 1)
WRAP(Win_lock, 4, lock, .root = 2, .comm = 4)
WRAP(Win_lock_all, 2, lock, .comm = 2)
WRAP(Win_unlock, 2, unlock, .root = 1, .comm = 2)
WRAP(Win_unlock_all, 1, unlock, .comm = 1)
WRAP(Win_flush, 2, flush, .root = 1, .comm = 2)
WRAP(Win_flush_local, 2, flush, .root = 1, .comm = 2)
WRAP(Win_flush_all, 1, flush, .comm = 1)
WRAP(Win_flush_local_all, 1, flush, .comm = 1)
WRAP_BOTH(Put, 8, access_window, .count = 2, .root = 4, .comm = 8)
WRAP_BOTH(Get, 8, access_window, .count = 2, .root = 4, .comm = 8)
WRAP_BOTH(Accumulate, 9, access_window, .count = 2, .root = 4, .comm = 9)
WRAP_BOTH(Get_accumulate, 12, access_window, .count = 5, .root = 7, .comm = 12)
WRAP(Fetch_and_op, 7, access_window, .root = 4, .comm = 7)
WRAP(Compare_and_swap, 7, access_window, .root = 5, .comm = 7)
