// The probe is built without mpi.h, so that one library serves the ABIs of Open MPI, of MPICH and
// of the MPI 5 standard. This is what differs between them, and the few MPI calls that the probe
// makes itself.
#pragma once
#include "probe.h"

#pragma GCC visibility push(hidden)

// Every argument of a wrapped call is an integer, a pointer or a handle, and travels as a word.
typedef uintptr_t word;

enum { UNDEFINED_RANK = -32766 };

// Room for an MPI_Status of any of them.
struct status {
    int fields[8];
} __attribute__((aligned(8)));

struct abi {
    word handle_mask; // MPICH's handles are ints, and the rest of their register is garbage
    word world, self, comm_null, group_null, type_null, byte, request_null, status_ignore;
    // An operation that was over at once gets a handle that is shared with all others like it.
    word finished_mask, finished;
    int any_source, any_tag, proc_null, lock_exclusive;
    int status_size, status_source, status_tag; // the last two index `fields`
    bool searches_groups; // to translate a rank, it goes through the other group from the start

    int (*Comm_rank)(word comm, int *rank);
    int (*Comm_size)(word comm, int *size);
    int (*Comm_test_inter)(word comm, int *flag);
    int (*Comm_group)(word comm, word *group);
    int (*Comm_remote_group)(word comm, word *group);
    int (*Win_get_group)(word window, word *group);
    int (*Group_size)(word group, int *size);
    int (*Group_translate_ranks)(word from, int count, const int *ranks, word to, int *result);
    int (*Group_incl)(word group, int count, const int *ranks, word *part);
    int (*Group_free)(word *group);
    int (*Type_size_x)(word type, int64_t *size);
    int (*Test_cancelled)(const void *status, int *flag);
    int (*Query_thread)(int *level);
    int (*Get_library_version)(char *text, int *length);
    int (*Comm_create_keyval)(void *copy, void *delete, int *key, void *state);
    int (*Comm_set_attr)(word comm, int key, void *value);
    int (*Comm_free_keyval)(int *key);
    int (*Initialized)(int *flag);
};

extern struct abi abi;

// Fills in `abi`, or returns false for an ABI that is none of those.
bool abi_detect(void);
// Completes it with what can be asked only after MPI_Init.
void abi_find_shared_request(void);
int abi_thread_level(void); // as an enum thread_level
bool abi_same_library(const void *address, const void *other);

// These take any handle that a program may pass, and raise no error. An invalid datatype has size
// 0.
bool abi_is_group(word handle);
int64_t abi_type_size(word handle);

// The ranks in group `to` of the members of `from`, which must be valid, to be freed; NULL on
// failure.
int *abi_translate(word from, word to, int *size);

HOT word handle_of(word argument) {
    return argument & abi.handle_mask;
}

HOT size_t handle_size(void) {
    return abi.handle_mask == UINT32_MAX ? sizeof(uint32_t) : sizeof(word);
}

HOT word handle_at(word array, int index) {
    return abi.handle_mask == UINT32_MAX ? ((uint32_t *)array)[index] : ((word *)array)[index];
}

#pragma GCC visibility pop
