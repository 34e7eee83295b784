// Nothing here takes a lock. Slots are handed out lowest first, so the reader has little to read.
#include "mpi_ops.h"

enum { INDEX_SIZE = 2 * MAX_OPS, INDEX_REACH = 64 };

struct op_private op_privates[MAX_OPS];
struct thread *op_poller, *op_drainer;

static uint64_t taken[MAX_OPS / 64];
static uint16_t by_handle[INDEX_SIZE];
static uint64_t started;

static uint16_t take_slot(void) {
    for (unsigned i = 0; i < COUNT_OF(taken); i++) {
        for (uint64_t bits = LOAD(taken[i]); bits != UINT64_MAX;) {
            unsigned bit = (unsigned)__builtin_ctzll(~bits);
            if (likely(!mpi_concurrent))
                taken[i] = bits | 1ull << bit;
            else if (!__atomic_compare_exchange_n(&taken[i], &bits, bits | 1ull << bit, false,
                                                  __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
                continue;
            return (uint16_t)(i * 64 + bit + 1);
        }
    }
    return 0;
}

void op_restart(const struct call *c, uint16_t number) {
    struct op *op = op_at(number);
    op->site = mpi_context(c->site);
    op->since = probe_tick();
    op->order = SHARED_ADD(started, 1);
    op->waiter = 0;
}

uint16_t op_add(const struct call *c, struct envelope envelope) {
    uint16_t number = take_slot();
    if (unlikely(!number)) {
        ATOMIC_ADD(SUMMARY.lost.ops, 1);
        return 0;
    }
    op_privates[number - 1].position = op_privates[number - 1].sibling = 0;
    op_restart(c, number);
    op_at(number)->call = c->entry->name;
    op_at(number)->envelope = envelope;
    comm_count_op(envelope.comm, 1);
    for (uint32_t used = LOAD(SUMMARY.ops); unlikely(used < number);)
        if (__atomic_compare_exchange_n(&SUMMARY.ops, &used, number, false, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
            break;
    return number;
}

void op_remove(uint16_t number) {
    struct op_private *private = &op_privates[number - 1];
    if (private->position)
        STORE(by_handle[private->position - 1], 0);
    STORE(private->handle, 0);
    STORE(op_at(number)->envelope.kind, OP_NONE);
    comm_count_op(op_at(number)->envelope.comm, -1);
    uint64_t *bits = &taken[(number - 1) / 64], bit = 1ull << (number - 1) % 64;
    if (likely(!mpi_concurrent))
        *bits &= ~bit;
    else
        __atomic_fetch_and(bits, ~bit, __ATOMIC_RELEASE);
}

static unsigned home_of(word handle) {
    return (unsigned)(handle * 0x9E3779B97F4A7C15 >> 40);
}

static bool add_to_index(uint16_t number, word handle) {
    struct op_private *private = &op_privates[number - 1];
    RELEASE(private->claimed, false);
    STORE(private->handle, handle);
    for (unsigned i = 0, home = home_of(handle); i < INDEX_REACH; i++) {
        uint16_t position = (home + i) % INDEX_SIZE, empty = 0;
        if (LOAD(by_handle[position]))
            continue;
        if (likely(!mpi_concurrent))
            by_handle[position] = number;
        else if (!__atomic_compare_exchange_n(&by_handle[position], &empty, number, false,
                                              __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            continue;
        private->position = position + 1;
        return true;
    }
    return false;
}

uint16_t op_add_request(const struct call *c, struct envelope envelope) {
    word handle = handle_at(c->a[c->shape->request], 0);
    if (is_finished_request(handle) && !(envelope.flags & OP_PERSISTENT)) {
        if (envelope.kind == OP_RECV && !is_wildcard(&envelope))
            ledger_receive(&envelope, 0);
        return 0;
    }
    return op_add_handle(c, envelope, handle);
}

uint16_t op_add_handle(const struct call *c, struct envelope envelope, word handle) {
    uint16_t number = op_add(c, envelope);
    if (number && unlikely(!add_to_index(number, handle))) {
        ATOMIC_ADD(SUMMARY.lost.ops, 1);
        op_remove(number);
        return 0;
    }
    return number;
}

uint16_t op_claim(word handle) {
    if (likely(!mpi_concurrent))
        op_poller = op_drainer = NULL;
    for (unsigned i = 0, home = home_of(handle); i < INDEX_REACH; i++) {
        uint16_t number = ACQUIRE(by_handle[(home + i) % INDEX_SIZE]);
        if (!number)
            continue;
        struct op_private *private = &op_privates[number - 1];
        // The handle is read again, as the slot may have changed hands after the first look.
        if (LOAD(private->handle) == handle && !ACQUIRE(private->claimed) &&
            LOAD(private->handle) == handle) {
            STORE(private->claimed, true);
            return number;
        }
    }
    return 0;
}
