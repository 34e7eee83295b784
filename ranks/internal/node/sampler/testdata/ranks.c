// Rank 0 sleeps outside MPI, rank 1 waits for it in a receive, and the rest wait in a barrier.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, value;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("rank %d is pid %d, ready\n", rank, getpid());
    fflush(stdout);
    if (rank == 0)
        sleep(1000); // @sleep
    if (rank == 1)
        MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @recv
    MPI_Barrier(MPI_COMM_WORLD);                                               // @barrier
    MPI_Finalize();
    return 0;
}
