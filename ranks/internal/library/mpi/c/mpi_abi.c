#include "mpi_abi.h"
#include <dlfcn.h>
#include <stdlib.h>

struct abi abi;

// A program that names an object of a library gets its own copy of it, which then is the real one.
static word object(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    return (word)(address ? address : probe_next(name, NULL));
}

static void describe_open_mpi(void) {
    abi = (struct abi){
        .handle_mask = UINTPTR_MAX,
        .world = object("ompi_mpi_comm_world"),
        .self = object("ompi_mpi_comm_self"),
        .comm_null = object("ompi_mpi_comm_null"),
        .group_null = object("ompi_mpi_group_null"),
        .type_null = object("ompi_mpi_datatype_null"),
        .request_null = object("ompi_request_null"),
        .status_ignore = 0,
        .finished_mask = UINTPTR_MAX,
        .finished = object("ompi_request_empty"),
        .any_source = -1,
        .proc_null = -2,
        .lock_exclusive = 1,
        .status_size = 24,
        .status_source = 0,
        .status_tag = 1,
    };
}

static void describe_mpich(void) {
    abi = (struct abi){
        .handle_mask = UINT32_MAX,
        .world = 0x44000000,
        .self = 0x44000001,
        .comm_null = 0x04000000,
        .group_null = 0x08000000,
        .type_null = 0x0c000000,
        .request_null = 0x2c000000,
        .status_ignore = 1,
        .finished_mask = 0xfc000000, // the bits that say "a built-in request"
        .finished = 0x6c000000,
        .any_source = -2,
        .proc_null = -1,
        .lock_exclusive = 234,
        .status_size = 20,
        .status_source = 2,
        .status_tag = 3,
    };
}

#define FIND(name) (abi.name = probe_next("PMPI_" #name, NULL))

bool abi_detect(void) {
    if (object("ompi_mpi_comm_world"))
        describe_open_mpi();
    else if (object("MPIR_Dup_fn"))
        describe_mpich();
    else
        return false;
    return FIND(Comm_rank) && FIND(Comm_size) && FIND(Comm_test_inter) && FIND(Comm_group) &&
           FIND(Comm_remote_group) && FIND(Win_get_group) && FIND(Group_size) &&
           FIND(Group_translate_ranks) && FIND(Group_free) && FIND(Type_size_x) &&
           FIND(Test_cancelled) && FIND(Query_thread) && FIND(Get_library_version) &&
           FIND(Comm_create_keyval) && FIND(Comm_set_attr) && FIND(Comm_free_keyval);
}

int *abi_translate(word from, word to, int *size) {
    if (to == abi.group_null || abi.Group_size(from, size) != 0 || *size <= 0)
        return NULL;
    int *result = malloc(2 * sizeof(int) * (size_t)*size);
    if (!result)
        return NULL;
    int *ranks = result + *size;
    for (int i = 0; i < *size; i++)
        ranks[i] = i;
    if (abi.Group_translate_ranks(from, *size, ranks, to, result) == 0)
        return result;
    free(result);
    return NULL;
}
