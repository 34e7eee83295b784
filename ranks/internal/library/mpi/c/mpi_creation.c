// The calls that make and free communicators, windows and files.
//
// An id is a hash of the parent's id, the call's number among the parent's collectives, and the
// members. Every member knows all three, so they agree on it without a word. A communicator that
// has no known parent (from spawn, connect, accept or join) is not entered at all.
#include "mpi_ops.h"
#include <string.h>

enum { SUBSET, SAME_MEMBERS, WINDOW, FILE_HANDLE };

static uint16_t take_group(int (*get)(word, word *), word comm) {
    word handle = 0;
    if (get(comm, &handle) != 0)
        return 0;
    uint16_t group = group_of(handle);
    abi.Group_free(&handle);
    return group;
}

static struct comm ask_members(word handle) {
    int inter = 0;
    abi.Comm_test_inter(handle, &inter);
    struct comm comm = {.kind = inter ? COMM_INTER : COMM_INTRA};
    comm.local = take_group(abi.Comm_group, handle);
    comm.remote = inter ? take_group(abi.Comm_remote_group, handle) : comm.local;
    return comm;
}

// The same from both sides of an intercommunicator.
static uint64_t members_hash(const struct comm *comm) {
    if (!comm->local || !comm->remote)
        return 0;
    return TABLES.groups[comm->local - 1].hash + TABLES.groups[comm->remote - 1].hash;
}

static word handle_in(const struct call *c, int argument) {
    return c->shape->variant == FILE_HANDLE ? *(word *)c->a[argument]
                                            : handle_at(c->a[argument], 0);
}

// Asking for the members takes Open MPI a time that grows with their number times the world's.
// A topology's `flag` is the argument that allows it to reorder them.
static bool keeps_members(const struct call *c, word handle, const struct comm *parent) {
    int size = 0;
    return c->shape->flag && !(int)c->a[c->shape->flag] && parent->local &&
           abi.Comm_size(handle, &size) == 0 && size == TABLES.groups[parent->local - 1].size;
}

static void add_child(const struct call *c, const struct envelope *creation) {
    word handle = handle_in(c, c->shape->result);
    if (handle == abi.comm_null || !creation->comm)
        return;
    const struct comm *parent = comm_at(creation->comm);
    struct comm child = {.kind = parent->kind, .local = parent->local, .remote = parent->remote};
    switch (c->shape->variant) {
    case SUBSET:
        if (!keeps_members(c, handle, parent))
            child = ask_members(handle);
        break;
    case WINDOW:
        child.kind = COMM_WINDOW;
        break;
    case FILE_HANDLE:
        child.kind = COMM_FILE;
        const char *path = (const char *)c->a[2], *slash = strrchr(path, '/');
        probe_copy(child.name, sizeof child.name, slash ? slash + 1 : path);
        break;
    }
    child.id = mix(mix(parent->id, creation->ordinal), members_hash(&child));
    comm_add(c, handle, child);
}

static int create_on(struct call *c, uint16_t parent) {
    struct envelope e = self.thread->own[0] = collective_begin(c, parent, PEER_NONE, -1);
    int result = c->shape->request ? perform(c, WAIT_UNMODELLED, 0, 0) : perform(c, WAIT_ALL, 1, 1);
    if (result != 0)
        return result;
    add_child(c, &e);
    if (c->shape->request)
        op_add_request(c, e);
    return result;
}

static int create(struct call *c) {
    return create_on(c, comm_find(handle_of(c->a[c->shape->comm])));
}

// Three calls are collective over ranks that share no communicator yet. A stand-in with those ranks
// counts how often they have met, and is the parent. Its id serves as its handle.
static uint16_t stand_in(const struct call *c, struct comm comm, uint64_t seed) {
    comm.id = mix(seed, members_hash(&comm)) | 1ull << 63;
    uint16_t known = comm_search(comm.id);
    return known ? known : comm_add(c, comm.id, comm);
}

static int create_from_group(struct call *c) {
    uint16_t parent = comm_find(handle_of(c->a[1])), group = 0;
    if (parent && abi_is_group(handle_of(c->a[2])))
        group = group_of(handle_of(c->a[2]));
    if (!group)
        return create_on(c, 0);
    struct comm members = {.kind = COMM_INTRA, .local = group, .remote = group};
    // Only threads need the whole tag to keep their calls apart. Without them, a few stand-ins
    // serve.
    uint32_t tag = mpi_concurrent ? (uint32_t)c->a[3] : (uint32_t)c->a[3] % 32;
    return create_on(c, stand_in(c, members, mix(comm_at(parent)->id, tag)));
}

