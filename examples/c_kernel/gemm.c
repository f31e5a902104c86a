/* A float32 GEMM, c = a @ b, for row-major matrices. It works through b in tiles, so that each stays in the cache. */

#include <string.h>

static long smaller(long x, long y) { return x < y ? x : y; }

/* Add the product of some columns of a and one tile of b to some columns of c. */
static void add_tile(const float *restrict a, const float *restrict b, float *restrict c, long m, long k, long n,
                     long depth, long width) {
    for (long row = 0; row < m; row++) {
        for (long term = 0; term < depth; term++) {
            float factor = a[row * k + term];
            for (long column = 0; column < width; column++) {
                c[row * n + column] += factor * b[term * n + column];
            }
        }
    }
}

void gemm(const float *a, const float *b, float *c, long m, long k, long n, long tile, long depth) {
    memset(c, 0, m * n * sizeof(float));
    for (long column = 0; column < n; column += tile) {
        for (long term = 0; term < k; term += depth) {
            add_tile(a + term, b + term * n + column, c + column, m, k, n, smaller(depth, k - term),
                     smaller(tile, n - column));
        }
    }
}
