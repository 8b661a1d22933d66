/* A next BLAS that computes nothing, and says that it was called. */
#include <stdio.h>

void dgemm_(const char *ta, const char *tb, const int *m, const int *n, const int *k) {
    printf("next BLAS %c%c %d %d %d\n", *ta, *tb, *m, *n, *k);
}