static int create_in_session(struct call *c) {
    const char *tag = (const char *)c->a[2];
    uint16_t group = 0;
    if (sessions_are_followed() && tag && abi_is_group(handle_of(c->a[1])))
        group = group_of(handle_of(c->a[1]));
    if (!group)
        return create_on(c, 0);
    uint64_t seed = 0;
    while (*tag)
        seed = mix(seed, (uint8_t)*tag++);
    struct comm members = {.kind = COMM_INTRA, .local = group, .remote = group};
    return create_on(c, stand_in(c, members, seed));
}

// The two groups' leaders exchange a message, on the communicator and with the tag that they give.
static int create_intercomm(struct call *c) {
    uint16_t local = comm_find(handle_of(c->a[1]));
    bool leads = local && group_member(comm_at(local)->local, (int)c->a[2]) == SUMMARY.world_rank;
    struct envelope greeting = {.kind = OP_RECV, .peer = (int)c->a[4], .tag = (int)c->a[5]};
    if (leads) {
        greeting.comm = comm_find(handle_of(c->a[3]));
        ledger_add(greeting.comm, greeting.peer, greeting.tag, DIRECTION_SENT, 1, c->site);
    }
    self.thread->own[0] = collective_begin(c, local, PEER_NONE, -1);
    self.thread->own[1] = greeting;
    int result = perform(c, WAIT_ALL, 1 + leads, 1);
    if (result == 0 && leads)
        ledger_add(greeting.comm, greeting.peer, greeting.tag, DIRECTION_RECEIVED, 1, 0);
    if (result == 0) {
        uint16_t pair = stand_in(c, ask_members(handle_in(c, c->shape->result)), 0);
        struct envelope creation = collective_begin(c, pair, PEER_NONE, -1);
        add_child(c, &creation);
    }
    return result;
}

// It does not wait, and its attribute callbacks may call MPI, so the thread stays outside.
static int free_comm(struct call *c) {
    uint16_t comm = c->a[1] ? comm_find(handle_in(c, 1)) : 0;
    int result = forward(c);
    if (result == 0)
        comm_retire(comm);
    return result;
}

static int free_collectively(struct call *c) {
    uint16_t comm = c->a[1] ? comm_find(handle_in(c, 1)) : 0;
    self.thread->own[0] = collective_begin(c, comm, PEER_NONE, -1);
    int result = perform(c, WAIT_ALL, 1, 1);
    if (result == 0)
        comm_retire(comm);
    return result;
}

static int set_name(struct call *c) {
    int result = forward(c);
    uint16_t comm = result == 0 ? comm_find(handle_of(c->a[1])) : 0;
    if (comm)
        probe_copy(comm_at(comm)->name, sizeof comm_at(comm)->name, (const char *)c->a[2]);
    return result;
}

#define CREATES(Name, n, how) WRAP(Name, n, create, .comm = 1, .result = n, .variant = how)
#define CREATES_TOPOLOGY(Name, n)                                                                  \
    WRAP(Name, n, create, .comm = 1, .result = n, .flag = n - 1, .variant = SUBSET)

CREATES(Comm_dup, 2, SAME_MEMBERS)
CREATES(Comm_dup_with_info, 3, SAME_MEMBERS)
CREATES(Comm_split, 4, SUBSET)
CREATES(Comm_split_type, 5, SUBSET)
CREATES(Comm_create, 3, SUBSET)
CREATES_TOPOLOGY(Cart_create, 6)
CREATES(Cart_sub, 3, SUBSET)
CREATES_TOPOLOGY(Graph_create, 6)
CREATES_TOPOLOGY(Dist_graph_create, 9)
CREATES_TOPOLOGY(Dist_graph_create_adjacent, 10)
CREATES(Intercomm_merge, 3, SUBSET)
CREATES(File_open, 5, FILE_HANDLE)
WRAP(Comm_idup, 3, create, .comm = 1, .result = 2, .request = 3, .variant = SAME_MEMBERS)
WRAP(Comm_idup_with_info, 4, create, .comm = 1, .result = 3, .request = 4, .variant = SAME_MEMBERS)
WRAP(Comm_create_group, 4, create_from_group, .result = 4)
WRAP(Comm_create_from_group, 5, create_in_session, .result = 5)
WRAP(Intercomm_create, 6, create_intercomm, .result = 6)

WRAP_BOTH(Win_create, 6, create, .comm = 5, .result = 6, .variant = WINDOW)
WRAP_BOTH(Win_allocate, 6, create, .comm = 4, .result = 6, .variant = WINDOW)
WRAP_BOTH(Win_allocate_shared, 6, create, .comm = 4, .result = 6, .variant = WINDOW)
WRAP(Win_create_dynamic, 3, create, .comm = 2, .result = 3, .variant = WINDOW)

WRAP(Comm_free, 1, free_comm)
WRAP(Comm_disconnect, 1, free_collectively)
WRAP(Win_free, 1, free_collectively)
WRAP(File_close, 1, free_collectively, .variant = FILE_HANDLE)
WRAP(Comm_set_name, 2, set_name)
WRAP(Win_set_name, 2, set_name)
