// The members of one group as ranks of another. Open MPI searches the whole of the other for each,
// which for a half of the world takes a time that grows with the square of the job. Most groups go
// up in even steps, so the next few members are guessed, and MPI searches a group of just those.
#include "mpi_abi.h"
#include <stdlib.h>

enum { GUESSES = 32, SEARCHES = 2 };

// Goes on from the two results before `result`, and returns how many more it has found.
static int guess(word from, int count, const int *ranks, word to, int to_size, int *result) {
    int candidates[GUESSES], found[GUESSES], made = 0, right = 0;
    if (result[-1] == UNDEFINED_RANK || result[-2] == UNDEFINED_RANK)
        return 0;
    const int64_t step = result[-1] - result[-2];
    for (int64_t next = result[-1] + step; made < count && next >= 0 && next < to_size;
         next += step)
        candidates[made++] = (int)next;
    word group = 0;
    if (made == 0 || abi.Group_incl(to, made, candidates, &group) != 0)
        return 0;
    if (abi.Group_translate_ranks(from, made, ranks, group, found) == 0)
        for (; right < made && found[right] != UNDEFINED_RANK; right++)
            result[right] = candidates[found[right]];
    abi.Group_free(&group);
    return right;
}

static bool translate(word from, int count, const int *ranks, word to, int *result) {
    int to_size = 0;
    if (!abi.searches_groups || abi.Group_size(to, &to_size) != 0)
        return abi.Group_translate_ranks(from, count, ranks, to, result) == 0;
    for (int done = 0; done < count;) {
        int some = count - done < SEARCHES ? count - done : SEARCHES;
        if (abi.Group_translate_ranks(from, some, ranks + done, to, result + done) != 0)
            return false;
        done += some;
        for (int right = GUESSES; right == GUESSES && done < count; done += right) {
            some = count - done < GUESSES ? count - done : GUESSES;
            right = guess(from, some, ranks + done, to, to_size, result + done);
        }
    }
    return true;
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
    if (translate(from, *size, ranks, to, result))
        return result;
    free(result);
    return NULL;
}
