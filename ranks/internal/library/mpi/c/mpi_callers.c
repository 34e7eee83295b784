// Counts each communicator's collectives by calling context. Compared between ranks, the counts
// show where one has made a call too many or too few, however long ago.
#include "mpi_comms.h"
#include <pthread.h>

static uint16_t latest[MAX_FRAMES + 1]; // by context: the count that it last added to
static uint16_t lists[MAX_COMMS];       // by communicator
static uint16_t links[MAX_CALLERS + 1], spare;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// A context's latest count may be on another communicator, which another thread is just freeing.
HOT bool is_caller(uint16_t caller, uint16_t comm, word context, uint16_t call) {
    const struct caller *c = &TABLES.callers[caller - 1];
    return ACQUIRE(c->comm) == comm && c->context == context && c->call == call;
}

// MPI lets one thread at a time make a collective on a communicator, so its list needs no lock.
static __attribute__((noinline)) uint16_t find(uint16_t comm, word context, uint16_t call) {
    static uint16_t used;
    uint16_t caller = lists[comm - 1];
    while (caller && !is_caller(caller, comm, context, call))
        caller = links[caller];
    if (caller)
        return caller;
    pthread_mutex_lock(&lock);
    if ((caller = spare))
        spare = links[caller];
    else if (used < MAX_CALLERS)
        RELEASE(SUMMARY.callers, caller = ++used);
    if (caller) {
        struct caller *c = &TABLES.callers[caller - 1];
        c->count = c->last = 0;
        c->first = comm_at(comm)->entered + 1;
        c->context = (uint16_t)context;
        c->call = call;
        RELEASE(c->comm, comm);
        links[caller] = lists[comm - 1];
        lists[comm - 1] = caller;
    }
    pthread_mutex_unlock(&lock);
    return caller;
}

void callers_count(uint16_t comm, word context, uint16_t call, uint64_t ordinal) {
    if (unlikely(context > MAX_FRAMES))
        return; // the reader sees that the counts do not add up
    uint16_t caller = LOAD(latest[context]);
    if (unlikely(!caller || !is_caller(caller, comm, context, call))) {
        if (!(caller = find(comm, context, call)))
            return;
        STORE(latest[context], caller);
    }
    TABLES.callers[caller - 1].count++;
    TABLES.callers[caller - 1].last = ordinal;
}

void callers_forget(uint16_t comm) {
    pthread_mutex_lock(&lock);
    for (uint16_t caller; (caller = lists[comm - 1]); spare = caller) {
        STORE(TABLES.callers[caller - 1].comm, 0);
        lists[comm - 1] = links[caller];
        links[caller] = spare;
    }
    pthread_mutex_unlock(&lock);
}
