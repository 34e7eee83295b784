// Writes large buffers to a socket that another process drains, and fails if a write is cut short.
// The reader begins on SIGUSR1.
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static char buffer[8 << 20];

static void end(int signal) {
    _exit(signal != SIGTERM);
}

int main(void) {
    int ends[2];
    signal(SIGTERM, end);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return 1;
    if (fork() == 0) {
        sigset_t go;
        sigemptyset(&go);
        sigaddset(&go, SIGUSR1);
        sigprocmask(SIG_BLOCK, &go, NULL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        printf("ready %d\n", getpid());
        fflush(stdout);
        sigwaitinfo(&go, NULL);
        while (read(ends[1], buffer, 1 << 16) > 0)
            continue;
        return 0;
    }
    while (write(ends[0], buffer, sizeof buffer) == sizeof buffer)
        continue;
    puts("a write was cut short");
    return 1;
}
