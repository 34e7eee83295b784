// The Fortran bindings call the C ones, whose return address then lies in MPI. These wrappers only
// note the program's call site on the way.
#include "mpi_call.h"

#define WORD(n) word

// Fourteen arguments cover the longest call, `ierror` and the lengths of strings. Those beyond the
// real ones are passed on and never used.
static __attribute__((noinline)) void call_binding(struct entry *entry, word site, const word *a) {
    if (unlikely(!ACQUIRE(entry->next)) && !mpi_resolve_unnamed(entry))
        return;
    void (*next)(LIST_14(WORD)) = entry->next;
    word outer = self.fortran_site;
    if (!outer)
        self.fortran_site = site;
    next(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
    self.fortran_site = outer;
}

#define BINDING(symbol)                                                                            \
    EXPORT void symbol(LIST_14(PARAMETER)) {                                                       \
        static struct entry entry = {#symbol, NULL, 0};                                            \
        call_binding(&entry, CALLER, (word[]){LIST_14(ARGUMENT)});                                 \
    }

// mpif.h and "use mpi" share the first name. MPICH's mpi_f08 has the third for calls with a buffer.
#define PLAIN(name) BINDING(mpi_##name##_) BINDING(mpi_##name##_f08_)
#define BUFFER(name) PLAIN(name) BINDING(mpi_##name##_f08ts_)
#define EITHER_WAY(name) BUFFER(name) BUFFER(i##name)

// clang-format off
PLAIN(init) PLAIN(init_thread) PLAIN(finalize)

EITHER_WAY(send) EITHER_WAY(ssend) EITHER_WAY(bsend) EITHER_WAY(rsend) EITHER_WAY(recv)
EITHER_WAY(sendrecv) EITHER_WAY(sendrecv_replace) EITHER_WAY(mrecv)
PLAIN(probe) PLAIN(iprobe) PLAIN(mprobe) PLAIN(improbe) PLAIN(start) PLAIN(startall)
PLAIN(wait) PLAIN(waitall) PLAIN(waitany) PLAIN(waitsome)
PLAIN(test) PLAIN(testall) PLAIN(testany) PLAIN(testsome)

PLAIN(barrier) PLAIN(ibarrier) EITHER_WAY(bcast) EITHER_WAY(reduce) EITHER_WAY(allreduce)
EITHER_WAY(scan) EITHER_WAY(exscan) EITHER_WAY(reduce_scatter) EITHER_WAY(reduce_scatter_block)
EITHER_WAY(gather) EITHER_WAY(gatherv) EITHER_WAY(scatter) EITHER_WAY(scatterv)
EITHER_WAY(allgather) EITHER_WAY(allgatherv)
EITHER_WAY(alltoall) EITHER_WAY(alltoallv) EITHER_WAY(alltoallw)
EITHER_WAY(neighbor_allgather) EITHER_WAY(neighbor_allgatherv)
EITHER_WAY(neighbor_alltoall) EITHER_WAY(neighbor_alltoallv) EITHER_WAY(neighbor_alltoallw)

PLAIN(comm_dup) PLAIN(comm_idup) PLAIN(comm_split) PLAIN(comm_split_type) PLAIN(comm_create)
PLAIN(cart_create) PLAIN(cart_sub) PLAIN(intercomm_create) PLAIN(intercomm_merge)
BUFFER(win_create) PLAIN(win_allocate) PLAIN(win_fence) PLAIN(win_free) PLAIN(win_post)
PLAIN(win_start) PLAIN(win_lock) PLAIN(win_lock_all) BUFFER(put) BUFFER(get)
PLAIN(file_open) PLAIN(file_close) PLAIN(file_set_view)
BUFFER(file_read_all) BUFFER(file_read_at_all) BUFFER(file_write_all) BUFFER(file_write_at_all)
    // clang-format on
