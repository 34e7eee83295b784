// The progress engines of Open MPI and UCX.
#include "mpi_call.h"
#include <pthread.h>

static void *resolve(void **next, const char *name) {
    void *found = LOAD(*next);
    if (unlikely(!found))
        STORE(*next, found = mpi_next(name));
    return found;
}

HOT struct engine *begin_turn(struct thread *t, enum engine_id id) {
    struct engine *engine = &t->engines[id];
    engine->since = probe_tick();
    engine->begun++;
    return engine;
}

static void *next_opal, *next_ucp;

// Whether a turn has only to be counted. Its wrapper then saves a single register.
HOT bool is_routine_turn(const void *next) {
    return likely(self.thread && next && !(PEEK(probe_core.tables.gate.kinds) & GATE_PROGRESS));
}

// Open MPI 4 returns nothing and 5 a count. Passing on the register serves both.
HOT int turn_opal(struct thread *t, int (*turn)(void)) {
    struct engine *engine = begin_turn(t, ENGINE_OPAL);
    int result = turn();
    engine->ended++;
    return result;
}

static __attribute__((noinline)) int turn_opal_in_full(void) {
    int (*turn)(void) = resolve(&next_opal, "opal_progress");
    if (!LOAD(mpi_attached))
        return turn ? turn() : 0;
    probe_gate(GATE_PROGRESS, "opal_progress");
    return turn_opal(own_thread(), turn);
}

EXPORT int opal_progress(void) {
    void *next = PEEK(next_opal);
    return is_routine_turn(next) ? turn_opal(self.thread, next) : turn_opal_in_full();
}

HOT unsigned turn_ucp(struct thread *t, unsigned (*turn)(void *), void *worker) {
    struct engine *engine = begin_turn(t, ENGINE_UCP);
    unsigned events = turn(worker);
    engine->useful += events != 0;
    engine->ended++;
    return events;
}

static __attribute__((noinline)) unsigned turn_ucp_in_full(void *worker) {
    unsigned (*turn)(void *) = resolve(&next_ucp, "ucp_worker_progress");
    if (!LOAD(mpi_attached))
        return turn ? turn(worker) : 0;
    const struct engine *outer = &own_thread()->engines[ENGINE_OPAL];
    if (outer->begun == outer->ended)
        probe_gate(GATE_PROGRESS, "ucp_worker_progress");
    return turn_ucp(self.thread, turn, worker);
}

EXPORT unsigned ucp_worker_progress(void *worker) {
    void *next = PEEK(next_ucp);
    return is_routine_turn(next) ? turn_ucp(self.thread, next, worker) : turn_ucp_in_full(worker);
}

// Whether a turn of Open MPI's achieved something is known only to its callbacks. They take no
// argument, so each gets a relay of its own.
typedef int (*callback)(void);
static callback callbacks[16];

HOT int relay(int n) {
    int events = LOAD(callbacks[n])();
    if (unlikely(events > 0) && self.thread) {
        struct engine *engine = &self.thread->engines[ENGINE_OPAL];
        engine->useful += self.useful_turn != engine->begun;
        self.useful_turn = engine->begun;
    }
    return events;
}

// clang-format off
#define DEFINE_RELAY(n) static int relay_##n(void) { return relay(n); }
#define NAME_RELAY(n) relay_##n,
EACH_RELAY(DEFINE_RELAY)
static const callback relays[] = {EACH_RELAY(NAME_RELAY)};
// clang-format on

static int pass_relay(void **next, const char *name, callback original, bool assign) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    size_t n = 0;
    pthread_mutex_lock(&lock);
    while (n < COUNT_OF(callbacks) && callbacks[n] && callbacks[n] != original)
        n++;
    if (n < COUNT_OF(callbacks) && assign && LOAD(mpi_attached))
        STORE(callbacks[n], original);
    if (n == COUNT_OF(callbacks) && assign)
        ATOMIC_ADD(SUMMARY.lost.callbacks, 1);
    callback passed = n < COUNT_OF(callbacks) && callbacks[n] ? relays[n] : original;
    pthread_mutex_unlock(&lock);
    int (*real)(callback) = resolve(next, name);
    return real ? real(passed) : -1;
}

#define WRAP_REGISTRY(name, assign)                                                                \
    EXPORT int name(callback original) {                                                           \
        static void *next;                                                                         \
        return pass_relay(&next, #name, original, assign);                                         \
    }

WRAP_REGISTRY(opal_progress_register, true)
WRAP_REGISTRY(opal_progress_register_lp, true)
WRAP_REGISTRY(opal_progress_unregister, false)
