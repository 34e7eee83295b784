// Which datatypes and groups the probe may ask MPI about. It asks before the program's own call has
// been checked, and an error in its question would go to the handler of MPI_COMM_WORLD, which as a
// rule aborts.
//
// Open MPI's and the standard ABI's are pointers, and only the null ones are refused. MPICH's are a
// storage class, a kind and an index. It refuses an index beyond its storage, which only grows, so
// all is well up to the highest handle that it has given out.
#include "mpi_call.h"

enum storage { INVALID, BUILT_IN, DIRECT, INDIRECT };
enum kind { GROUP = 2, DATATYPE = 3 };
enum { GROUP_EMPTY = 0x48000000 };

#define STORAGE(handle) ((uint32_t)(handle) >> 30)
#define KIND(handle) ((uint32_t)(handle) >> 26 & 15)
#define STORAGE_AND_KIND(handle) ((uint32_t)(handle) >> 26)

// The predefined pairs, up to MPI_LONG_DOUBLE_INT, are stored like the program's own datatypes.
#define LAST_PAIR 0x8c000004u
static uint32_t highest[64] = {[STORAGE_AND_KIND(LAST_PAIR)] = LAST_PAIR};

static bool is_mpich(void) {
    return abi.handle_mask == UINT32_MAX;
}

static void note(uint32_t handle) {
    uint32_t *known = &highest[STORAGE_AND_KIND(handle)];
    for (uint32_t seen = LOAD(*known); seen < handle;)
        if (__atomic_compare_exchange_n(known, &seen, handle, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            break;
}

static bool is_stored(word handle, enum kind kind) {
    if (KIND(handle) != kind || STORAGE(handle) < DIRECT)
        return false;
    if (handle <= LOAD(highest[STORAGE_AND_KIND(handle)]))
        return true;
    // It may be valid after all, and come from a call that is not wrapped.
    ATOMIC_ADD(SUMMARY.lost.messages, 1);
    return false;
}

bool abi_is_group(word handle) {
    if (is_mpich())
        return handle == GROUP_EMPTY || is_stored(handle, GROUP);
    return handle && handle != abi.group_null;
}

int64_t abi_type_size(word handle) {
    if (is_mpich() && STORAGE(handle) == BUILT_IN && KIND(handle) == DATATYPE)
        return handle >> 8 & 255;
    int64_t size;
    bool valid = is_mpich() ? is_stored(handle, DATATYPE) : handle && handle != abi.type_null;
    return valid && abi.Type_size_x(handle, &size) == 0 ? size : 0;
}

// `type` is the argument with a second new handle, if any.
static int make(struct call *c) {
    int result = forward(c);
    if (result == 0) {
        note(*(uint32_t *)c->a[c->shape->result]);
        if (c->shape->type)
            note(*(uint32_t *)c->a[c->shape->type]);
    }
    return result;
}

// These calls are no steps, and count wherever they come from.
static int always(struct entry *entry, const struct shape *shape, word site, word *a,
                  int (*handler)(struct call *)) {
    if (!ACQUIRE(entry->next) && !mpi_resolve_unnamed(entry))
        return ERROR_NO_MPI;
    return handler(&(struct call){entry, shape, site, a});
}

#define MAKES(Name, n) C_WRAPPERS(Name, n, always, make, .result = n)

// Any other datatype must be committed before a message can have it.
MAKES(Type_commit, 1)
MAKES(Type_dup, 2)
MAKES(Type_create_f90_integer, 2)
MAKES(Type_create_f90_real, 3)
MAKES(Type_create_f90_complex, 3)
C_WRAPPERS(File_get_view, 5, always, make, .result = 3, .type = 4)

MAKES(Comm_group, 2)
MAKES(Comm_remote_group, 2)
MAKES(Win_get_group, 2)
MAKES(File_get_group, 2)
MAKES(Group_incl, 4)
MAKES(Group_excl, 4)
MAKES(Group_range_incl, 4)
MAKES(Group_range_excl, 4)
MAKES(Group_union, 3)
MAKES(Group_intersection, 3)
MAKES(Group_difference, 3)
MAKES(Group_from_session_pset, 3)
