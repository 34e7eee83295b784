#include "mpi_comms.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// A freed communicator keeps its ledger for a while, since other members may still wait on it.
enum { FREED_KEPT = 32, CHAINS = 1024 };

struct comm_private comm_privates[MAX_COMMS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint16_t chains[CHAINS];
static uint16_t spare_channels[MAX_CHANNELS];
static int spare_channel_count;
static uint64_t made_count, freed_count;
static word world_group;

uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t h = (a ^ (a >> 31) ^ 0x2545F4914F6CDD1D) * 0x9E3779B97F4A7C15 + b;
    h = (h ^ (h >> 29)) * 0xBF58476D1CE4E5B9;
    return h ^ (h >> 32);
}

static uint16_t *chain_of(word handle) {
    return &chains[(handle * 0x9E3779B97F4A7C15 >> 40) % CHAINS];
}

static uint16_t walk_chain(word handle) {
    uint16_t comm = ACQUIRE(*chain_of(handle));
    while (comm && LOAD(comm_privates[comm - 1].handle) != handle)
        comm = ACQUIRE(comm_privates[comm - 1].next);
    return comm;
}

uint16_t comm_search(word handle) {
    uint16_t comm = walk_chain(handle);
    if (unlikely(!comm)) { // another thread may have changed the chain under us
        pthread_mutex_lock(&lock);
        comm = walk_chain(handle);
        pthread_mutex_unlock(&lock);
    }
    // Another thread may free it as soon as MPI has this call, and the wrapper has more to write.
    if (unlikely(mpi_concurrent) && comm)
        use_instead(&comm_privates[comm - 1].users);
    return comm;
}

static bool append_runs(struct group *group, const int *ranks) {
    for (int i = 0; i < group->size; group->runs++) {
        if (group->first_run + group->runs == MAX_RUNS)
            return false;
        struct run run = {ranks[i], i + 1 < group->size ? ranks[i + 1] - ranks[i] : 1, 1};
        for (i++; i < group->size && ranks[i] - ranks[i - 1] == run.stride; i++)
            run.count++;
        TABLES.runs[group->first_run + group->runs] = run;
    }
    return true;
}

uint16_t group_of_ranks(const int *world_ranks, int size) {
    struct group group = {.size = size};
    for (int i = 0; i < size; i++)
        group.hash = mix(group.hash, (uint64_t)world_ranks[i]);
    pthread_mutex_lock(&lock);
    uint32_t i = 0;
    while (i < SUMMARY.groups && TABLES.groups[i].hash != group.hash)
        i++;
    group.first_run = SUMMARY.runs;
    if (i == SUMMARY.groups && i < MAX_GROUPS && append_runs(&group, world_ranks)) {
        TABLES.groups[i] = group;
        SUMMARY.runs += group.runs;
        RELEASE(SUMMARY.groups, i + 1);
    }
    uint16_t found = i < SUMMARY.groups ? (uint16_t)(i + 1) : 0;
    pthread_mutex_unlock(&lock);
    return found;
}

uint16_t group_of(word handle) {
    int size = 0;
    int *ranks = world_group ? abi_translate(handle, world_group, &size) : NULL;
    if (!ranks)
        return 0;
    for (int i = 0; i < size; i++)
        if (ranks[i] == UNDEFINED_RANK)
            ranks[i] = PEER_OUTSIDE;
    uint16_t group = group_of_ranks(ranks, size);
    free(ranks);
    return group;
}

int group_member(uint16_t number, int rank) {
    const struct group *group = &TABLES.groups[number - 1];
    for (uint32_t i = 0; rank >= 0 && i < group->runs; i++) {
        const struct run *run = &TABLES.runs[group->first_run + i];
        if (rank < (int)run->count)
            return run->first + rank * run->stride;
        rank -= (int)run->count;
    }
    return PEER_NONE;
}

static void reclaim(uint16_t comm) {
    struct comm_private *private = &comm_privates[comm - 1];
    RELEASE(comm_at(comm)->kind, COMM_UNUSED);
    callers_forget(comm);
    for (uint32_t i = 0; i < SUMMARY.channels; i++) {
        if (TABLES.channels[i].comm == comm) {
            memset(&TABLES.channels[i], 0, sizeof TABLES.channels[i]);
            spare_channels[spare_channel_count++] = (uint16_t)(i + 1);
        }
    }
    free(private->channels);
    private->channels = NULL;
    private->peers = 0;
}

