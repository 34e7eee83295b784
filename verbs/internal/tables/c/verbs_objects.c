// The slots that records live in, and the index that finds a record without a lock.
#include "verbs_probe.h"
#include <pthread.h>

verbs_section verbs_shared;
uint32_t verbs_index[1 << INDEX_BITS];

enum {
    INDEX_MASK = (1 << INDEX_BITS) - 1,
    EMPTY = offsetof(struct verbs_tables, summary.nothing),
    REMOVED = offsetof(struct verbs_tables, summary.removed),
};
_Static_assert(EMPTY == 0, "the index starts out empty");
_Static_assert(2 * MAX_QPS + MAX_SRQS + MAX_CQS + MAX_MRS + MAX_IDS < INDEX_MASK * 2 / 3,
               "the index must stay sparse");

#define POOL(table)                                                                                \
    { (char *)TABLES.table, sizeof TABLES.table[0], COUNT_OF(TABLES.table) }
static const struct {
    char *records;
    size_t size;
    uint32_t capacity;
} pools[KIND_COUNT] = {
    [KIND_QP] = POOL(qps), [KIND_SRQ] = POOL(srqs), [KIND_CQ] = POOL(cqs),
    [KIND_MR] = POOL(mrs), [KIND_ID] = POOL(ids),   [KIND_EVENT] = POOL(events),
};

static struct {
    uint32_t last_id;
    uint32_t free_count;
    uint16_t free[MAX_MRS];
} slots[KIND_COUNT];

static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) {
    pthread_mutex_lock(&tables_lock);
}

static void unlock(void) {
    pthread_mutex_unlock(&tables_lock);
}

static void start(void) {
    probe_publish(SECTION_VERBS, VERBS_VERSION, &TABLES, sizeof TABLES);
    pthread_atfork(lock, unlock, unlock);
}

void verbs_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
}

int32_t verbs_tid(void) {
    static __thread int32_t tid;
    return tid ? tid : (tid = probe_tid());
}

int verbs_lock(void) {
    int saved = errno;
    verbs_start();
    lock();
    return saved;
}

// The control thread keeps the clock, so it must not wait long for a thread that may be stopped.
bool verbs_lock_soon(void) {
    for (int attempt = 0; attempt < 1000; attempt++, probe_sleep(1))
        if (pthread_mutex_trylock(&tables_lock) == 0)
            return true;
    return false;
}

void verbs_unlock(const int *error) {
    unlock();
    errno = *error;
}

void verbs_wait_for_tables(void) {
    TABLES_LOCKED;
}

static int place_of(uint64_t key) {
    uint32_t place = verbs_hash(key);
    for (int tried = 0; tried <= INDEX_MASK; tried++, place = (place + 1) & INDEX_MASK) {
        uint64_t *found = verbs_key_at(place);
        if (found == &SUMMARY.nothing)
            break;
        if (LOAD(*found) == key)
            return (int)place;
    }
    return -1;
}

uint64_t *verbs_search(uint64_t key) {
    int place = place_of(key);
    uint64_t *found = place < 0 ? NULL : verbs_key_at((uint32_t)place);
    return found && LOAD(*found) == key ? found : NULL;
}

// Entries never move, so a search that runs beside this still finds every other key.
static void vacate(uint32_t place) {
    STORE(*verbs_key_at(place), 0);
    RELEASE(verbs_index[place], REMOVED);
    while (verbs_index[place] == REMOVED && verbs_index[(place + 1) & INDEX_MASK] == EMPTY) {
        RELEASE(verbs_index[place], EMPTY);
        place = (place - 1) & INDEX_MASK;
    }
}

// An address or QP number can be used again before the thread that freed it has dropped its record.
static void evict(uint64_t key) {
    int place = place_of(key);
    if (place >= 0)
        vacate((uint32_t)place);
}

void verbs_index_add(uint64_t *key, uint64_t value) {
    evict(value);
    uint32_t place = verbs_hash(value);
    while (verbs_index[place] != EMPTY && verbs_index[place] != REMOVED)
        place = (place + 1) & INDEX_MASK;
    STORE(*key, value);
    RELEASE(verbs_index[place], (uint32_t)((char *)key - (char *)&TABLES));
}

void verbs_index_remove(uint64_t *key) {
    if (*key)
        evict(*key);
}

void *verbs_slot(enum object_kind kind, uint32_t slot) {
    return pools[kind].records + slot * pools[kind].size;
}

void *verbs_by_id(enum object_kind kind, uint64_t id) {
    for (uint32_t slot = 0; id && slot < SUMMARY.used[kind]; slot++) {
        struct object *object = verbs_slot(kind, slot);
        if (object->id == id && object->key)
            return object;
    }
    return NULL;
}

static struct object *take_slot(enum object_kind kind) {
    if (slots[kind].free_count > 0)
        return verbs_slot(kind, slots[kind].free[--slots[kind].free_count]);
    if (SUMMARY.used[kind] < pools[kind].capacity)
        return verbs_slot(kind, SUMMARY.used[kind]++);
    return NULL;
}

void *verbs_new(enum object_kind kind, const void *handle, uint64_t site) {
    struct object *object = take_slot(kind);
    SUMMARY.changed[kind] = probe_tick();
    if (!object) {
        SUMMARY.untracked[kind]++;
        evict(ADDRESS(handle) + kind);
        return NULL;
    }
    // The key stays 0, and a search that began before the slot was freed may still read it.
    memset(&object->site, 0, pools[kind].size - sizeof object->key);
    object->site = site;
    object->created = probe_tick();
    if (kind != KIND_EVENT)
        verbs_index_add(&object->key, ADDRESS(handle) + kind);
    return object;
}

void verbs_show(enum object_kind kind, struct object *object) {
    if (++slots[kind].last_id == 0)
        slots[kind].last_id = 1;
    RELEASE(object->id, slots[kind].last_id);
}

void verbs_delete(enum object_kind kind, struct object *object) {
    SUMMARY.changed[kind] = probe_tick();
    if (!object) {
        SUMMARY.untracked[kind] -= SUMMARY.untracked[kind] > 0;
        return;
    }
    RELEASE(object->id, 0);
    verbs_index_remove(&object->key);
    size_t slot = (size_t)((char *)object - pools[kind].records) / pools[kind].size;
    slots[kind].free[slots[kind].free_count++] = (uint16_t)slot;
}
