#include <cstdio>
#include <string>
#include <unistd.h>

namespace solver {
template <typename T> struct Grid {
    __attribute__((always_inline)) int wait(const std::string &why) {
        return sleep(1000) + why.size(); // @wait
    }
    __attribute__((noinline)) std::string exchange(int, T) {
        return std::to_string(wait("halo")); // @exchange
    }
};

namespace {
__attribute__((always_inline)) inline size_t relax(int steps) {
    return Grid<double>().exchange(steps, 1.0).size(); // @relax
}
} // namespace
} // namespace solver

int main(int argc, char **) {
    std::puts("ready");
    std::fflush(stdout);
    return solver::relax(argc) == 0; // @main
}
