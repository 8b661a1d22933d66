/* Prints the last element of 2 A B + 3 C, for square matrices of ones. */
#include <stdio.h>
#include <stdlib.h>

void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int,
                 double, double *, int);

int main(int argc, char **argv) {
    int n = atoi(argv[argc - 1]);
    double *a = malloc(sizeof *a * n * n), *c = malloc(sizeof *c * n * n);
    for (int i = 0; i < n * n; i++) a[i] = c[i] = 1;
    cblas_dgemm(102, 111, 112, n, n, n, 2, a, n, a, n, 3, c, n);
    printf("%g\n", c[n * n - 1]);
}
