// The tables of communicators, windows and files, and the ledger of messages on them.
#pragma once
#include "mpi_call.h"

#pragma GCC visibility push(hidden)

// What the reader need not see of a communicator.
struct comm_private {
    word handle;
    uint16_t *channels; // by peer and direction
    int peers;
    int users;     // pending operations, and threads whose latest call was on it
    uint16_t next; // in its hash chain
};

extern struct comm_private comm_privates[MAX_COMMS];

enum { WORLD = 1 };

uint16_t comm_search(word handle);

HOT uint16_t comm_find(word handle) {
    return likely(handle == abi.world) ? WORLD : comm_search(handle);
}

HOT struct comm *comm_at(uint16_t comm) {
    return &TABLES.comms[comm - 1];
}

HOT void comm_count_op(uint16_t comm, int change) {
    if (likely(comm <= WORLD)) // which is never freed
        return;
    if (likely(!mpi_concurrent))
        comm_privates[comm - 1].users += change;
    else
        __atomic_add_fetch(&comm_privates[comm - 1].users, change, __ATOMIC_RELEASE);
}

uint64_t mix(uint64_t a, uint64_t b);
uint16_t group_of_ranks(const int *world_ranks, int size);
uint16_t group_of(word group);
int group_member(uint16_t group, int rank); // its rank in the world, or PEER_NONE

// Enters a communicator whose id, kind and groups are filled in. It returns 0 if there is no room.
uint16_t comm_add(const struct call *c, word handle, struct comm comm);
void comm_retire(uint16_t comm);
// `world` is a group of all ranks, which is kept until comms_stop. It may be called again after
// that.
void comms_start(const struct call *c, word world);
void comms_stop(void);

// Attaches the probe at the program's first call, and then is mpi_dispatch.
int mpi_attach_and_dispatch(struct entry *entry, const struct shape *shape, word site, word *a,
                            int (*handler)(struct call *));
// Makes a call that may start the library's threads, and notes those.
int mpi_forward_noting_threads(const struct call *c);
void mpi_describe_library(int thread_level);

// Whether the communicators that a session makes are entered. MPI_Init ends that for good.
bool sessions_are_followed(void);
void sessions_give_way(void);
bool sessions_have_ended(void);

void callers_count(uint16_t comm, word context, uint16_t call, uint64_t ordinal);
void callers_forget(uint16_t comm);

// Counts a collective on a communicator, and describes it. The call's site becomes its context.
HOT struct envelope collective_begin(struct call *c, uint16_t number, int root, int64_t bytes) {
    struct envelope e = {.kind = OP_COLLECTIVE, .comm = number, .peer = root, .bytes = bytes};
    c->site = mpi_context(c->site);
    if (number) {
        struct comm *comm = comm_at(number);
        if (comm->kind == COMM_INTER) // each side names the root in its own way
            e.peer = PEER_NONE, e.bytes = -1;
        e.ordinal = comm->entered + 1;
        comm->recent[e.ordinal % RECENT_COLLECTIVES] =
            (struct collective){c->site, probe_tick(), e.bytes, e.peer, c->entry->name};
        callers_count(number, c->site, c->entry->name, e.ordinal);
        RELEASE(comm->entered, e.ordinal);
    }
    return e;
}

uint16_t channel_open(uint16_t comm, int peer, enum direction direction);

// Where the ledger counts a message, or NULL. `opens` allows it to begin a channel.
HOT struct tally *tally_of(uint16_t comm, int peer, int tag, enum direction direction, bool opens) {
    if (unlikely(!comm))
        return NULL;
    const struct comm_private *private = &comm_privates[(size_t)comm - 1];
    if (unlikely((unsigned)peer >= (unsigned)private->peers))
        return NULL;
    size_t channel = ACQUIRE(private->channels[2 * (size_t)(unsigned)peer + direction]);
    if (unlikely(!channel) && (!opens || !(channel = channel_open(comm, peer, direction))))
        return NULL;
    return &TABLES.channels[channel - 1].tallies[(uint32_t)tag * 0x9E3779B1u >> 28];
}

HOT uint64_t tally_add_alone(struct tally *tally, int tag, int sign) {
    uint64_t one = (uint64_t)sign, value = (uint64_t)tag;
    tally->sum += one * value;
    tally->squares += one * value * value;
    return tally->count += one;
}

// Counts a message, or takes one back, and returns its number.
HOT uint64_t tally_add(struct tally *tally, int tag, int sign) {
    if (likely(!mpi_concurrent))
        return tally_add_alone(tally, tag, sign);
    uint64_t one = (uint64_t)sign, value = (uint64_t)tag;
    ATOMIC_ADD(tally->sum, one * value);
    ATOMIC_ADD(tally->squares, one * value * value);
    return ATOMIC_ADD(tally->count, one);
}

HOT void tally_move(struct tally *tally, word site, int tag) {
    if (PEEK(tally->site) != site) {
        STORE(tally->earlier_site, PEEK(tally->site));
        STORE(tally->earlier_tag, PEEK(tally->tag));
        STORE(tally->site, site);
    }
    STORE(tally->tag, tag);
}

HOT uint64_t ledger_add(uint16_t comm, int peer, int tag, enum direction direction, int sign,
                        word site) {
    struct tally *tally = tally_of(comm, peer, tag, direction, true);
    if (unlikely(!tally))
        return 0;
    word sender = site ^ (word)__builtin_dwarf_cfa() << 16;
    if (direction == DIRECTION_SENT && sign > 0 &&
        unlikely(PEEK(tally->sender) != sender || PEEK(tally->tag) != tag)) {
        STORE(tally->sender, sender);
        tally_move(tally, mpi_context(site), tag);
    }
    return tally_add(tally, tag, sign);
}

HOT int peer_of(word argument) {
    int rank = (int)argument;
    if (likely(rank >= 0))
        return rank;
    return rank == abi.any_source ? PEER_ANY : PEER_NONE;
}

HOT bool is_wildcard(const struct envelope *e) {
    return e->peer == PEER_ANY || e->tag == TAG_ANY;
}

// Counts a receive. Only a wildcard needs the status.
HOT void ledger_receive(const struct envelope *e, word status) {
    int peer = e->peer, tag = e->tag;
    if (is_wildcard(e) && peer != PEER_NONE) {
        peer = ((const int *)status)[abi.status_source];
        tag = ((const int *)status)[abi.status_tag];
    }
    ledger_add(e->comm, peer, tag, DIRECTION_RECEIVED, 1, 0);
}

#pragma GCC visibility pop