static void retire_locked(uint16_t comm) {
    struct comm_private *private = &comm_privates[comm - 1];
    uint16_t *link = chain_of(private->handle);
    while (*link && *link != comm)
        link = &comm_privates[*link - 1].next;
    if (!*link)
        return;
    RELEASE(*link, private->next);
    STORE(private->handle, 0);
    ATOMIC_ADD(mpi_generation, 1);
    comm_at(comm)->freed = ++freed_count;
    for (uint16_t old = 1; old <= SUMMARY.comms; old++) {
        const struct comm *candidate = comm_at(old);
        if (candidate->kind && candidate->freed && candidate->freed + FREED_KEPT <= freed_count &&
            !ACQUIRE(comm_privates[old - 1].users))
            reclaim(old);
    }
}

void comm_retire(uint16_t comm) {
    if (!comm)
        return;
    pthread_mutex_lock(&lock);
    retire_locked(comm);
    pthread_mutex_unlock(&lock);
}

static uint16_t add_locked(word handle, struct comm comm) {
    uint16_t stale = walk_chain(handle); // freed where the probe did not see it
    if (stale)
        retire_locked(stale);
    uint32_t i = 0;
    while (i < SUMMARY.comms && TABLES.comms[i].kind != COMM_UNUSED)
        i++;
    if (i == MAX_COMMS || !comm.local || !comm.remote)
        return 0;
    struct comm_private *private = &comm_privates[i];
    int peers = TABLES.groups[comm.remote - 1].size;
    if (!(private->channels = calloc(2 * (size_t)peers, sizeof(uint16_t))))
        return 0;
    private->peers = peers;
    comm.made = ++made_count;
    TABLES.comms[i] = comm;
    STORE(private->handle, handle);
    STORE(private->next, *chain_of(handle));
    RELEASE(*chain_of(handle), (uint16_t)(i + 1));
    if (i == SUMMARY.comms)
        RELEASE(SUMMARY.comms, i + 1);
    return (uint16_t)(i + 1);
}

uint16_t comm_add(const struct call *c, word handle, struct comm comm) {
    comm.id |= 1; // never 0
    comm.site = c->site;
    comm.origin = c->entry->name;
    pthread_mutex_lock(&lock);
    uint16_t added = add_locked(handle, comm);
    SUMMARY.lost.comms += !added;
    pthread_mutex_unlock(&lock);
    return added;
}

static void add_predefined(const struct call *c, word handle, const char *name, uint16_t group) {
    struct comm comm = {.kind = COMM_INTRA, .local = group, .remote = group};
    comm.id = mix(handle == abi.world, group ? TABLES.groups[group - 1].hash : 0);
    probe_copy(comm.name, sizeof comm.name, name);
    comm_add(c, handle, comm);
}

void comms_start(const struct call *c, word world) {
    world_group = world;
    if (SUMMARY.comms > 0)
        return;
    // Translating the world to itself would take some MPIs quadratic time.
    TABLES.runs[0] = (struct run){0, 1, SUMMARY.world_size};
    TABLES.groups[0] = (struct group){.runs = 1, .size = SUMMARY.world_size};
    for (int i = 0; i < SUMMARY.world_size; i++)
        TABLES.groups[0].hash = mix(TABLES.groups[0].hash, (uint64_t)i);
    SUMMARY.runs = SUMMARY.groups = 1;
    add_predefined(c, abi.world, "MPI_COMM_WORLD", 1);
    add_predefined(c, abi.self, "MPI_COMM_SELF", group_of_ranks(&SUMMARY.world_rank, 1));
}

void comms_stop(void) {
    if (world_group)
        abi.Group_free(&world_group);
    world_group = 0;
}

uint16_t channel_open(uint16_t comm, int peer, enum direction direction) {
    uint16_t *slot = &comm_privates[comm - 1].channels[2 * peer + direction];
    pthread_mutex_lock(&lock);
    uint16_t channel = *slot;
    if (!channel && spare_channel_count > 0)
        channel = spare_channels[--spare_channel_count];
    else if (!channel && SUMMARY.channels < MAX_CHANNELS)
        channel = (uint16_t)++SUMMARY.channels;
    if (channel) {
        TABLES.channels[channel - 1].peer = peer;
        TABLES.channels[channel - 1].direction = direction;
        TABLES.channels[channel - 1].comm = comm;
        RELEASE(*slot, channel);
    } else if (SUMMARY.lost.messages < UINT32_MAX) {
        SUMMARY.lost.messages++;
    }
    pthread_mutex_unlock(&lock);
    return channel;
}
