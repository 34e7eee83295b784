// The slow paths of a wrapper: its first call, a thread's first call, and a new datatype.
#include "mpi_call.h"
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

mpi_section mpi_shared;
bool mpi_attached, mpi_concurrent = true, mpi_under_python;
uint32_t mpi_generation = 1;
__thread struct local self;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint16_t intern_locked(const char *name) {
    uint32_t i = 0;
    while (i < SUMMARY.names && strcmp(TABLES.names[i].text, name) != 0)
        i++;
    if (i == SUMMARY.names && i < MAX_NAMES) {
        probe_copy(TABLES.names[i].text, sizeof TABLES.names[i].text, name);
        RELEASE(SUMMARY.names, i + 1);
    }
    SUMMARY.lost.names += i == MAX_NAMES;
    return (uint16_t)(i + 1);
}

// dlsym drops the message that dlerror holds for the program, so a first call should not need it.
static struct {
    const char *name;
    void *next;
} ahead[4 * MAX_NAMES];
static size_t ahead_count;

bool mpi_look_ahead(const char *name) {
    void *next = dlsym(RTLD_NEXT, name);
    if (next && ahead_count < COUNT_OF(ahead)) {
        ahead[ahead_count].name = name;
        ahead[ahead_count].next = next;
        RELEASE(ahead_count, ahead_count + 1);
    }
    return next;
}

void *mpi_next(const char *name) {
    for (size_t i = 0, count = ACQUIRE(ahead_count); i < count; i++)
        if (strcmp(ahead[i].name, name) == 0)
            return ahead[i].next;
    return probe_next(name, NULL);
}

// Threads may make their first calls at once. Each field is written once, so those that come out of
// here first can read it plainly.
static bool fill_entry(struct entry *entry, bool named) {
    void *next = mpi_next(entry->symbol); // it may take the loader's lock, so not under ours
    if (!next)
        return false;
    pthread_mutex_lock(&lock);
    if (named && !entry->name)
        RELEASE(entry->name, intern_locked(entry->symbol + (entry->symbol[0] == 'P')));
    if (!entry->next)
        RELEASE(entry->next, next);
    pthread_mutex_unlock(&lock);
    return true;
}

bool mpi_resolve(struct entry *entry) {
    return fill_entry(entry, LOAD(mpi_attached));
}

bool mpi_resolve_unnamed(struct entry *entry) {
    return fill_entry(entry, false);
}

int mpi_dispatch(struct entry *entry, const struct shape *shape, word site, word *a,
                 int (*handler)(struct call *)) {
    // A call that came before MPI_Init found no table to put its name in.
    if (unlikely(!ACQUIRE(entry->name) && LOAD(mpi_attached)))
        mpi_resolve(entry);
    return dispatch(entry, shape, site, a, handler);
}

static void release_thread(void *slot) {
    struct thread *t = slot;
    self.thread = NULL;
    self.routine_generation = 0;
    use_instead(NULL);
    t->mode = WAIT_OUTSIDE;
    memset(t->engines, 0, sizeof t->engines);
    RELEASE(t->tid, 0);
}

static pthread_key_t exit_key;

static void create_exit_key(void) {
    pthread_key_create(&exit_key, release_thread);
}

void mpi_claim_thread(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static __thread struct thread unseen;
    pthread_once(&once, create_exit_key);
    ring_publish();
    pthread_mutex_lock(&lock);
    uint32_t i = 0;
    while (i < SUMMARY.threads && ACQUIRE(TABLES.threads[i].tid) != 0)
        i++;
    if (i < MAX_THREADS) {
        self.thread = &TABLES.threads[i];
        STORE(self.thread->tid, probe_tid());
        pthread_setspecific(exit_key, self.thread);
        if (i == SUMMARY.threads)
            RELEASE(SUMMARY.threads, i + 1);
    } else {
        self.thread = &unseen;
        SUMMARY.lost.threads++;
    }
    pthread_mutex_unlock(&lock);
}

void mpi_record(enum ring_kind kind) {
    word site = kind == RING_CALL_BEGINS ? self.thread->site : 0;
    if (site > MAX_FRAMES) {
        // A loop's few sites each keep a place, and are not hashed again.
        static __thread word recent[8];
        word *known = &recent[site / 8 % COUNT_OF(recent)];
        if (unlikely(*known >> 16 != site))
            *known = site << 16 | context_extend(0, site);
        site = (uint16_t)*known;
    }
    ring_record(kind, 0, self.thread->call, (uint32_t)self.thread->tid, site);
}

void mpi_measure_type(word type) {
    self.type = type;
    self.type_generation = LOAD(mpi_generation);
    self.type_size = abi_type_size(type);
}

static int free_type(struct call *c) {
    ATOMIC_ADD(mpi_generation, 1);
    return forward(c);
}

WRAP(Type_free, 1, free_type)
