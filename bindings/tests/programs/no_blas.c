/* Stands behind the drop-in as the next BLAS, and ends any program whose call reaches it. */
#include <stdio.h>
#include <stdlib.h>

#define REFUSE(name) void name(void) { puts(#name " reached the next BLAS"); exit(1); }
REFUSE(sgemm_) REFUSE(dgemm_) REFUSE(cgemm_) REFUSE(zgemm_)
